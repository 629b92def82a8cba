"""Whether the best output is certain enough to be used without asking."""

from ckptinspect.graphs.ranking.candidates import Candidates, is_metric_step
from ckptinspect.graphs.ranking.node_names import has_default_name, is_in_generator
from ckptinspect.graphs.ranking.op_groups import DIFFERENCE_OPS, REDUCTION_OPS
from ckptinspect.graphs.ranking.order import Node, RankedOutput, is_marked_as_output
from ckptinspect.graphs.ranking.structure import ModelStructure

# Losses are made of these at least as often as models end in them.
_AMBIGUOUS_OPS = REDUCTION_OPS | DIFFERENCE_OPS | {"Exp", "Mul", "RealDiv", "Select", "SelectV2"}
_JOINING_OPS = frozenset({"Add", "AddV2", "AddN", "ConcatV2"})


def clear_outputs(structure: ModelStructure, candidates: Candidates, ranked: list[RankedOutput]) -> list[str]:
    """The best candidate and the outputs that are computed from it. Empty if there is any doubt."""
    if not ranked:
        return []
    best, *others = ranked
    if _has_several_networks(structure, candidates):
        return []
    if best.name in candidates.shared_layers:
        return []
    further_outputs = [output for output in others if _is_further_output(structure, candidates, best, output)]
    if not all(best.name in output.upstream for output in further_outputs):
        return []
    names = [best.name, *(output.name for output in further_outputs)]
    for name in candidates.loss_inputs.intersection(names):
        if _may_be_part_of_the_loss(structure, name) or _may_be_unfinished(structure, name):
            return []
        if name not in candidates.activations and _may_need_labels(structure, name):
            return []
    return names


def _has_several_networks(structure: ModelStructure, candidates: Candidates) -> bool:
    if candidates.subnetwork_outputs:
        return True
    return any(is_in_generator(name) for name in candidates.scope_exits - structure.flow.tail)


def _is_further_output(
    structure: ModelStructure, candidates: Candidates, best: RankedOutput, output: RankedOutput
) -> bool:
    """Ends that no loss needs and no one named, short of the last layer, are a cell's state and the like."""
    flow = structure.flow
    if output.name not in candidates.ends or is_metric_step(flow.graph, output.name):
        return False
    if output.name in best.upstream:
        return False
    if output.name in candidates.loss_inputs or output.depth >= best.depth:
        return True
    if is_marked_as_output(Node(flow.graph, candidates, output.name)):
        return True

    # Layers of its own make it another head, unless training leaves them out.
    own_layers = (output.upstream & flow.layers) - best.upstream
    if own_layers and flow.gradients:
        own_layers &= flow.graph.upstream(structure.loss)
    return bool(own_layers)


def _may_be_part_of_the_loss(structure: ModelStructure, name: str) -> bool:
    """Unnamed arithmetic is known to be a prediction only if the loss compares it with a target."""
    graph = structure.flow.graph
    if graph.ops[name] not in _AMBIGUOUS_OPS or not has_default_name(graph, name):
        return False
    consumers = structure.loss.intersection(graph.consumers[name])
    return not any(graph.ops[consumer] in DIFFERENCE_OPS or _is_loss_function(consumer) for consumer in consumers)


def _may_need_labels(structure: ModelStructure, name: str) -> bool:
    """An input that passes through no layer on its way to an unnamed node may be a mask, or may be the labels."""
    flow = structure.flow
    graph = flow.graph
    if not has_default_name(graph, name):
        return False
    needed = graph.upstream([name])
    before_layers = graph.upstream(needed & flow.layers)
    return any(
        not needed.isdisjoint(consumers) and before_layers.isdisjoint(consumers)
        for consumers in flow.input_consumers.values()
    )


def _is_loss_function(name: str) -> bool:
    """Whether a node is in the scope of one of TensorFlow's losses, which take the prediction itself."""
    return "entropy" in name.lower() or "_loss" in name


def _may_be_unfinished(structure: ModelStructure, name: str) -> bool:
    """An input that is added to a result may be no label, but a baseline or a skip connection."""
    graph = structure.flow.graph
    for consumer in structure.loss.intersection(graph.consumers[name]):
        if graph.ops[consumer] in _JOINING_OPS:
            others = set(graph.producers[consumer]) - {name}
            if not structure.flow.sources.isdisjoint(graph.upstream(others)):
                return True
    return False
