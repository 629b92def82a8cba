"""Rules about the graph that comes with a checkpoint."""

import re
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from ckptinspect.checks.context import Context, check
from ckptinspect.checks.freeze_advice import freeze_advice
from ckptinspect.checks.hits import Hit, Hits, Skip, listed, single
from ckptinspect.errors import DamagedError
from ckptinspect.graphs.file_names import without_foreign_files
from ckptinspect.graphs.lookup_tables import empty_tables
from ckptinspect.graphs.nodes import PLACEHOLDER_OPS, Graph, node_name
from ckptinspect.graphs.outputs import rank_outputs
from ckptinspect.graphs.ports import FEEDER_OPS, init_ops, inputs_of, is_switch, signature_ports, signatures
from ckptinspect.graphs.saver import Restored, restore_roots, restored
from ckptinspect.graphs.training_ops import training_on_path
from ckptinspect.graphs.unsafe_ops import CHECKPOINT_OP, is_unsafe
from ckptinspect.model import dtypes, limits
from ckptinspect.model.dtypes import Kind
from ckptinspect.model.variable import total_bytes
from ckptinspect.protos.tensorflow_pb2 import NodeDef
from ckptinspect.rules import Rule
from ckptinspect.text import format_bytes, format_shape, some_of

_MOST_SAVERS_COMPARED = 50
_SAVE_AGAIN = "Save the model again."
_TRAINING_TAGS = frozenset({"train", "eval", "eval_saved_model"})
# A signature that trains or evaluates, and so updates weights or metrics on purpose.
_TRAINING_SIGNATURE = re.compile(r"(?i)(?<![a-z])(?:train(?:ing)?|eval(?:uate|uation)?|test_step|metrics?)(?![a-z])")
# Several rules need a graph's outputs, which are slow to find. An entry is freed with its graph.
_OUTPUTS: WeakKeyDictionary[Graph, list[str]] = WeakKeyDictionary()


@check(Rule.MISSING_VARIABLE)
def missing_variable(context: Context) -> Iterator[Hits | Skip]:
    keys = []
    try:
        keys += context.source.declared_keys()
    except DamagedError as error:
        yield Skip(str(error))
    keys += [item.key for item in _restored(context)]
    hits = [Hit(key, key) for key in dict.fromkeys(keys) if key not in context.source.entries]
    yield listed("The checkpoint is missing {count} that the model needs", "variable", hits, _how_to_compare(context))


@check(Rule.SHAPE_MISMATCH)
def shape_mismatch(context: Context) -> Iterator[Hits]:
    hits = {}
    for item in _restored(context):
        entry = context.source.entries.get(item.key)
        if entry is None:
            continue
        dtype = dtypes.named(item.dtype)
        if dtype.kind is Kind.UNKNOWN:
            dtype = entry.dtype
        if item.shape not in (None, entry.shape) or dtype != entry.dtype:
            sides = f"{entry.dtype} {format_shape(entry.shape)} saved, {dtype} {format_shape(item.shape)} expected"
            hits[item.key] = Hit(item.key, f"{item.key} ({sides})")
    sentence = "The graph expects a different shape or dtype for {count}"
    yield listed(sentence, "variable", hits.values(), _how_to_compare(context))


def _restored(context: Context) -> list[Restored]:
    """A bare `graph.pbtxt` does not say which Saver wrote the checkpoint, so the one that fits best is taken."""
    if context.source.holds_constants:
        return []

    def misfit(items: list[Restored]) -> int:
        return len({item.key for item in items}.symmetric_difference(context.source.entries))

    found = []
    for graph in context.graphs:
        roots = [] if graph.meta.saver_def.restore_op_name else restore_roots(graph)[:_MOST_SAVERS_COMPARED]
        savers = [restored(graph, root) for root in roots] or [restored(graph)]
        found += min(savers, key=misfit)
    return found


def _how_to_compare(context: Context) -> str:
    if context.graph_file is None or context.is_servable:
        return _SAVE_AGAIN
    return context.command("diff", str(context.graph_file))


def _outputs(graph: Graph) -> list[str]:
    if graph not in _OUTPUTS:
        _OUTPUTS[graph] = _find_outputs(graph)
    return _OUTPUTS[graph]


def _signature_outputs(graph: Graph, names: list[str]) -> list[str]:
    return [port.tensor for name in names for port in signature_ports(graph, name)[1] if port.tensor]


def _find_outputs(graph: Graph) -> list[str]:
    """What inference computes."""
    if signatures(graph) or graph.meta.object_graph_def.nodes:
        return _signature_outputs(graph, [name for name in signatures(graph) if not _TRAINING_SIGNATURE.search(name)])
    ranking = rank_outputs(graph)
    return ranking.clear or ranking.candidates[:1]


