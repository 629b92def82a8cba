"""What a graph does to its own variables while it infers, which a frozen copy cannot."""

from ckptinspect.formats import dtypes
from ckptinspect.graphs import hazards
from ckptinspect.graphs.graph import PLACEHOLDER_OPS, Graph, node_name
from ckptinspect.graphs.updates import is_update
from ckptinspect.text import plural, some_of

_BOOL = dtypes.BY_NAME["bool"].as_datatype_enum
_READ_OPS = ("Identity", "ReadVariableOp", "ResourceGather", "ResourceGatherNd")


def observed_updates(graph: Graph, outputs: list[str]) -> list[str]:
    """Updates whose effect the outputs read within the same call. Those behind a switch are for training."""
    path, data = graph.ancestors(map(node_name, outputs)), graph.upstream(map(node_name, outputs))
    training = hazards.training_on_path(graph, outputs)
    writes = {n.name: n for n in graph.with_functions(path) if is_update(n.op) and n.input}
    has_switch = bool(training.switches) or any(
        graph.ops[name] in PLACEHOLDER_OPS and graph.nodes[name].attr["dtype"].type == _BOOL for name in path
    )
    found = []
    for name, write in writes.items():
        if has_switch and name in training.gated:
            continue
        variable = graph.variable_behind(write.input[0]) if graph.nodes.get(name) == write else None
        reads = [
            n
            for n in data
            if graph.ops.get(n) in _READ_OPS and graph.variable_behind(graph.nodes[n].input[0]) == variable
        ]
        if variable is None or name in graph.ancestors(reads):
            found.append(name)
    return found


def training_warnings(before: Graph, after: Graph, outputs_before: list[str], outputs: list[str]) -> list[str]:
    """`before` still has its updates, and `after` is what will run."""
    warnings = []
    lost = [n for n in hazards.training_on_path(before, outputs_before).always if is_update(before.ops.get(n, ""))]
    if lost := [name for name in lost if not is_update(after.ops.get(name, ""))]:
        warnings.append(f"{plural(len(lost), 'update')} of variables no longer take effect: {some_of(lost)}.")
    training = hazards.training_on_path(after, outputs)
    if always := [name for name in training.always if not is_update(after.ops.get(name, ""))]:
        warnings.append(
            f"The graph is built for training, so dropout or batch statistics change its outputs ({some_of(always)}). "
            "Build it in inference mode, and give that with --graph."
        )
    for name in hazards.training_on_path(before, outputs_before).switches:
        if after.ops.get(name) == "PlaceholderWithDefault":
            default = hazards.scalar_value(after.nodes[name].input[0], after.nodes)
            if default and (default != 1 or after.nodes[name].attr["dtype"].type == _BOOL):
                warnings.append(f"Unless {name} is fed, it runs as in training. Pin it with --const {name}=VALUE.")
    if tables := hazards.empty_tables(after, outputs, None):
        warnings.append(f"Nothing initializes the table {some_of(tables)}, so looking it up will fail.")
    return warnings
