"""Where the model ends and its loss begins."""

from collections import Counter
from dataclasses import dataclass

from ckptinspect.graphs.nodes import Graph, attr
from ckptinspect.graphs.ports import port
from ckptinspect.graphs.ranking.data_flow import DataFlow, inside_loops, strictly_upstream, walk_forward
from ckptinspect.graphs.ranking.loss import loss_nodes
from ckptinspect.graphs.ranking.node_names import has_custom_name, has_default_name, is_named_as_output
from ckptinspect.graphs.ranking.op_groups import (
    ACTIVATION_OPS,
    AUXILIARY_OPS,
    DIFFERENCE_OPS,
    LOSS_STEP_OPS,
    REDUCTION_OPS,
    SHAPE_OPS,
)
from ckptinspect.graphs.ranking.softmax import SoftmaxParts, softmax_parts

# A sum or a reshape is a step of the loss if only these ops take it.
_LOSS_OPS_AFTER_A_SUM = frozenset({"Log", "Square", "Sqrt", "Abs", "Maximum", "Conv2D"})
# They pick the examples or the actions that count.
_SELECTING_OPS = frozenset({"Gather", "GatherV2", "GatherNd", "DynamicPartition"})
_LOSS_OPS_AFTER_A_RESHAPE = REDUCTION_OPS | _SELECTING_OPS | {"Mul", "Unpack", "MatMul", "BatchMatMulV2"}
# A sum is among them because it is a common way to drop an axis of length 1.
_RESHAPING_OPS = frozenset({"Identity", "Reshape", "Squeeze", "Sum"})


@dataclass(frozen=True)
class ModelStructure:
    """A training graph, divided into the model and its loss.

    Attributes:
        flow: The layers, and the other sets of nodes that the division rests on.
        model: The layers and what is computed from them, up to the outputs.
        loss: The loss and the metrics, with the steps that only prepare them.
        softmax: The softmaxes that are made of several nodes.
    """

    flow: DataFlow
    model: set[str]
    loss: set[str]
    softmax: SoftmaxParts


def model_structure(graph: Graph) -> ModelStructure:
    """Find the model: all between the layers and the loss, without what only prepares a loss, summary or update."""
    flow = DataFlow(graph)
    return _Trimmer(flow, loss_nodes(flow)).trim()


def _computed_targets(flow: DataFlow, loss: set[str]) -> set[str]:
    """What is used only past a StopGradient. Before a loss it stands in for labels, as a teacher network does."""
    graph = flow.graph
    targets = flow.forward_pass.intersection(graph.named({"StopGradient"}))
    pending = list(targets)
    while pending:
        for name in flow.forward_pass.intersection(graph.producers[pending.pop()]) - targets:
            may_be_fetched = has_custom_name(graph, name) and name not in loss
            if not may_be_fetched and targets.issuperset(flow.value_consumers(name)):
                targets.add(name)
                pending.append(name)
    return targets


def _merges_into_the_batch(graph: Graph, reshape: str) -> bool:
    """Whether a reshape makes a row of each time step or pixel, which is how a loss wants them."""
    before = port(graph, graph.nodes[reshape].input[0]).shape
    after = port(graph, reshape).shape
    if not before or not after or len(after) != 2 or before[-1] != after[-1]:
        return False
    return any(length != 1 for length in before[1:-1])


