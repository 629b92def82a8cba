"""From a training graph or a SavedModel to the graph that inference needs, with its weights still to fill in."""

from dataclasses import dataclass, replace

from ckptinspect.deploy.assets import Assets
from ckptinspect.deploy.branches import fold_conditions
from ckptinspect.deploy.control_edges import drop_training_edges
from ckptinspect.deploy.draft import Draft, damaged_graph, mark_outputs
from ckptinspect.deploy.inline import inline_calls
from ckptinspect.deploy.inputs import InputEditor
from ckptinspect.deploy.loading import Model
from ckptinspect.deploy.node_edits import set_identity
from ckptinspect.deploy.objections import Objection, errors_of, refusal
from ckptinspect.deploy.op_defs import drop_default_attrs, tensor_dtype
from ckptinspect.deploy.request import Request, Signature, output_names, requested_signature, resolve_tensor
from ckptinspect.deploy.signature_names import SignatureNamer
from ckptinspect.deploy.soundness import require_editable, require_loadable
from ckptinspect.deploy.state import lost_update_warnings
from ckptinspect.deploy.tables import table_initializers
from ckptinspect.deploy.training_checks import observed_updates, training_warnings
from ckptinspect.deploy.weights import Weight, assign_variables, replace_variables, require_freezable_weights
from ckptinspect.errors import CkptError
from ckptinspect.graphs.nodes import Graph, node_name, output_index
from ckptinspect.graphs.outputs import inside_loops, rank_outputs
from ckptinspect.graphs.ports import Port, init_ops, inputs_of, port, signatures
from ckptinspect.graphs.unsafe_ops import is_unsafe
from ckptinspect.text import some_of


@dataclass(frozen=True)
class InferenceGraph:
    """A graph that has only what its outputs need.

    Attributes:
        weights: The placeholders that stand for saved values, to be fed or turned into constants.
        init_op: The node to run once, before the outputs.
        fed: The tensor for each of the request's inputs, by the name that the request gave.
        assets: The files that the graph refers to. Keep this object for as long as the graph may run.
    """

    draft: Draft
    inputs: list[Port]
    outputs: list[Port]
    weights: dict[str, Weight]
    init_op: str | None
    fed: dict[str, str]
    assets: Assets
    notes: list[str]
    warnings: list[str]


def assemble(model: Model, request: Request) -> InferenceGraph:
    """Cut a model's graph down to what the request needs."""
    draft = Draft(model.graph)
    signature = _chosen_signature(model.graph, request)
    loader_ops = init_ops(model.graph)

    # Find the outputs. One may lie inside a function, and so exist only after inlining.
    signature_tensors = [output.tensor for output in signature.outputs]
    top_level_outputs = [name for name in request.outputs if node_name(name) in draft.nodes]
    start_nodes = [*filter(None, signature_tensors), *top_level_outputs, *loader_ops]
    require_editable(model.graph, start_nodes)
    inline_calls(draft, start_nodes)
    names, notes = _chosen_outputs(model.graph, request, signature)
    outputs = {
        name.removesuffix(":0"): resolve_tensor(draft, name, signature.outputs, moved_nodes={}) for name in names
    }
    output_tensors = list(outputs.values())

    # Put in the user's constants and inputs, and remove the branches that they rule out.
    editor = InputEditor(draft, model.graph, signature.inputs, output_tensors)
    fed = _apply_inputs(editor, request)
    _remove_untaken_branches(draft, outputs)

    # Remove what is only for training. Updates stay if the outputs depend on them.
    before = draft.snapshot()
    _refuse_outputs_in_loops(before, output_tensors)
    kept_updates = observed_updates(before, output_tensors)
    init_nodes = draft.needed_by(loader_ops) if loader_ops else None
    if not kept_updates:
        drop_training_edges(draft)
    _replace_feeders(draft, editor, request)

    # Connect what comes from outside the graph: tables, assets and variables.
    initializers = table_initializers(draft, model, draft.needed_by(output_tensors), init_nodes)
    assets = Assets(model)
    assets.insert_paths(draft)
    _prune(draft, [*output_tensors, *initializers], signature)
    if not request.allow_unsafe_ops:
        _refuse_unsafe_ops(draft, assets, request)
    if request.for_one_run:
        require_loadable(draft)
    else:
        _require_freezable(draft, model, kept_updates)
    connect_variables = assign_variables if request.for_one_run else replace_variables
    weights, assignments = connect_variables(draft, model)
    if not kept_updates:
        drop_training_edges(draft)  # replacing the variables has turned their updates into NoOps
    init_op = draft.add_init_op([*initializers, *assignments])

    # Give the inputs and outputs their final names.
    namer = SignatureNamer(draft, signature, outputs=outputs, fed=fed, weights=weights)
    namer.rename()
    final_tensors = list(outputs.values())
    roots = [*final_tensors, *namer.input_nodes]
    if init_op:
        roots.append(init_op)
    draft.keep_only(draft.needed_by(roots))
    mark_outputs(draft, [_node_for(draft, tensor) for tensor in final_tensors], future_constants=weights)

    after = draft.snapshot()
    _drop_default_attrs(draft, after)
    warnings = lost_update_warnings(before, after, output_tensors, list(outputs), request)
    return InferenceGraph(
        draft=draft,
        inputs=[found for found in inputs_of(after, final_tensors) if found.name not in weights],
        outputs=[port(after, tensor)._replace(name=name) for name, tensor in outputs.items()],
        weights={name: weight for name, weight in weights.items() if name in draft.nodes},
        init_op=init_op,
        fed=fed,
        assets=assets,
        notes=notes + namer.notes,
        warnings=warnings + training_warnings(before, after, output_tensors, final_tensors),
    )


