"""The values of a graph's switches that turn its training ops off."""

from collections.abc import Iterator

from ckptinspect.graphs.nodes import SWITCH_OPS, Graph, data_inputs, node_name, origin, output_index, reach
from ckptinspect.graphs.training_ops import Training, dropout_rate, drops_nothing


def inference_values(graph: Graph, training: Training) -> dict[str, str]:
    """For each switch, the value as `--const` takes it. A switch is left out if the graph does not tell."""
    found: dict[str, set[str]] = {name: set() for name in training.switches}
    for name in training.gated:
        if name in graph.nodes:
            for switch, value in _values_that_turn_off(graph, name, training.switches):
                found[switch].add(value)
    return {switch: values.pop() for switch, values in found.items() if len(values) == 1}


def _values_that_turn_off(graph: Graph, name: str, switches: list[str]) -> Iterator[tuple[str, str]]:
    node = graph.nodes[name]
    inputs = data_inputs(node)
    rate = dropout_rate(graph.nodes, inputs)
    if rate is not None:
        for switch in switches:
            for value in (0.0, 1.0):
                if drops_nothing(graph.nodes, node, rate, {switch: value}):
                    yield switch, str(value)
    for reference in _branch_entries(graph, rate or inputs[0]):
        condition = node_name(origin(graph.nodes[node_name(reference)].input[1], graph.nodes, {"Identity"}))
        if condition in switches:
            # A Switch's second output is the branch for true.
            yield condition, "false" if output_index(reference) == 1 else "true"


def _branch_entries(graph: Graph, reference: str) -> list[str]:
    """The outputs of the nearest Switches behind a tensor, which say in which branch of a `tf.cond` it lies."""

    def is_switch(found: str) -> bool:
        name = node_name(found)
        return graph.ops.get(name) in SWITCH_OPS and len(graph.nodes[name].input) > 1

    def inputs(found: str) -> list[str]:
        node = graph.nodes.get(node_name(found))
        return [] if node is None or is_switch(found) else list(node.input)

    return [found for found in reach([reference], inputs) if is_switch(found)]