class _Trimmer:
    """Removes nodes from the end of the model, one at a time, until what is left ends in possible outputs."""

    def __init__(self, flow: DataFlow, loss: set[str]) -> None:
        self.flow = flow
        self.graph = flow.graph
        self.untrimmed_loss = loss
        self.untrimmed_model = walk_forward(
            self.graph, flow.layers - loss, stop_ops=SHAPE_OPS, stop_nodes=flow.training_only | loss
        )
        logarithms = self.untrimmed_model & flow.tail.intersection(self.graph.named({"Log", "Log1p"}))
        self.after_logarithm = self.graph.downstream(logarithms)
        self.softmax = softmax_parts(flow)
        self.activations = self.softmax.results.union(self.graph.named(ACTIVATION_OPS))
        # In a loop each layer leads to itself, so only the layers outside loops count as later ones.
        layers = flow.layers - loss
        last_layers = layers - strictly_upstream(self.graph, layers - inside_loops(self.graph))
        self.after_last_layers = self.graph.downstream(last_layers)

    def trim(self) -> ModelStructure:
        """Move each loose end to the loss or to the side effects, which may expose further loose ends."""
        graph = self.graph
        model = set(self.untrimmed_model)
        loss = set(self.untrimmed_loss)
        side_effects = set(self.flow.side_effects)

        targets = _computed_targets(self.flow, loss)

        def is_relevant(consumer: str) -> bool:
            # Gradients take nearly every node, so they say nothing about its purpose.
            return consumer not in self.flow.training_only or consumer in side_effects or consumer in loss

        uses_in_model = Counter(producer for name in model for producer in graph.producers[name])
        pending = list(model)
        while pending:
            name = pending.pop()
            if name not in model or uses_in_model[name]:
                continue
            consumers = [consumer for consumer in graph.consumers.get(name, ()) if is_relevant(consumer)]
            is_auxiliary = graph.ops[name] in AUXILIARY_OPS
            if not is_auxiliary and is_named_as_output(graph, name):
                continue

            is_loose_end = (
                is_auxiliary
                or self._prepares_side_effects(name, consumers, side_effects)
                or self._reshapes_a_named_output(name, consumers)
            )
            feeds_loss = not loss.isdisjoint(consumers)
            if feeds_loss and (is_loose_end or name in targets or self._prepares_loss(name, consumers)):
                loss.add(name)
            elif is_loose_end:
                side_effects.add(name)
            else:
                continue
            model.remove(name)
            uses_in_model.subtract(graph.producers[name])
            pending.extend(graph.producers[name])
        return ModelStructure(self.flow, model, loss, self.softmax)

    def _prepares_side_effects(self, name: str, consumers: list[str], side_effects: set[str]) -> bool:
        """A layer or an activation may be an output even if only a summary takes it."""
        if name in self.activations or name in self.flow.layers:
            return False
        return bool(consumers) and side_effects.issuperset(consumers)

    def _reshapes_a_named_output(self, name: str, consumers: list[str]) -> bool:
        """Whether a node only hands an output to the training code, in the shape that this needs."""
        graph = self.graph
        if not consumers or name in self.activations:
            return False
        if graph.ops[name] not in _RESHAPING_OPS or not has_default_name(graph, name):
            return False
        sources = self.untrimmed_model.intersection(graph.producers[name])
        return any(is_named_as_output(graph, source) or self._only_gives_a_name(source) for source in sources)

    def _only_gives_a_name(self, name: str) -> bool:
        """An author adds a named Identity in order to fetch it later."""
        return self.graph.ops[name] == "Identity" and has_custom_name(self.graph, name)

    def _prepares_loss(self, name: str, consumers: list[str]) -> bool:
        """Whether a node that feeds the loss is a step of that loss, and not the prediction."""
        graph = self.graph
        op = graph.ops[name]
        if name in self.flow.layers or not has_default_name(graph, name):
            return False
        if op == "LogSoftmax":  # beside another use of the logits, such as drawing an action
            return any(len(self._model_consumers(logits)) > 1 for logits in graph.producers[name])
        if name in self.activations:
            return False
        if name in self.after_logarithm:
            return True
        # What the labels are subtracted from is the prediction, whatever op made it.
        if op != "Cast" and any(self._subtracts_target(consumer) for consumer in consumers):
            return False
        if name not in self.after_last_layers:  # a penalty on an inner layer
            return True

        producers = graph.producers[name]
        consumer_ops = {graph.ops[consumer] for consumer in consumers}
        if op in LOSS_STEP_OPS or op == "Unpack":
            return True
        if op == "Sub" and not self.activations.isdisjoint(producers[1:]):  # as in `1 - probability`
            return True
        if op in ("Add", "AddV2", "Sub"):
            return consumer_ops <= _LOSS_OPS_AFTER_A_SUM
        if op == "Reshape":
            return consumer_ops <= _LOSS_OPS_AFTER_A_RESHAPE or _merges_into_the_batch(graph, name)
        if op == "StridedSlice":  # one that picks the last step of a sequence is the prediction
            return not attr(graph.nodes[name], "shrink_axis_mask").i
        if op == "Mul":  # by a one-hot choice, or a mask
            return any(graph.ops.get(producer) == "OneHot" for producer in producers)
        if op in REDUCTION_OPS:
            is_scalar = port(graph, name).shape == []
            return is_scalar or graph.ops.get(producers[0]) in ("Square", "Abs")
        return False

    def _model_consumers(self, name: str) -> set[str]:
        return self.untrimmed_model.intersection(self.graph.consumers[name])

    def _subtracts_target(self, name: str) -> bool:
        """Whether a node of the loss takes the difference between the model and something from outside it."""
        if self.graph.ops[name] not in DIFFERENCE_OPS or name not in self.untrimmed_loss:
            return False
        return not self.untrimmed_model.issuperset(self.graph.producers[name])
