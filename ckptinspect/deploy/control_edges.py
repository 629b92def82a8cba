"""Removing the control edges that only wait for training."""

from collections.abc import Iterable

from ckptinspect.deploy.draft import Draft
from ckptinspect.deploy.node_edits import control_inputs
from ckptinspect.graphs.nodes import SWITCH_OPS, data_inputs, node_name, reach
from ckptinspect.graphs.updates import is_update

# Waiting for one of these means waiting for its own control inputs.
_GROUPING_OPS = frozenset({"NoOp", "IdentityN"})
_OPS_WITHOUT_EFFECT = frozenset(
    {"Const", "ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableV2", "VarHandleOp"}
)


def drop_training_edges(draft: Draft) -> None:
    """A control edge to an update would pull the step counter, or the whole optimizer, into the frozen graph."""
    training = _training_nodes(draft)
    in_control_flow = _nodes_in_control_flow(draft)

    def is_group(name: str) -> bool:
        return draft.op_of(name) in _GROUPING_OPS and name not in in_control_flow

    def awaited_by(name: str) -> Iterable[str]:
        return map(node_name, control_inputs(draft.nodes[name]))

    def group_members(name: str) -> Iterable[str]:
        if not is_group(name):
            return ()
        # Reusing a group's own result saves walking a chain of groups again for each of its links.
        return kept_edges[name] if name in kept_edges else awaited_by(name)

    def must_be_awaited(name: str) -> bool:
        if is_group(name) or name in training:
            return False
        return name in in_control_flow or draft.op_of(name) not in _OPS_WITHOUT_EFFECT

    # Nothing is edited until all edges are known, since they are found through the edges of groups.
    kept_edges: dict[str, list[str]] = {}
    for name, node in draft.nodes.items():
        if control_inputs(node):
            kept_edges[name] = sorted(filter(must_be_awaited, reach(awaited_by(name), group_members)))

    for name, sources in kept_edges.items():
        node = draft.nodes[name]
        # A constant belongs to a branch or a loop only by its control edges.
        is_held_by_edges = name in in_control_flow and not data_inputs(node)
        if is_held_by_edges and in_control_flow.isdisjoint(sources):
            continue
        node.input[:] = data_inputs(node) + [f"^{source}" for source in sources]


def _training_nodes(draft: Draft) -> set[str]:
    """Updates and summaries, and all that their data flows into."""
    consumers = draft.consumers(data_only=True)
    starts = [name for name, node in draft.nodes.items() if is_update(node.op) or "Summary" in node.op]
    return reach(starts, lambda name: consumers[name])


def _nodes_in_control_flow(draft: Draft) -> set[str]:
    """The nodes from a Switch up to the end of its branch or loop."""
    consumers = draft.consumers()

    def consumers_inside(name: str) -> Iterable[str]:
        return (consumer for consumer in consumers[name] if draft.op_of(consumer) not in ("Merge", "Exit"))

    switches = [name for name, node in draft.nodes.items() if node.op in SWITCH_OPS]
    return reach(switches, consumers_inside)
