"""Which nodes of a training graph compute its loss and its metrics."""

import re
from collections.abc import Iterable

from ckptinspect.graphs.nodes import Graph, node_name, reach
from ckptinspect.graphs.ports import port
from ckptinspect.graphs.ranking.data_flow import DataFlow, strictly_upstream
from ckptinspect.graphs.ranking.node_names import base_name, is_named_as_output
from ckptinspect.graphs.ranking.op_groups import (
    ACTIVATION_OPS,
    COMPARISON_OPS,
    DIFFERENCE_OPS,
    LOSS_STEP_OPS,
    MAIN_LAYER_OP_PREFIXES,
    REDUCTION_OPS,
)

_LOSS_ARITHMETIC_OPS = (
    LOSS_STEP_OPS
    | REDUCTION_OPS
    | DIFFERENCE_OPS
    | {"Add", "AddV2", "AddN", "Mul", "RealDiv", "DivNoNan", "Select", "Reshape", "Identity"}
)
_LOSS_NAME = re.compile(
    r"(?i)(?:^|[/_])"
    r"(?:loss(?:es)?|cost|xent|\w*cross_?entropy\w*|accuracy|metrics?|regulariz\w+|zero_fraction|summaries"
    r"|ssim|psnr|total_variation)"
    r"(?:$|[/_])"
)
# These losses have weights of their own.
_SAMPLED_LOSS_SCOPE = re.compile(r"(?:^|/)(?:nce|sampled_softmax)_loss(?:_\d+)?/")
_LABEL_NAME = re.compile(r"(?i)label|ground_?truth|(?:^|/)(?:tags|y_?(?:true)?)$")
# TensorFlow names the gradient of a node after that node.
_GRADIENT_NAME = re.compile(r"(?:^|/)gradients(?:_\d+)?/(?P<node>.+?)_grad/")
# An input that is named like labels is data after all if it reaches this many layers.
_LAYERS_THAT_MEAN_DATA = 5


def loss_nodes(flow: DataFlow) -> set[str]:
    """All that needs the labels, or belongs to a loss or a metric."""
    graph = flow.graph
    evident_loss = _loss_by_name_or_op(flow) | _perceptual_loss(flow)
    after_layers = graph.downstream(flow.layers)
    after_labels = graph.downstream(_label_consumers(flow, evident_loss, after_layers))
    compares_with_labels = any(graph.ops[name] in COMPARISON_OPS for name in after_labels & after_layers)
    if not (flow.gradients or evident_loss or compares_with_labels):
        after_labels = set()  # nothing is trained or measured, so those inputs were not labels
    loss = evident_loss | _loss_by_gradients(flow, after_labels) | _batch_statistics(flow)
    return (after_labels | graph.downstream(loss)) - flow.training_only


def _loss_by_name_or_op(flow: DataFlow) -> set[str]:
    """Cross-entropy ops, and nodes after the last layer that are named like a loss or a metric."""
    found = {name for name in flow.forward_pass if "CrossEntropy" in flow.graph.ops[name]}
    found.update(name for name in flow.tail if _LOSS_NAME.search(name))
    found.update(name for name in flow.forward_pass if _SAMPLED_LOSS_SCOPE.search(name))
    if flow.gradients:
        return found
    # In a graph that does not train, a name such as `predicted_cost` is an output.
    return {name for name in found if "pred" not in base_name(name)}


def _batch_statistics(flow: DataFlow) -> set[str]:
    """In a graph that trains, one number for a whole batch is a metric or a term of the loss."""
    if not flow.gradients:
        return set()
    graph = flow.graph
    scalars = {name for name in flow.tail if port(graph, name).shape == [] and not is_named_as_output(graph, name)}
    # A number that goes into anything else, as when scores are divided by their sum, is a step of the model.
    return scalars.intersection(graph.named(REDUCTION_OPS)) - graph.upstream(flow.tail - scalars)


def _perceptual_loss(flow: DataFlow) -> set[str]:
    """The convolutions of a network with constant weights that lies between the model and its loss."""
    graph = flow.graph
    convolutions = flow.tail.intersection(graph.named({"Conv2D"})) & graph.upstream(flow.gradients)
    is_a_network = any(graph.ops[name] == "Relu" for name in graph.downstream(convolutions))
    return convolutions if is_a_network else set()


