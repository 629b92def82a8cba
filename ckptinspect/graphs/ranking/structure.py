"""Where the model ends and its loss begins."""

from dataclasses import dataclass

from ckptinspect.graphs.nodes import Graph, attr
from ckptinspect.graphs.ports import port
from ckptinspect.graphs.ranking.data_flow import DataFlow, walk_forward
from ckptinspect.graphs.ranking.loss import loss_nodes
from ckptinspect.graphs.ranking.node_names import has_default_name, is_named_as_output
from ckptinspect.graphs.ranking.op_groups import (
    ACTIVATION_OPS,
    AUXILIARY_OPS,
    DIFFERENCE_OPS,
    LOSS_STEP_OPS,
    REDUCTION_OPS,
    SHAPE_OPS,
)

# A sum or a reshape is a step of the loss if only these ops take it.
_LOSS_OPS_AFTER_A_SUM = frozenset({"Log", "Square", "Sqrt", "Maximum", "Conv2D"})
_LOSS_OPS_AFTER_A_RESHAPE = REDUCTION_OPS | {"Mul", "Unpack", "MatMul", "BatchMatMulV2"}


@dataclass(frozen=True)
class ModelStructure:
    """A training graph, divided into the model and its loss.

    Attributes:
        flow: The layers, and the other sets of nodes that the division rests on.
        model: The layers and what is computed from them, up to the outputs.
        loss: The loss and the metrics, with the steps that only prepare them.
    """

    flow: DataFlow
    model: set[str]
    loss: set[str]


def model_structure(graph: Graph) -> ModelStructure:
    """Find the model: all between the layers and the loss, without what only prepares a loss, summary or update."""
    flow = DataFlow(graph)
    return _Trimmer(flow, loss_nodes(flow)).trim()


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

    def trim(self) -> ModelStructure:
        """Move each loose end to the loss or to the side effects, which may expose further loose ends."""
        graph = self.graph
        model = set(self.untrimmed_model)
        loss = set(self.untrimmed_loss)
        side_effects = set(self.flow.side_effects)

        def is_relevant(consumer: str) -> bool:
            # Gradients take nearly every node, so they say nothing about its purpose.
            return consumer not in self.flow.training_only or consumer in side_effects or consumer in loss

        pending = list(model)
        while pending:
            name = pending.pop()
            if name not in model:
                continue
            consumers = [consumer for consumer in graph.consumers.get(name, ()) if is_relevant(consumer)]
            if not model.isdisjoint(consumers):
                continue
            is_auxiliary = graph.ops[name] in AUXILIARY_OPS
            if not is_auxiliary and is_named_as_output(graph, name):
                continue

            is_loose_end = is_auxiliary or self._prepares_side_effects(name, consumers, side_effects)
            feeds_loss = not loss.isdisjoint(consumers)
            if feeds_loss and (is_loose_end or self._prepares_loss(name, consumers)):
                loss.add(name)
            elif is_loose_end:
                side_effects.add(name)
            else:
                continue
            model.remove(name)
            pending.extend(graph.producers[name])
        return ModelStructure(self.flow, model, loss)

    def _prepares_side_effects(self, name: str, consumers: list[str], side_effects: set[str]) -> bool:
        """A layer or an activation may be an output even if only a summary takes it."""
        if self.graph.ops[name] in ACTIVATION_OPS or name in self.flow.layers:
            return False
        return bool(consumers) and side_effects.issuperset(consumers)

    def _prepares_loss(self, name: str, consumers: list[str]) -> bool:
        """Whether a node that feeds the loss is a step of that loss, and not the prediction."""
        graph = self.graph
        op = graph.ops[name]
        if name in self.flow.layers or not has_default_name(graph, name):
            return False
        if name in self.after_logarithm and op not in ACTIVATION_OPS:
            return True
        # What the labels are subtracted from is the prediction, whatever op made it.
        if op != "Cast" and any(self._subtracts_target(consumer) for consumer in consumers):
            return False

        producers = graph.producers[name]
        consumer_ops = {graph.ops[consumer] for consumer in consumers}
        if op in LOSS_STEP_OPS or op == "Unpack":
            return True
        if op in ("Add", "AddV2", "Sub"):
            return consumer_ops <= _LOSS_OPS_AFTER_A_SUM
        if op == "Reshape":
            return consumer_ops <= _LOSS_OPS_AFTER_A_RESHAPE
        if op == "StridedSlice":  # one that picks the last step of a sequence is the prediction
            return not attr(graph.nodes[name], "shrink_axis_mask").i
        if op == "Mul":  # by a one-hot choice, or a mask
            return any(graph.ops.get(producer) == "OneHot" for producer in producers)
        if op in REDUCTION_OPS:
            is_scalar = port(graph, name).shape == []
            return is_scalar or graph.ops.get(producers[0]) in ("Square", "Abs")
        return False

    def _subtracts_target(self, name: str) -> bool:
        """Whether a node of the loss takes the difference between the model and something from outside it."""
        if self.graph.ops[name] not in DIFFERENCE_OPS or name not in self.untrimmed_loss:
            return False
        return not self.untrimmed_model.issuperset(self.graph.producers[name])
