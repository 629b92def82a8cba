"""Writing one `.pb` that holds a graph and its weights."""

from typing import NamedTuple

import numpy as np

from ckptinspect.deploy.assemble import InferenceGraph, assemble
from ckptinspect.deploy.draft import exceeds_protobuf_limit
from ckptinspect.deploy.loading import Model
from ckptinspect.deploy.node_edits import Array, set_constant
from ckptinspect.deploy.objections import Objection, all_objections, freeze_command, refusal
from ckptinspect.deploy.request import Request
from ckptinspect.deploy.session import LoadedGraph, load_draft
from ckptinspect.deploy.tables import embed_vocabularies
from ckptinspect.deploy.weights import read_weights
from ckptinspect.errors import CkptError
from ckptinspect.graphs.nodes import node_name
from ckptinspect.graphs.ports import Port, is_switch
from ckptinspect.storage.atomic import output_path, staged
from ckptinspect.storage.location import PathLike
from ckptinspect.text import format_bytes, some_of


class Frozen(NamedTuple):
    """A frozen graph that was written.

    Attributes:
        out: The path of the file.
        warnings: Reasons why it may not compute what the user expects.
        disk_bytes: The size of the file.
        nodes: The number of top-level nodes.
        inputs: What to feed.
        outputs: What to fetch.
        init_op: The node to run once before fetching the outputs, if there is one.
        notes: The choices that were made for the user, and tips.
    """

    out: str
    warnings: list[str]
    disk_bytes: int
    nodes: int
    inputs: list[Port]
    outputs: list[Port]
    init_op: str | None
    notes: list[str]


def freeze(model: Model, request: Request, out: PathLike, force: bool) -> Frozen:
    """Write the graph that the outputs need, with its variables as constants, and check that TensorFlow loads it."""
    try:
        inference = _with_weights(model, request)
    except Objection as objection:
        raise _refusal(objection, model, request, out, force) from None
    with staged(out, force=force, inputs=model.input_files()) as path:
        notes = inference.notes + _embed_files(inference)
        disk_bytes = path.write_bytes(inference.draft.serialized())
        node_count = len(inference.draft.nodes)
        inference.draft.nodes.clear()  # frees the weights, since TensorFlow is about to make its own copies
        loaded = LoadedGraph(path.read_bytes(), model.path)
    inputs = [loaded.describe(port) for port in inference.inputs]
    return Frozen(
        out=str(output_path(out)),
        warnings=model.warnings() + model.unused_average_warnings() + inference.warnings,
        disk_bytes=disk_bytes,
        nodes=node_count,
        inputs=inputs,
        outputs=[loaded.describe(port) for port in inference.outputs],
        init_op=inference.init_op,
        notes=notes + _notes_on_switches(inputs),
    )


def _with_weights(model: Model, request: Request) -> InferenceGraph:
    inference = assemble(model, request)
    _refuse_if_too_large(model, inference)
    _embed_weights(model, inference)
    return inference


def _refusal(first: Objection, model: Model, request: Request, out: PathLike, force: bool) -> CkptError:
    """Every objection, and a command that has been tried as far as it can be without writing."""

    def rehearse(remedy: Request) -> None:
        draft = _with_weights(model, remedy).draft
        # TensorFlow must not be given ops that the user has yet to allow.
        if remedy.allow_unsafe_ops == request.allow_unsafe_ops:
            load_draft(draft)

    errors, remedy = all_objections(first, rehearse)
    target = output_path(out)
    if target.is_file() and not force:
        errors.append(CkptError(f"{target} exists", hint="--force replaces it."))
        force = True
    command = None if remedy is None else freeze_command(model, remedy, str(target), force)
    return refusal(errors, model.path, command)


def _refuse_if_too_large(model: Model, inference: InferenceGraph) -> None:
    size = inference.draft.node_bytes() + sum(weight.bytes for weight in inference.weights.values())
    if exceeds_protobuf_limit(size):
        raise CkptError(
            f"the frozen graph would take {format_bytes(size)}, which exceeds the 2 GB limit of a protobuf",
            where=model.path,
            hint="Serve it as a SavedModel, after `ckptinspect strip`.",
        )


def _embed_weights(model: Model, inference: InferenceGraph) -> None:
    """Turn the placeholder of each weight into a constant. Raises CkptError if any holds NaN."""
    keys_with_nan = set()
    for name, value in read_weights(model, inference.weights):
        weight = inference.weights[name]
        if weight.dtype.is_real_or_complex and _has_nan(value):
            keys_with_nan.add(weight.key)
        set_constant(inference.draft.nodes[name], value, weight.dtype)
    if keys_with_nan:
        hint = "`ckptinspect audit` shows where; use an earlier step."
        raise CkptError(f"{some_of(sorted(keys_with_nan))} holds NaN", where=model.path, hint=hint)


def _has_nan(value: Array) -> bool:
    with np.errstate(invalid="ignore"):  # the types of ml_dtypes warn about a signalling NaN
        return bool(np.isnan(value).any())


def _embed_files(inference: InferenceGraph) -> list[str]:
    """Embed any vocabulary files, remove the nodes that held their paths, and return a note if there were some."""
    draft = inference.draft
    consumed = {node_name(reference) for node in draft.nodes.values() for reference in node.input}
    last_nodes = draft.nodes.keys() - consumed
    if not embed_vocabularies(draft):
        return []
    draft.keep_only(draft.needed_by([*last_nodes, *(port.tensor for port in inference.outputs)]))
    return ["Vocabulary files are embedded, so the graph needs no other files."]


def _notes_on_switches(inputs: list[Port]) -> list[str]:
    """A tip for the first input like `is_training` that the user would have to feed."""
    for port in inputs:
        is_flag = port.dtype == "bool" and is_switch(port)
        if is_flag and not port.optional:
            return [f"--const {port.name}=false would pin that input, and remove the branch not taken."]
    return []
