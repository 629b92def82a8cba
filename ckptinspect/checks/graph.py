"""Rules about the graph that comes with a checkpoint."""

from collections.abc import Iterator
from functools import lru_cache

from ckptinspect.analysis.graph_summary import largest_constants
from ckptinspect.checks.subject import Check, Hit, Hits, Subject, alone, listed
from ckptinspect.formats.bundle import OBJECT_GRAPH_KEY
from ckptinspect.graphs import hazards
from ckptinspect.graphs.file_names import without_foreign_files
from ckptinspect.graphs.nodes import PLACEHOLDER_OPS, Graph, node_name
from ckptinspect.graphs.outputs import rank_outputs
from ckptinspect.graphs.ports import FEEDER_OPS, init_ops, inputs_of, is_switch, signature_ports, signatures
from ckptinspect.graphs.saver import SAVE_OPS, Restored, restore_roots, restored
from ckptinspect.model import INFERENCE_ROLES, limits, total_bytes
from ckptinspect.text import format_bytes, format_shape, some_of

_BIG_CONSTANT_BYTES = 1 << 20
# A training loop, an evaluator and an exporter may each have a Saver of their own.
_MOST_SAVERS = 3


def _restored(subject: Subject) -> list[Restored]:
    """A bare `graph.pbtxt` does not say which Saver wrote the checkpoint, so the one that fits best is taken."""
    if subject.checkpoint.format == "frozen-graph":
        return []
    found = []
    for graph in subject.graphs:
        roots = [] if graph.meta.saver_def.restore_op_name else restore_roots(graph)[:50]
        choices = [restored(graph, root) for root in roots] or [restored(graph)]
        found += min(choices, key=lambda items: len({item.key for item in items} ^ subject.source.entries.keys()))
    return found


def missing_variable(subject: Subject) -> Iterator[Hits]:
    objects = subject.source.object_graph
    keys = (
        [a.checkpoint_key for n in objects.nodes for a in n.attributes if a.name == "VARIABLE_VALUE"] if objects else []
    )
    if objects is None and OBJECT_GRAPH_KEY in subject.source.entries:
        subject.incomplete = "The object graph cannot be read."
    keys += [item.key for item in _restored(subject)]
    hits = [Hit(key, key) for key in dict.fromkeys(keys) if key not in subject.source.entries]
    yield listed("variable", "The checkpoint lacks what the graph restores into", hits, _diff(subject))


def shape_mismatch(subject: Subject) -> Iterator[Hits]:
    hits = {}
    for item in _restored(subject):
        entry = subject.source.entries.get(item.key)
        dtype = item.dtype if "unknown" not in item.dtype else entry and entry.dtype
        if entry and (item.shape not in (None, entry.shape) or dtype != entry.dtype):
            sides = f"{entry.dtype} {format_shape(entry.shape)} saved, {dtype} {format_shape(item.shape)} expected"
            hits[item.key] = Hit(item.key, f"{item.key} ({sides})")
    yield listed("variable", "The graph expects another shape or dtype for", hits.values(), _diff(subject))


def _diff(subject: Subject) -> str:
    graph = subject.source.graph_file
    bare = graph is not None and subject.checkpoint.format != "saved-model"
    return subject.command("diff", str(graph)) if bare else "Save the model again."


def swollen_meta(subject: Subject) -> Iterator[Hits]:
    file = subject.source.graph_file
    if file is None or not file.name.endswith(".meta"):
        return
    graph = subject.graphs[0]
    big = [constant for constant in largest_constants(graph) if constant.bytes >= _BIG_CONSTANT_BYTES]
    hits = [Hit(constant.name, f"{constant.name} ({format_bytes(constant.bytes)})") for constant in big]
    yield listed("constant", f"{file.name} is swollen by", hits, "Feed large arrays through placeholders.")
    savers = {name.rpartition("/")[0] for name in graph.named(SAVE_OPS)}
    if len(savers) > _MOST_SAVERS:
        yield alone(f"{file.name} holds {len(savers)} Savers.", "Create the Saver once, outside the training loop.")


@lru_cache(1)
def _outputs(graph: Graph) -> list[str]:
    if keys := signatures(graph):
        return [port.tensor for key in keys for port in signature_ports(graph, key)[1] if port.tensor]
    if graph.meta.object_graph_def.nodes:
        return []
    candidates, clear = rank_outputs(graph)
    return clear or candidates[:1]


