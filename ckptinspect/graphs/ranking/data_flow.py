"""The path of the input data through a training graph, and the layers on it."""

from collections.abc import Collection, Iterable

from ckptinspect.graphs.nodes import (
    PLACEHOLDER_OPS,
    VARIABLE_OPS,
    Graph,
    data_inputs,
    declared_type,
    node_name,
    reach,
    tensor_name,
)
from ckptinspect.graphs.ports import FEEDER_OPS, is_switch, port
from ckptinspect.graphs.ranking.node_names import has_default_name
from ckptinspect.graphs.ranking.op_groups import REDUCTION_OPS, SHAPE_OPS
from ckptinspect.graphs.saver import RESTORE_OPS, SAVE_OPS
from ckptinspect.graphs.updates import gradient_nodes, is_update

# After one of these, a value that was computed from a variable no longer counts as a weight.
WEIGHT_ENDING_OPS = REDUCTION_OPS | SHAPE_OPS
_RANDOM_OPS = frozenset({"RandomStandardNormal", "RandomUniform", "TruncatedNormal"})
_MOVING_AVERAGE_OPS = frozenset({"Sub", "Mul", "Add", "AddV2"})


class DataFlow:
    """The nodes of a training graph, sorted into sets by how they relate to the input data.

    Attributes:
        gradients: The nodes of the backward pass.
        side_effects: Updates, saving, restoring, summaries and enqueueing, with the arithmetic of moving averages.
        training_only: Both of those, and all that is computed from them.
        sources: The placeholders, queues and iterators.
        input_consumers: For each tensor that brings data in, the nodes that take it.
        forward_pass: All else that is computed from the data or from random noise. The loss is part of it.
        layers: The nodes of the forward pass that take a weight.
        tail: The nodes of the forward pass that neither are a layer nor lead to one.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.gradients = gradient_nodes(graph)

        side_effect_ops = {op for op in set(graph.ops.values()) if _is_side_effect(op)}
        side_effects = set(graph.named(side_effect_ops))
        moving_averages = _moving_average_arithmetic(graph, side_effects)
        self.side_effects = side_effects | moving_averages
        self.training_only = graph.downstream([*self.gradients, *side_effects]) | moving_averages

        self.sources = set(graph.named(PLACEHOLDER_OPS | FEEDER_OPS))
        self.input_consumers = _input_consumers(graph)
        starts = _noise_sources(graph, self.side_effects)
        for consumers in self.input_consumers.values():
            starts.update(consumers)
        self.forward_pass = graph.downstream(starts) - self.training_only

        variables = _weight_variables(graph)
        weights = walk_forward(graph, variables, stop_ops=WEIGHT_ENDING_OPS, stop_nodes=self.forward_pass)
        self.layers = {name for name in self.forward_pass if not weights.isdisjoint(graph.producers[name])}
        self.tail = self.forward_pass - graph.upstream(self.layers)

    def value_consumers(self, name: str) -> list[str]:
        """The nodes of the forward pass that take a node's values, and not only its shape."""
        consumers = self.forward_pass.intersection(self.graph.consumers.get(name, ()))
        return sorted(consumer for consumer in consumers if self.graph.ops[consumer] not in SHAPE_OPS)


def walk_forward(
    graph: Graph, start: Iterable[str], *, stop_ops: Collection[str] = (), stop_nodes: Collection[str] = ()
) -> set[str]:
    """`start` and what is computed from it, without entering `stop_nodes` or nodes with `stop_ops`."""

    def next_nodes(name: str) -> Iterable[str]:
        for consumer in graph.consumers.get(name, ()):
            if graph.ops[consumer] not in stop_ops and consumer not in stop_nodes:
                yield consumer

    return reach(start, next_nodes)


def strictly_upstream(graph: Graph, names: Iterable[str]) -> set[str]:
    """All whose data flows into these nodes. One of them is included only if it leads to one of them."""
    return graph.upstream(producer for name in names for producer in graph.producers[name])


def inside_loops(graph: Graph) -> set[str]:
    """Nodes that run once for each iteration of a loop, and so cannot be fetched."""
    return walk_forward(graph, graph.named({"Enter", "RefEnter"}), stop_ops=("Exit", "RefExit"))


def _weight_variables(graph: Graph) -> list[str]:
    """The variables, without the counters that drive a schedule, such as the one for the weight of a loss term."""
    weights = []
    for name in graph.named(VARIABLE_OPS):
        dtype, shape = declared_type(graph.nodes[name])
        is_counter = shape == [] and dtype in ("int32", "int64")
        if not is_counter:
            weights.append(name)
    return weights


def _is_side_effect(op: str) -> bool:
    if op in SAVE_OPS or op in RESTORE_OPS:
        return True
    return is_update(op) or "Summary" in op or "Enqueue" in op


def _moving_average_arithmetic(graph: Graph, side_effects: set[str]) -> set[str]:
    """The arithmetic that only feeds updates. It joins a variable to the data, so it would look like a layer."""
    known = set(side_effects)
    pending = [name for name in side_effects if is_update(graph.ops[name])]
    while pending:
        for name in graph.producers[pending.pop()]:
            if name in known or graph.ops.get(name) not in _MOVING_AVERAGE_OPS:
                continue
            if known.issuperset(graph.consumers[name]) and has_default_name(graph, name):
                known.add(name)
                pending.append(name)
    return known - side_effects


def _noise_sources(graph: Graph, side_effects: set[str]) -> set[str]:
    """Random values that the model takes as data, as a generator does. Initial values of variables do not count."""
    initial_values = graph.upstream(name for name in side_effects if name.endswith("/Assign"))
    return set(graph.named(_RANDOM_OPS)) - initial_values


def _input_consumers(graph: Graph) -> dict[str, list[str]]:
    """For each tensor that brings data in, the nodes that take it."""
    sources = set(graph.named(FEEDER_OPS))
    sources.update(name for name in graph.named(PLACEHOLDER_OPS) if not is_switch(port(graph, name)))
    consumers: dict[str, list[str]] = {}
    for name in sorted({name for source in sources for name in graph.consumers.get(source, ())}):
        for reference in data_inputs(graph.nodes[name]):
            if node_name(reference) in sources:
                consumers.setdefault(tensor_name(reference), []).append(name)
    if consumers:
        return consumers

    # The graph has only scalar inputs, or makes its own data. All of that counts as one input without a name.
    names: list[str] = []
    for source in graph.named(PLACEHOLDER_OPS | {"Const"}):
        names.extend(graph.consumers.get(source, ()))
    # Such scopes are spelt both `Initializer` and `initializer`.
    return {"": [name for name in names if "nitializer" not in name]}
