"""Which nodes of a graph are the model's outputs."""

from typing import NamedTuple

from ckptinspect.graphs.lookup_tables import TABLE_INIT_OPS
from ckptinspect.graphs.nodes import PLACEHOLDER_OPS, VARIABLE_OPS, Graph, attr, node_name
from ckptinspect.graphs.ports import FEEDER_OPS
from ckptinspect.graphs.ranking.candidates import find_candidates
from ckptinspect.graphs.ranking.certainty import clear_outputs
from ckptinspect.graphs.ranking.data_flow import inside_loops
from ckptinspect.graphs.ranking.node_names import OUTPUT_NAME, base_name
from ckptinspect.graphs.ranking.op_groups import CONTROL_OPS
from ckptinspect.graphs.ranking.order import order_candidates
from ckptinspect.graphs.ranking.structure import model_structure
from ckptinspect.graphs.saver import SAVE_OPS
from ckptinspect.protos.tensorflow_pb2 import NodeDef

__all__ = ["OUTPUT_MARK", "Ranking", "inside_loops", "rank_outputs"]

# Set on the outputs that we froze, where the graph alone would not show them. Runtimes ignore private attributes.
OUTPUT_MARK = "_ckptinspect_output"

_MAX_CANDIDATES = 10
# These are not outputs even if nothing takes them.
_NON_OUTPUT_OPS = CONTROL_OPS | SAVE_OPS | PLACEHOLDER_OPS | TABLE_INIT_OPS
# Ops whose result is a fixed number of tensors.
_TENSOR_COUNTS = {
    "TopKV2": 2,
    "Unique": 2,
    "CTCGreedyDecoder": 3,
    "CTCBeamSearchDecoder": 3,
    "CombinedNonMaxSuppression": 4,
}
# A bound for ops that give the number in an attribute, which a damaged file can set to anything.
_MAX_TENSORS_PER_NODE = 150


class Ranking(NamedTuple):
    """A graph's likely outputs.

    Attributes:
        candidates: The possible outputs, the most likely first.
        clear: The outputs to use without asking. Empty if the user has to choose.
    """

    candidates: list[str]
    clear: list[str]


def rank_outputs(graph: Graph) -> Ranking:
    """Find the outputs: those that `freeze` marked, the last nodes of a frozen graph, or else the best guesses."""
    outputs = [name for name, node in graph.nodes.items() if OUTPUT_MARK in node.attr]
    if not outputs:
        if graph.named(VARIABLE_OPS):
            return _rank_training_graph(graph)
        outputs = _with_every_tensor(graph, _sinks(graph))
    # Those that are named like an output come first.
    outputs.sort(key=lambda name: not OUTPUT_NAME.search(base_name(name)))
    return Ranking(outputs, outputs)


def _sinks(graph: Graph) -> list[str]:
    """The nodes that nothing depends on. A graph that was cut down for inference ends in its outputs."""
    used = {node_name(reference) for node in graph.nodes.values() for reference in node.input}
    sinks = [name for name, op in graph.ops.items() if name not in used and op not in _NON_OUTPUT_OPS]
    after_inputs = graph.downstream(graph.named(PLACEHOLDER_OPS | FEEDER_OPS))
    return [name for name in sinks if name in after_inputs] or sinks


def _rank_training_graph(graph: Graph) -> Ranking:
    structure = model_structure(graph)
    candidates = find_candidates(structure)
    ranked = order_candidates(structure.flow, candidates)
    names = [output.name for output in ranked[:_MAX_CANDIDATES]]
    clear = clear_outputs(structure, candidates, ranked)
    return Ranking(names, _with_every_tensor(graph, clear))


def _with_every_tensor(graph: Graph, names: list[str]) -> list[str]:
    """These nodes, each followed by `name:1` and so on if its result is several tensors."""
    tensors = []
    for name in names:
        for index in range(_tensor_count(graph.nodes[name])):
            tensors.append(f"{name}:{index}" if index else name)
    return tensors


def _tensor_count(node: NodeDef) -> int:
    if node.op in _TENSOR_COUNTS:
        return _TENSOR_COUNTS[node.op]
    declared = attr(node, "num_split").i or attr(node, "num").i or 1
    return min(declared, _MAX_TENSORS_PER_NODE)
