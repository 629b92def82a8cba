"""A softmax over more than two dimensions, which TensorFlow builds from several nodes.

It moves the axis to the end, flattens the logits, applies the op, and then undoes both steps. The op's own result has
the wrong shape, so the output is the last of these nodes.
"""

from typing import NamedTuple

from ckptinspect.graphs.ranking.data_flow import DataFlow

_REARRANGING_OPS = frozenset({"Reshape", "Transpose"})


class SoftmaxParts(NamedTuple):
    """The nodes of all such softmaxes in a graph.

    Attributes:
        results: The last node of each, which has the shape of the logits.
        inner: The nodes between the logits and those results.
    """

    results: set[str]
    inner: set[str]


def softmax_parts(flow: DataFlow) -> SoftmaxParts:
    """Pair each step before a softmax with the step after it that undoes it."""
    graph = flow.graph
    parts = SoftmaxParts(results=set(), inner=set())
    for softmax in flow.forward_pass.intersection(graph.named({"Softmax", "LogSoftmax"})):
        first = last = softmax
        while step := _enclosing_steps(flow, first, last):
            if last in parts.inner:
                break  # a damaged graph can have a cycle
            parts.inner.add(last)
            first, last = step
            if len(flow.value_consumers(first)) == 1:
                parts.inner.add(first)
        if last != softmax:
            parts.results.add(last)
    return parts


def _enclosing_steps(flow: DataFlow, first: str, last: str) -> tuple[str, str] | None:
    """The node before `first` and the node after `last`, if both are reshapes or both are transposes."""
    graph = flow.graph
    producers = graph.producers[first]
    if not producers or graph.ops.get(producers[0]) not in _REARRANGING_OPS:
        return None
    before = producers[0]
    consumers = flow.value_consumers(last)
    if len(consumers) != 1 or graph.ops[consumers[0]] != graph.ops[before]:
        return None
    return before, consumers[0]
