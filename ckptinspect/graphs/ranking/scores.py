"""Putting the possible outputs in order, by a sum of weighted signals that a node is an output."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ckptinspect.graphs.nodes import Graph
from ckptinspect.graphs.ranking.candidates import Candidates, is_metric_step
from ckptinspect.graphs.ranking.data_flow import DataFlow
from ckptinspect.graphs.ranking.node_names import OUTPUT_NAME, base_name, has_default_name, is_named_as_output, scope_of
from ckptinspect.graphs.ranking.op_groups import DECISION_OPS

# Measuring a candidate's depth takes a walk through the graph, so only this many are ranked.
_MAX_RANKED = 150
_STRONG_OUTPUT_NAME = re.compile(r"(?i)out|pred|prob")
# Names that TensorFlow's loops, conditions and RNNs give, and that therefore are not the author's.
_CONTROL_FLOW_NAME = re.compile(r"(?:Exit|Merge|transpose)(?:_\d+)?")


@dataclass(frozen=True)
class _Node:
    """A possible output, as a signal sees it.

    Attributes:
        relative_depth: The layers before it, as a share of those before the deepest candidate. 0 until measured.
    """

    graph: Graph
    candidates: Candidates
    name: str
    relative_depth: float = 0.0

    @property
    def op(self) -> str:
        return self.graph.ops[self.name]


class Signal(NamedTuple):
    """A sign that a node is an output. `test` gives the share of the weight that a node gets: a bool, or 0 to 1."""

    name: str
    weight: float
    test: Callable[[_Node], float]


def _has_output_name(node: _Node) -> bool:
    """Such as `logits`."""
    return is_named_as_output(node.graph, node.name)


def _has_strong_output_name(node: _Node) -> bool:
    """Such as `prediction`."""
    return _has_output_name(node) and bool(_STRONG_OUTPUT_NAME.search(base_name(node.name)))


def _is_exported(node: _Node) -> bool:
    """An export script adds outputs that have no scope and no consumers."""
    if scope_of(node.name) or node.graph.consumers.get(node.name):
        return False
    return _has_output_name(node)


def _has_custom_name(node: _Node) -> bool:
    """Any name that the model's author chose, other than an output's."""
    if _has_output_name(node) or has_default_name(node.graph, node.name):
        return False
    return not _CONTROL_FLOW_NAME.fullmatch(base_name(node.name))


def _is_in_output_scope(node: _Node) -> bool:
    """Such as `logits/BiasAdd`. The scope counts only if the node's own name says nothing."""
    if _has_output_name(node) or _has_custom_name(node):
        return False
    return bool(OUTPUT_NAME.search(base_name(scope_of(node.name))))


def _is_loss_input(node: _Node) -> bool:
    """A decision that the loss takes is a step of a metric, so it does not count."""
    return node.name in node.candidates.loss_inputs and node.op not in DECISION_OPS


# What a node's own op and name say.
OP_AND_NAME_SIGNALS = (
    Signal("activation", 1.5, lambda node: node.name in node.candidates.activations),
    Signal("metric step", -1.5, lambda node: is_metric_step(node.graph, node.name)),
    Signal("output name", 2.5, _has_output_name),
    Signal("strong output name", 0.5, _has_strong_output_name),
    Signal("exported", 1.5, _is_exported),
    Signal("custom name", 1.25, _has_custom_name),
    Signal("output scope", 0.5, _is_in_output_scope),
)
# Its place in the model. `Candidates` describes these places.
PLACE_SIGNALS = (
    Signal("end", 1.0, lambda node: node.name in node.candidates.ends),
    Signal("loss input", 0.75, _is_loss_input),
    Signal("shared layer", 3.5, lambda node: node.name in node.candidates.shared_layers),
)
# How much of a network lies before it. These are added only for the nodes that the others put on the shortlist.
DEPTH_SIGNALS = (
    Signal("subnetwork output", 2.5, lambda node: node.name in node.candidates.subnetwork_outputs),
    Signal("depth", 5.0, lambda node: node.relative_depth),
)


class ScoredOutput(NamedTuple):
    """A possible output with its score.

    Attributes:
        is_deepest: Whether no other candidate has more layers before it.
        upstream: The node itself and all that it is computed from.
    """

    name: str
    score: float
    is_deepest: bool
    upstream: set[str]


def score_candidates(flow: DataFlow, candidates: Candidates) -> list[ScoredOutput]:
    """The candidates with their scores, best first."""
    graph = flow.graph
    base_signals = OP_AND_NAME_SIGNALS + PLACE_SIGNALS
    base_scores = {name: _score(_Node(graph, candidates, name), base_signals) for name in candidates.names}

    def priority(name: str) -> tuple[bool, float]:
        is_inside_a_network = name not in flow.tail and name not in candidates.subnetwork_outputs
        return is_inside_a_network, -base_scores[name]

    # This order also breaks ties between final scores.
    shortlist = sorted(candidates.names, key=priority)[:_MAX_RANKED]
    upstream = {name: graph.upstream([name]) for name in shortlist}
    depths = {name: len(upstream[name] & flow.layers) for name in shortlist}
    max_depth = max([1, *depths.values()])

    scored = []
    for name in shortlist:
        # The output of a subnetwork is at the end of its own network.
        depth = max_depth if name in candidates.subnetwork_outputs else depths[name]
        node = _Node(graph, candidates, name, relative_depth=depth / max_depth)
        score = base_scores[name] + _score(node, DEPTH_SIGNALS)
        scored.append(ScoredOutput(name, score, is_deepest=depth == max_depth, upstream=upstream[name]))
    return sorted(scored, key=lambda output: -output.score)


def op_and_name_score(graph: Graph, candidates: Candidates, name: str) -> float:
    """The part of a node's score that does not depend on its place in the model."""
    return _score(_Node(graph, candidates, name), OP_AND_NAME_SIGNALS)


def _score(node: _Node, signals: Iterable[Signal]) -> float:
    return sum(signal.weight * signal.test(node) for signal in signals)