def _label_consumers(flow: DataFlow, evident_loss: set[str], after_layers: set[str]) -> list[str]:
    """The nodes that take an input which seems to hold labels."""
    layers_reached = _some_layers_reached(flow)
    unlike_labels = _unlike_label_consumers(flow, evident_loss, after_layers)
    found = []
    for tensor, consumers in flow.input_consumers.items():
        reached = {layer for name in consumers for layer in layers_reached.get(name, ())}
        if _LABEL_NAME.search(node_name(tensor)):
            # Labels may reach a few layers, since a sampled loss looks weights up by the labels.
            is_label = len(reached) < min(_LAYERS_THAT_MEAN_DATA, len(flow.layers))
        else:
            is_label = unlike_labels.isdisjoint(consumers) and not _reaches_every_layer(flow, consumers, reached)
        if is_label:
            found.extend(consumers)
    return found


def _some_layers_reached(flow: DataFlow) -> dict[str, set[str]]:
    """For each node that is a layer or leads to one, those layers, up to the number that means data."""
    reached: dict[str, set[str]] = {}
    pending = [(layer, layer) for layer in flow.layers]
    while pending:
        name, layer = pending.pop()
        known = reached.setdefault(name, set())
        if layer not in known and len(known) < _LAYERS_THAT_MEAN_DATA:
            known.add(layer)
            pending.extend((producer, layer) for producer in flow.graph.producers.get(name, ()))
    return reached


def _unlike_label_consumers(flow: DataFlow, evident_loss: set[str], after_layers: set[str]) -> set[str]:
    """Labels meet no weight before they are compared. Nor does a mask, but that goes on into a prediction."""
    graph = flow.graph
    comparing_ops = COMPARISON_OPS | DIFFERENCE_OPS
    comparisons = {name for name in after_layers if graph.ops[name] in comparing_ops}
    outside_model = comparisons | evident_loss | flow.training_only
    predictions = {name for name in after_layers if _looks_like_a_prediction(graph, name)}

    def producers_in_model(name: str) -> Iterable[str]:
        return (producer for producer in graph.producers.get(name, ()) if producer not in outside_model)

    into_model = reach((flow.layers | predictions) - outside_model, producers_in_model)
    # The error may then be scaled by a weight, as in the likelihood of an action, but it enters no network.
    into_network = graph.upstream(name for name in flow.layers if graph.ops[name].startswith(MAIN_LAYER_OP_PREFIXES))
    return into_model | into_network


def _reaches_every_layer(flow: DataFlow, consumers: list[str], some_layers: set[str]) -> bool:
    if len(some_layers) < _LAYERS_THAT_MEAN_DATA:  # so they are all that it reaches
        return some_layers == flow.layers
    return flow.layers <= flow.graph.downstream(consumers)


def _looks_like_a_prediction(graph: Graph, name: str) -> bool:
    op = graph.ops[name]
    return op in ACTIVATION_OPS or "Decoder" in op or is_named_as_output(graph, name)


def _loss_by_gradients(flow: DataFlow, after_labels: set[str]) -> set[str]:
    """Without labels, as in an autoencoder or a GAN, the loss shows as where the gradients start."""
    graph = flow.graph
    differentiated = set()
    for name in flow.gradients:
        match = _GRADIENT_NAME.search(name)
        if match and match["node"] in flow.tail:
            differentiated.add(match["node"])
    last_nodes = differentiated - after_labels - strictly_upstream(graph, differentiated)

    def earlier_steps(name: str) -> Iterable[str]:
        if graph.ops[name] in DIFFERENCE_OPS:
            return  # its inputs are the prediction and the target
        for producer in graph.producers[name]:
            is_arithmetic = producer in flow.tail and graph.ops[producer] in _LOSS_ARITHMETIC_OPS
            if is_arithmetic and not is_named_as_output(graph, producer):
                yield producer

    return reach(last_nodes, earlier_steps)