@check(Rule.UNSAFE_OP)
def unsafe_op(context: Context) -> Iterator[Hits]:
    hits = []
    for graph in context.graphs:
        harmless = without_foreign_files(graph)
        unsafe = [node for node in _nodes_that_may_run(graph) if is_unsafe(node) and node.name not in harmless]
        hits += [Hit(node.name, f"{node.name} ({node.op})") for node in unsafe]
    fix = "Run it only if you trust its author. A frozen copy keeps only what the outputs need."
    yield listed("The graph accesses files or calls Python in {count}", "node", dict.fromkeys(hits), fix)


def _nodes_that_may_run(graph: Graph) -> Iterator[NodeDef]:
    """The unsafe ops, except those that Savers and warm starts use to read and write checkpoints on request."""
    outputs = _signature_outputs(graph, signatures(graph)) or _outputs(graph)
    yield from graph.with_functions(graph.ancestors([*map(node_name, outputs), *init_ops(graph)]))
    methods = _methods(graph)
    on_request: list[NodeDef] = []
    for name, function in graph.functions.items():
        if name in methods:
            yield from function.node_def
        else:
            on_request.extend(function.node_def)
    on_request.extend(graph.nodes.values())
    yield from (node for node in on_request if not CHECKPOINT_OP.fullmatch(node.op))


def _methods(graph: Graph) -> set[str]:
    """The functions that the objects of a loaded SavedModel can run. Its savers' functions are not among them."""
    names = graph.functions.keys() & set(graph.meta.object_graph_def.concrete_functions)
    return names | graph.called_by(node for name in names for node in graph.functions[name].node_def)


def _serving_graphs(context: Context) -> list[Graph]:
    """The first graph that is not for training or evaluation."""
    return [graph for graph in context.graphs if _TRAINING_TAGS.isdisjoint(graph.meta.meta_info_def.tags)][:1]


@check(Rule.TRAINING_OPS)
def training_ops(context: Context) -> Iterator[Hits]:
    for graph in _serving_graphs(context):
        outputs = _outputs(graph)
        hits = [Hit(name, name) for name in training_on_path(graph, outputs).always]
        sentence = (
            f"Computing {some_of(outputs)} always runs training operations (updates, "
            f"dropout or batch statistics) in {{count}}"
        )
        fix = "Unless the model is meant to be stateful, build the graph in inference mode and freeze it with --graph."
        yield listed(sentence, "node", hits, fix)


@check(Rule.TRAINING_SWITCH)
def training_switch(context: Context) -> Iterator[Hits]:
    for graph in _serving_graphs(context):
        outputs = _outputs(graph)
        training = training_on_path(graph, outputs)
        if not training.gated:
            continue
        sentence = f"{some_of(training.switches) or 'A condition'} can turn on variable updates or dropout in {{count}}"
        hits = [Hit(name, name) for name in training.gated]
        otherwise = "Set this input to its inference value with the --const option of `freeze`."
        yield listed(sentence, "node", hits, freeze_advice(context, graph, outputs, otherwise))


@check(Rule.NO_INPUT)
def no_input(context: Context) -> Iterator[Hits]:
    for graph in _serving_graphs(context):
        outputs = _outputs(graph)
        inputs = inputs_of(graph, outputs)
        if any(port.op in PLACEHOLDER_OPS and not is_switch(port) for port in inputs):
            continue
        feeders = [port.name for port in inputs if port.op in FEEDER_OPS]
        has_layers = any(graph.ops[name] in ("MatMul", "Conv2D") for name in graph.ancestors(map(node_name, outputs)))
        if feeders:
            origin = f"takes its data from {some_of(feeders)}"
        elif has_layers and not inputs:
            origin = "generates its own data"
        else:
            continue
        fix = "Choose the node that should become the input, with the --input-node option of `freeze`."
        if feeders:
            fix = freeze_advice(context, graph, outputs, otherwise=fix)
        yield single(f"{node_name(outputs[0])} {origin}, so there is no input to feed.", fix)


@check(Rule.UNINITIALIZED_TABLE)
def uninitialized_table(context: Context) -> Iterator[Hits]:
    for graph in _serving_graphs(context):
        # Without an init op, `tf.saved_model.load` runs the collection of table initializers.
        roots = (init_ops(graph) or graph.collection("table_initializer") or []) if context.is_servable else None
        hits = [Hit(name, name) for name in empty_tables(graph, _outputs(graph), roots)]
        yield listed(
            "{count} {is} never initialized",
            "table",
            hits,
            "Export the model again, and include tf.tables_initializer().",
        )


@check(Rule.FROZEN_SIZE)
def frozen_size(context: Context) -> Iterator[Hits]:
    size = total_bytes(context.weights)
    if size > limits.MESSAGE_BYTES and context.graph_file is not None:
        message = f"The weights take {format_bytes(size)}, so a frozen graph would exceed the 2 GB limit of a protobuf."
        yield single(message, "Serve the model as a SavedModel, which stores the weights in separate files.")
