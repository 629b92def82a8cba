"""The training operations that a graph still runs during inference, and which of them cannot be frozen."""

from ckptinspect.graphs.lookup_tables import empty_tables
from ckptinspect.graphs.nodes import PLACEHOLDER_OPS, Graph, attr, node_name
from ckptinspect.graphs.switches import inference_values
from ckptinspect.graphs.training_ops import scalar_value, training_on_path
from ckptinspect.graphs.updates import is_update
from ckptinspect.protos.tensorflow_pb2 import DataType, NodeDef
from ckptinspect.text import some_of

_READ_OPS = frozenset({"Identity", "ReadVariableOp", "ResourceGather", "ResourceGatherNd"})


def observed_updates(graph: Graph, outputs: list[str]) -> list[str]:
    """Updates whose effect the outputs read within the same call. Those behind a switch are for training."""
    needed = graph.ancestors(map(node_name, outputs))
    data_sources = graph.upstream(map(node_name, outputs))
    training = training_on_path(graph, outputs)
    # In the graph's order, so that the work does not depend on the order of a set.
    placeholders = [graph.nodes[name] for name in graph.named(PLACEHOLDER_OPS) if name in needed]
    has_switch = bool(training.switches) or any(map(_is_bool_placeholder, placeholders))
    updates = {node.name: node for node in graph.with_functions(needed) if is_update(node.op) and node.input}
    reads = _reads_by_variable(graph, data_sources)
    observed = []
    for name, update in updates.items():
        if has_switch and name in training.gated:
            continue
        if _may_be_read(graph, update, reads):
            observed.append(name)
    return observed


def _reads_by_variable(graph: Graph, names: set[str]) -> dict[str | None, list[str]]:
    reads: dict[str | None, list[str]] = {}
    for name in names:
        if graph.ops.get(name) in _READ_OPS:
            reads.setdefault(storage_behind(graph, graph.nodes[name].input[0]), []).append(name)
    return reads


def _may_be_read(graph: Graph, update: NodeDef, reads: dict[str | None, list[str]]) -> bool:
    """Whether the variable has one of its `reads` after the update. True if the variable cannot be identified."""
    is_top_level = graph.nodes.get(update.name) == update
    if not is_top_level:
        return True
    variable = storage_behind(graph, update.input[0])
    if variable is None:
        return True
    return update.name in graph.ancestors(reads.get(variable, ()))


def storage_behind(graph: Graph, reference: str) -> str | None:
    """The variable that a tensor refers to. Other tools freeze a variable into a constant, and keep its updates."""
    name = graph.origin_name(reference)
    return name if graph.ops.get(name) == "Const" else graph.variable_behind(reference)


def _is_bool_placeholder(node: NodeDef) -> bool:
    return node.op in PLACEHOLDER_OPS and attr(node, "dtype").type == DataType.DT_BOOL


def training_warnings(before: Graph, after: Graph, outputs_before: list[str], outputs_after: list[str]) -> list[str]:
    """`before` still has its updates, and `after` is what will run."""
    warnings = []
    training_before = training_on_path(before, outputs_before)
    training_after = training_on_path(after, outputs_after)

    training_ops = [name for name in training_after.always if not _is_update_in(after, name)]
    if training_ops:
        warnings.append(
            "The graph is built for training, so dropout or batch statistics change its outputs "
            f"({some_of(training_ops)}). Build the graph in inference mode, and pass it with --graph."
        )

    values = inference_values(before, training_before)
    for name in training_before.switches:
        if _defaults_to_training(after, name):
            option = f"--const {name}={values[name]}" if name in values else "--const"
            warnings.append(
                f"Unless {name} is fed, the model runs in training mode. Set it to a constant with {option}."
            )

    tables = empty_tables(after, outputs_after, init_roots=None)
    if tables:
        warnings.append(f"The table {some_of(tables)} is never initialized, so lookups in it will fail.")
    return warnings


def _is_update_in(graph: Graph, name: str) -> bool:
    return is_update(graph.ops.get(name, ""))


def _defaults_to_training(graph: Graph, switch: str) -> bool:
    """Whether a switch defaults to true, or to a dropout rate or keep probability that drops something."""
    if graph.ops.get(switch) != "PlaceholderWithDefault":
        return False
    node = graph.nodes[switch]
    default = scalar_value(node.input[0], graph.nodes)
    if not default:
        return False
    return _is_bool_placeholder(node) or default != 1
