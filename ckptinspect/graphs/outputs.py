"""Which nodes of a graph are the model's outputs."""

from collections.abc import Iterable
from typing import NamedTuple

from ckptinspect.graphs.lookup_tables import TABLE_INIT_OPS
from ckptinspect.graphs.nodes import PLACEHOLDER_OPS, VARIABLE_OPS, Graph, attr, node_name, reach
from ckptinspect.graphs.ports import FEEDER_OPS
from ckptinspect.graphs.ranking.candidates import Candidates, find_candidates, is_metric_step
from ckptinspect.graphs.ranking.data_flow import DataFlow
from ckptinspect.graphs.ranking.node_names import OUTPUT_NAME, base_name, is_in_generator
from ckptinspect.graphs.ranking.op_groups import CONTROL_OPS
from ckptinspect.graphs.ranking.scores import ScoredOutput, op_and_name_score, score_candidates
from ckptinspect.graphs.ranking.structure import model_structure
from ckptinspect.graphs.saver import SAVE_OPS
from ckptinspect.protos.tensorflow_pb2 import NodeDef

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


def inside_loops(graph: Graph) -> set[str]:
    """Nodes that run once for each iteration of a loop, and so cannot be fetched."""

    def consumers_in_loop(name: str) -> Iterable[str]:
        consumers = graph.consumers.get(name, ())
        return (consumer for consumer in consumers if graph.ops[consumer] not in ("Exit", "RefExit"))

    return reach(graph.named({"Enter", "RefEnter"}), consumers_in_loop)


def _sinks(graph: Graph) -> list[str]:
    """The nodes that nothing depends on. A graph that was cut down for inference ends in its outputs."""
    used = {node_name(reference) for node in graph.nodes.values() for reference in node.input}
    sinks = [name for name, op in graph.ops.items() if name not in used and op not in _NON_OUTPUT_OPS]
    after_inputs = graph.downstream(graph.named(PLACEHOLDER_OPS | FEEDER_OPS))
    return [name for name in sinks if name in after_inputs] or sinks


def _rank_training_graph(graph: Graph) -> Ranking:
    structure = model_structure(graph)
    candidates = find_candidates(structure, unfetchable=inside_loops(graph))
    ranked = score_candidates(structure.flow, candidates)
    names = [output.name for output in ranked[:_MAX_CANDIDATES]]
    clear = _clear_outputs(structure.flow, candidates, ranked)
    return Ranking(names, _with_every_tensor(graph, clear))


def _clear_outputs(flow: DataFlow, candidates: Candidates, ranked: list[ScoredOutput]) -> list[str]:
    """The best candidate and the outputs that are computed from it. Empty if there is any doubt."""
    if not ranked:
        return []
    best, *others = ranked
    has_generator = any(is_in_generator(name) for name in candidates.scope_exits - flow.tail)
    has_several_networks = has_generator or bool(candidates.subnetwork_outputs)
    if has_several_networks or best.name in candidates.shared_layers:
        return []
    further_outputs = [output for output in others if _is_final_output(flow.graph, candidates, output)]
    if not all(best.name in output.upstream for output in further_outputs):
        return []
    return [best.name, *(output.name for output in further_outputs)]


def _is_final_output(graph: Graph, candidates: Candidates, output: ScoredOutput) -> bool:
    """Ends that no loss needs and no one named, short of the last layer, are a cell's state and the like."""
    if output.name not in candidates.ends or is_metric_step(graph, output.name):
        return False
    if output.is_deepest or output.name in candidates.loss_inputs:
        return True
    return op_and_name_score(graph, candidates, output.name) > 0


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