def unsafe_op(subject: Subject) -> Iterator[Hits]:
    hits = []
    for graph in subject.graphs:
        saver = [
            node_name(name) for name in (graph.meta.saver_def.save_tensor_name, graph.meta.saver_def.restore_op_name)
        ]
        roots = [*map(node_name, _outputs(graph)), *init_ops(graph)]
        running = graph.with_functions(graph.ancestors(roots))
        of_saver = graph.called_by(graph.nodes[name] for name in graph.ancestors(saver))
        others = [n for name, function in graph.functions.items() if name not in of_saver for n in function.node_def]
        # Savers and warm starts read and write checkpoints, and only when asked to.
        waiting = [*graph.nodes.values(), *(n for name in of_saver for n in graph.functions[name].node_def)]
        waiting = [node for node in waiting if not hazards.CHECKPOINT_OP.fullmatch(node.op)]
        harmless = without_foreign_files(graph)
        hits += [
            Hit(node.name, f"{node.name} ({node.op})")
            for node in (*running, *others, *waiting)
            if hazards.is_unsafe(node) and node.name not in harmless
        ]
    fix = "Run it only if you trust its author. `ckptinspect freeze` keeps only what the outputs need."
    yield listed("node", "Files are touched or Python is called by", dict.fromkeys(hits), fix)


def _serving_graphs(subject: Subject) -> list[Graph]:
    return [graph for graph in subject.graphs[:1] if "train" not in graph.meta.meta_info_def.tags]


def training_ops(subject: Subject) -> Iterator[Hits]:
    for graph in _serving_graphs(subject):
        hits = [Hit(name, name) for name in hazards.training_on_path(graph, _outputs(graph)).always]
        fix = "Unless it is stateful on purpose, build the graph in inference mode, and freeze that with --graph."
        yield listed(
            "node",
            f"Computing {some_of(_outputs(graph))} always runs the updates, dropout or batch statistics of",
            hits,
            fix,
        )


def training_switch(subject: Subject) -> Iterator[Hits]:
    for graph in _serving_graphs(subject):
        training = hazards.training_on_path(graph, _outputs(graph))
        pins = " ".join(f"--const {name}=VALUE" for name in training.switches[:3] or ["NAME"])
        what = f"{some_of(training.switches) or 'A condition'} can switch on the updates or dropout of"
        yield listed("node", what, (Hit(n, n) for n in training.gated), subject.command("freeze", f"{pins} -o OUT.pb"))


def no_input(subject: Subject) -> Iterator[Hits]:
    for graph in _serving_graphs(subject):
        outputs = _outputs(graph)
        inputs = inputs_of(graph, outputs)
        feeders = [port.name for port in inputs if port.op in FEEDER_OPS]
        computes = {graph.ops[name] for name in graph.ancestors(map(node_name, outputs))} & {"MatMul", "Conv2D"}
        has_data = any(port.op in PLACEHOLDER_OPS and not is_switch(port) for port in inputs)
        if not has_data and (feeders or (computes and not inputs)):
            source = f"takes its data from {some_of(feeders)}" if feeders else "makes its own data"
            fix = subject.command("freeze", f"--input-node {(feeders or ['NAME'])[0]} -o OUT.pb")
            yield alone(f"{node_name(outputs[0])} {source}, so there is no input to feed.", fix)


def uninitialized_table(subject: Subject) -> Iterator[Hits]:
    for graph in _serving_graphs(subject):
        roots = init_ops(graph) if subject.checkpoint.format == "saved-model" else None
        hits = [Hit(name, name) for name in hazards.empty_tables(graph, _outputs(graph), roots)]
        yield listed("table", "Nothing initializes", hits, "Export it again with tf.tables_initializer() kept.")


def frozen_size(subject: Subject) -> Iterator[Hits]:
    size = total_bytes(subject.checkpoint.with_role(*INFERENCE_ROLES))
    if size > limits.MESSAGE_BYTES and subject.source.graph_file:
        message = f"Frozen, its {format_bytes(size)} of weights would pass the 2 GB limit of a protobuf."
        yield alone(message, "Serve it as a SavedModel, which keeps its weights apart.")


CHECKS: dict[str, Check] = {
    "missing-variable": missing_variable,
    "shape-mismatch": shape_mismatch,
    "swollen-meta": swollen_meta,
    "unsafe-op": unsafe_op,
    "training-ops": training_ops,
    "training-switch": training_switch,
    "no-input": no_input,
    "uninitialized-table": uninitialized_table,
    "frozen-size": frozen_size,
}
