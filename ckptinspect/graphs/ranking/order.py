"""Putting the possible outputs in order: by their place in the model first, and then by a table of signals."""

import re
from collections.abc import Callable
from typing import NamedTuple

from ckptinspect.graphs.nodes import VARIABLE_OPS, Graph
from ckptinspect.graphs.ranking.candidates import Candidates, is_metric_step
from ckptinspect.graphs.ranking.data_flow import DataFlow, strictly_upstream
from ckptinspect.graphs.ranking.node_names import (
    OUTPUT_NAME,
    base_name,
    has_custom_name,
    is_named_as_output,
    scope_of,
)
from ckptinspect.graphs.ranking.op_groups import MAIN_LAYER_OP_PREFIXES

# Finding a candidate's layers takes a walk through the graph, so only this many are ranked.
_MAX_RANKED = 150
_PREDICTION_NAME = re.compile(r"(?i)out|pred|prob")


class Node(NamedTuple):
    """A possible output, as a signal sees it."""

    graph: Graph
    candidates: Candidates
    name: str


class Signal(NamedTuple):
    """A sign that a node is an output."""

    name: str
    test: Callable[[Node], bool]


def _has_output_name(node: Node) -> bool:
    """Such as `logits`."""
    return is_named_as_output(node.graph, node.name)


def _has_prediction_name(node: Node) -> bool:
    """Such as `probabilities`."""
    return _has_output_name(node) and bool(_PREDICTION_NAME.search(base_name(node.name)))


def _is_exported(node: Node) -> bool:
    """An export script adds outputs that have no scope and no consumers."""
    if scope_of(node.name) or node.graph.consumers.get(node.name):
        return False
    return _has_output_name(node)


def _is_named_end(node: Node) -> bool:
    """An end with any name that the model's author chose, such as `steering`."""
    return node.name in node.candidates.ends and has_custom_name(node.graph, node.name)


def _is_in_output_scope(node: Node) -> bool:
    """Such as `logits/BiasAdd`."""
    return bool(OUTPUT_NAME.search(base_name(scope_of(node.name))))


# The strongest first. Between two nodes, the first signal that only one of them has decides.
SIGNALS = (
    Signal("exported", _is_exported),
    Signal("prediction name", _has_prediction_name),
    Signal("subnetwork output", lambda node: node.name in node.candidates.subnetwork_outputs),
    Signal("output name", _has_output_name),
    Signal("shared layer", lambda node: node.name in node.candidates.shared_layers),
    Signal("named end", _is_named_end),
    Signal("activation", lambda node: node.name in node.candidates.activations),
    Signal("end", lambda node: node.name in node.candidates.ends),
    Signal("loss input", lambda node: node.name in node.candidates.loss_inputs),
    Signal("output scope", _is_in_output_scope),
)


class RankedOutput(NamedTuple):
    """A possible output and its place in the model.

    Attributes:
        is_trained: Whether training reaches all of its layers. True in a graph that does not train.
        is_head: Whether it ends a network, and is not an inner layer on the way to another candidate.
        depth: The number of layers before it.
        upstream: The node itself and all that it is computed from.
    """

    name: str
    is_trained: bool
    is_head: bool
    depth: int
    upstream: set[str]


def order_candidates(flow: DataFlow, candidates: Candidates) -> list[RankedOutput]:
    """The candidates, best first."""
    graph = flow.graph
    signals = {name: [signal.test(Node(graph, candidates, name)) for signal in SIGNALS] for name in candidates.names}

    def promise(name: str) -> tuple[bool, list[bool]]:
        return name in flow.tail or name in candidates.subnetwork_outputs, signals[name]

    def rank(output: RankedOutput) -> tuple[bool, bool, bool, list[bool], int]:
        is_result = not is_metric_step(graph, output.name)
        return output.is_head, output.is_trained, is_result, signals[output.name], output.depth

    shortlist = sorted(candidates.names, key=promise, reverse=True)[:_MAX_RANKED]
    return sorted(_places(flow, candidates, shortlist), key=rank, reverse=True)


def is_marked_as_output(node: Node) -> bool:
    """Whether a node's own op or name suggests an output, wherever it is in the model."""
    return node.name in node.candidates.activations or has_custom_name(node.graph, node.name)


def _places(flow: DataFlow, candidates: Candidates, names: list[str]) -> list[RankedOutput]:
    graph = flow.graph
    # A bias or a scale after an output does not make it an inner layer.
    main_layers = {name for name in flow.layers if graph.ops[name].startswith(MAIN_LAYER_OP_PREFIXES)} or flow.layers
    untrained = _untrained_layers(flow, main_layers)
    upstream = {name: graph.upstream([name]) for name in names}
    layers = {name: upstream[name] & main_layers for name in names}
    trained = {name for name in names if layers[name].isdisjoint(untrained)}
    last_layers = main_layers - strictly_upstream(graph, main_layers)

    places = []
    for name in names:
        rivals = trained if name in trained else names
        is_inner = any(layers[name] < layers[rival] for rival in rivals)
        # One of several branches that are also combined, such as the raw boxes of a detector.
        ends_a_branch = name in candidates.ends and not last_layers.isdisjoint(layers[name])
        is_head = not is_inner or ends_a_branch or name in candidates.subnetwork_outputs
        depth = len(upstream[name] & flow.layers)
        places.append(RankedOutput(name, name in trained, is_head, depth, upstream[name]))
    return places


def _untrained_layers(flow: DataFlow, layers: set[str]) -> set[str]:
    """Those whose weights play no part in training, such as the old classifier of a pretrained network."""
    if not flow.gradients:
        return set()
    graph = flow.graph
    unused_variables = set(graph.named(VARIABLE_OPS)) - graph.upstream(flow.gradients)
    unused_weights = graph.downstream(unused_variables) - flow.forward_pass
    return {layer for layer in layers if not unused_weights.isdisjoint(graph.producers[layer])}
