"""The nodes of a model that could be its outputs, and the reason for each."""

from collections.abc import Iterable
from dataclasses import dataclass

from ckptinspect.graphs.nodes import Graph, reach
from ckptinspect.graphs.ranking.data_flow import WEIGHT_ENDING_OPS, inside_loops, strictly_upstream, walk_forward
from ckptinspect.graphs.ranking.node_names import has_default_name, is_in_generator, is_named_as_output, top_scope
from ckptinspect.graphs.ranking.op_groups import (
    ACTIVATION_OPS,
    AUXILIARY_OPS,
    DECISION_OPS,
    MAIN_LAYER_OP_PREFIXES,
    POSTPROCESSING_OPS,
    SHAPE_OPS,
)
from ckptinspect.graphs.ranking.structure import ModelStructure
from ckptinspect.graphs.updates import APPLY_OP, updates

# A last layer with this many consumers counts as shared.
_CONSUMERS_OF_A_SHARED_LAYER = 3
# Each optimizer costs several walks through the graph.
_MAX_OPTIMIZERS = 8


@dataclass(frozen=True)
class Candidates:
    """The possible outputs, and the sets of nodes that they were drawn from.

    Attributes:
        names: Every possible output, sorted by name.
        ends: Nodes that nothing in the model takes, except for a metric.
        activations: The activations that no arithmetic follows. A softmax of several nodes is represented by its last.
        loss_inputs: Nodes that the loss takes.
        scope_exits: Activations, and nodes of a generator, that a node in another top-level scope takes.
        shared_layers: Last layers that are cut up or passed around, and so are what several uses have in common.
        subnetwork_outputs: Where what one optimizer trains feeds layers that it does not, such as a critic.
    """

    names: list[str]
    ends: set[str]
    activations: set[str]
    loss_inputs: set[str]
    scope_exits: set[str]
    shared_layers: set[str]
    subnetwork_outputs: set[str]


def find_candidates(structure: ModelStructure) -> Candidates:
    """Collect the possible outputs."""
    graph = structure.flow.graph
    model = structure.model
    # A decision is no step of a metric if the model goes on from it, as when a class is turned into its name.
    before_last_nodes = graph.upstream(name for name in model if not graph.consumers.get(name))
    without_metrics = {name for name in model if name in before_last_nodes or not is_metric_step(graph, name)}
    ends = {name for name in model if without_metrics.isdisjoint(graph.consumers.get(name, ()))}
    loss_inputs = {name for name in model if not structure.loss.isdisjoint(graph.consumers.get(name, ()))}
    final_steps = _final_steps(structure, ends)
    scope_exits = {name for name in model if _is_scope_exit(structure, name)}
    shared_layers = _shared_last_layers(structure) - final_steps
    subnetwork_outputs = _subnetwork_outputs(structure)
    activations = structure.softmax.results.union(graph.named(ACTIVATION_OPS))
    named = {name for name in model if is_named_as_output(graph, name)}

    possible = final_steps | loss_inputs | scope_exits | shared_layers | subnetwork_outputs | named
    possible -= inside_loops(graph) | structure.softmax.inner
    return Candidates(
        names=sorted(name for name in possible if graph.ops[name] not in AUXILIARY_OPS),
        ends=ends,
        activations=activations & (final_steps | loss_inputs),
        loss_inputs=loss_inputs,
        scope_exits=scope_exits,
        shared_layers=shared_layers,
        subnetwork_outputs=subnetwork_outputs,
    )


def is_metric_step(graph: Graph, name: str) -> bool:
    """Whether a node is like the ArgMax of an accuracy: a decision that no one named and that something takes."""
    if graph.ops[name] not in DECISION_OPS:
        return False
    return has_default_name(graph, name) and bool(graph.consumers.get(name))


def _final_steps(structure: ModelStructure, ends: set[str]) -> set[str]:
    """The ends, and what they are made from by post-processing alone, such as the logits behind a softmax."""
    graph = structure.flow.graph

    def previous_steps(name: str) -> Iterable[str]:
        is_in_softmax = name in structure.softmax.results or name in structure.softmax.inner
        if graph.ops[name] not in POSTPROCESSING_OPS and not is_in_softmax:
            return ()
        return structure.model.intersection(graph.producers[name])

    return reach(ends, previous_steps)


def _is_scope_exit(structure: ModelStructure, name: str) -> bool:
    """A generator's image feeds the discriminator, so it shows only where the data leaves one scope for another."""
    graph = structure.flow.graph
    if graph.ops[name] not in ACTIVATION_OPS and not is_in_generator(name):
        return False
    consumers = structure.model.intersection(graph.consumers.get(name, ()))
    return any(top_scope(consumer) != top_scope(name) for consumer in consumers)


def _shared_last_layers(structure: ModelStructure) -> set[str]:
    """The layers that lead to no other layer and have several consumers in the model."""
    graph = structure.flow.graph
    layers = structure.flow.layers
    last_layers = (layers & structure.model) - strictly_upstream(graph, layers)
    shared = set()
    for name in last_layers:
        consumers = structure.model.intersection(graph.consumers.get(name, ()))
        if len(consumers) >= _CONSUMERS_OF_A_SHARED_LAYER:
            shared.add(name)
    return shared


def _subnetwork_outputs(structure: ModelStructure) -> set[str]:
    """Where what one optimizer trains feeds layers that it does not: a critic, or a perceptual loss."""
    variables_by_optimizer: dict[str, list[str]] = {}
    for update in updates(structure.flow.graph):
        if APPLY_OP.fullmatch(update.op):
            # The node is named like `Adam_1/update_dense/kernel/ApplyAdam`.
            optimizer, _, _ = update.node.partition("/update")
            variables_by_optimizer.setdefault(optimizer, []).append(update.variable)
    found: set[str] = set()
    for variables in list(variables_by_optimizer.values())[:_MAX_OPTIMIZERS]:
        found |= _outputs_into_other_layers(structure, variables)
    return found & structure.model


def _outputs_into_other_layers(structure: ModelStructure, variables: list[str]) -> set[str]:
    """The nodes by which the layers that use these variables feed other layers."""
    flow = structure.flow
    graph = flow.graph
    weights = walk_forward(graph, variables, stop_ops=WEIGHT_ENDING_OPS, stop_nodes=flow.layers | flow.training_only)
    own_layers = {name for name in flow.layers & structure.model if not weights.isdisjoint(graph.producers[name])}
    other_layers = {name for name in flow.layers - own_layers if graph.ops[name].startswith(MAIN_LAYER_OP_PREFIXES)}
    between_own_layers = graph.upstream(own_layers) - own_layers
    results = walk_forward(graph, own_layers, stop_ops=SHAPE_OPS, stop_nodes=other_layers | flow.training_only)
    results -= between_own_layers

    found = set()
    pending = [name for name in results & structure.model if not other_layers.isdisjoint(graph.consumers.get(name, ()))]
    while pending:
        name = pending.pop()
        # A concatenation or a reshape only builds the next network's input, so the output lies before it.
        only_rearranges = graph.ops[name] in ("ConcatV2", "Reshape") and has_default_name(graph, name)
        if only_rearranges and name in results:
            results.remove(name)
            pending.extend(results.intersection(graph.producers[name]))
        else:
            found.add(name)
    return found