def _chosen_signature(graph: Graph, request: Request) -> Signature:
    try:
        return requested_signature(graph, request)
    except CkptError as error:
        if request.signature is not None:
            raise
        remedies = [replace(request, signature=key) for key in signatures(graph)]
        raise Objection(error.cause, remedies, where=error.where, hint=error.hint) from None


def _chosen_outputs(graph: Graph, request: Request, signature: Signature) -> tuple[list[str], list[str]]:
    try:
        return output_names(graph, request, signature)
    except CkptError as error:
        is_from_tensorflow_2 = bool(graph.meta.object_graph_def.nodes)
        if request.outputs or signature.key or is_from_tensorflow_2:
            raise
        remedies = [replace(request, outputs=[name]) for name in rank_outputs(graph).candidates]
        raise Objection(error.cause, remedies, where=error.where, hint=error.hint) from None


def _apply_inputs(editor: InputEditor, request: Request) -> dict[str, str]:
    """Put in the request's constants and inputs, and return the tensor for each input."""
    pinned = {name.removesuffix(":0") for name in request.constants}
    fed = {name.removesuffix(":0") for name in request.inputs}
    if pinned & fed:
        raise CkptError(
            f"{some_of(sorted(pinned & fed))} is given both as a constant and as an input",
            hint="Use only one of the two.",
        )
    for name, value in request.constants.items():
        editor.make_constant(name, value)
    return {name: editor.make_input(name) for name in request.inputs}


def _remove_untaken_branches(draft: Draft, outputs: dict[str, str]) -> None:
    """Inlining the branch that is taken can expose further constant conditions."""
    while fold_conditions(draft):
        lost = [name for name, tensor in outputs.items() if node_name(tensor) not in draft.nodes]
        if lost:
            cause = f"{some_of(lost)} is in a branch that never runs"
            raise CkptError(cause, where=draft.path, hint="Check the values given with --const.")
        inline_calls(draft, outputs.values())


def _refuse_outputs_in_loops(graph: Graph, outputs: list[str]) -> None:
    in_loops = sorted(inside_loops(graph).intersection(map(node_name, outputs)))
    if in_loops:
        cause = f"{some_of(in_loops)} is inside a loop"
        raise CkptError(cause, where=graph.path, hint="Choose a node outside the loop, such as its result.")


def _require_freezable(draft: Draft, model: Model, kept_updates: list[str]) -> None:
    """The errors that no option fixes. The weights are read here only if they would not be checked later."""
    errors = errors_of(lambda: require_loadable(draft))
    if kept_updates:
        cause = f"the outputs read variables after {some_of(kept_updates)} changes them, which a frozen graph cannot do"
        errors.append(CkptError(cause, where=draft.path, hint="Serve the model as a SavedModel."))
    if errors:
        errors += errors_of(lambda: require_freezable_weights(draft, model))
        raise refusal(errors, model.path)


def _replace_feeders(draft: Draft, editor: InputEditor, request: Request) -> None:
    """For one run, whatever a queue or an iterator supplies becomes an input. To freeze, the user must ask for that."""
    tensors = editor.tensors_from_feeders()
    if tensors and not request.for_one_run:
        names = [tensor.removesuffix(":0") for tensor in tensors]
        is_new = not set(names) <= set(request.inputs)
        raise Objection(
            f"a queue or iterator feeds the outputs, through {some_of(names)}",
            [replace(request, inputs=[*request.inputs, *names])] if is_new else [],
            where=draft.path,
            hint="Use --input-node to replace it with a placeholder.",
        )
    for tensor in tensors:
        editor.replace_by_placeholder(tensor)


def _prune(draft: Draft, roots: list[str], signature: Signature) -> None:
    """Keep what the roots need. A signature's inputs stay too, since a caller may feed all of them."""
    needed = draft.needed_by(roots)
    missing = sorted(needed - draft.nodes.keys())
    if missing:
        raise damaged_graph(draft.path, f"it refers to {some_of(missing)}, which it does not contain")
    signature_inputs = {node_name(found.tensor) for found in signature.inputs if found.op == "Placeholder"}
    draft.keep_only(needed | signature_inputs)


def _refuse_unsafe_ops(draft: Draft, assets: Assets, request: Request) -> None:
    graph = draft.snapshot()
    unsafe = []
    for node in graph.with_functions(graph.nodes):
        if is_unsafe(node) and not assets.is_read_by(draft, node):
            unsafe.append(f"{node.name} ({node.op})")
    if unsafe:
        raise Objection(
            f"the outputs need ops that access files or call Python: {some_of(unsafe)}",
            [replace(request, allow_unsafe_ops=True)],
            where=graph.path,
            hint="If you trust the model's author, pass --allow-unsafe-ops.",
        )


def _node_for(draft: Draft, tensor: str) -> str:
    """The name of a node whose first output is this tensor. One is added if there is none."""
    name = node_name(tensor)
    index = output_index(tensor)
    if index == 0:
        return name
    identity = draft.add(f"{name}_{index}")
    set_identity(identity, [tensor], tensor_dtype(draft, tensor))
    return identity.name


def _drop_default_attrs(draft: Draft, snapshot: Graph) -> None:
    """Of the functions, only those in use are changed: the others may have ops that TensorFlow does not know."""
    nodes = list(draft.nodes.values())
    for name in snapshot.functions:
        nodes.extend(draft.functions[name].node_def)
    for node in nodes:
        if node.op not in draft.functions:
            drop_default_attrs(node)
