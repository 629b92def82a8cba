"""Removing the branches that a constant condition never takes, and the edges that only wait for training."""

from collections import defaultdict
from typing import Any

from ckptinspect.deploy.draft import Draft, become, control_inputs
from ckptinspect.formats import dtypes
from ckptinspect.formats.protos import Message
from ckptinspect.graphs.graph import SWITCH_OPS, attr, data_inputs, node_name, origin, output_index, reach
from ckptinspect.graphs.updates import is_update
from ckptinspect.model.dtypes import named
from ckptinspect.protos.tensors import stored_values

_PASSING_OPS = frozenset({"Identity", "Squeeze", "Cast", "StopGradient"})
_MERGE_OPS = frozenset({"Merge", "RefMerge"})
_WITHOUT_EFFECT = frozenset(
    {"Const", "ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableV2", "VarHandleOp"}
)


def _truth(draft: Draft, reference: str) -> bool | None:
    negated = False
    for _ in range(8):
        node = draft.nodes.get(node_name(origin(reference, draft.nodes, _PASSING_OPS)))
        if node is None or node.op != "LogicalNot":
            break
        reference, negated = node.input[0], not negated
    if node is None or node.op != "Const" or dtypes.name_of(attr(node, "dtype").type) != "bool":
        return None
    values = stored_values(attr(node, "value").tensor, named("bool"))
    return any(values) != negated if len(values) <= 1 else None


def fold_conditions(draft: Draft) -> bool:
    """Whether any was folded. A node that can no longer run is removed."""
    taken: dict[str, int] = {}
    folded = False
    for node in draft.nodes.values():
        inputs = data_inputs(node)
        if node.op in SWITCH_OPS and inputs[1:] and (truth := _truth(draft, inputs[1])) is not None:
            taken[node.name] = int(truth)
        elif node.op in ("If", "StatelessIf") and inputs and (truth := _truth(draft, inputs[0])) is not None:
            kept: dict[str, Any] = {key: attr(node, key) for key in ("Tin", "Tout")}
            branch = attr(node, "then_branch" if truth else "else_branch")
            become(node, "StatefulPartitionedCall", list(node.input)[1:], f=branch, **kept)
            folded = True
    uses_index = any(
        output_index(ref) == 1 and getattr(draft.nodes.get(node_name(ref)), "op", "") in _MERGE_OPS
        for node in draft.nodes.values()
        for ref in node.input
    )
    if taken and not uses_index:
        _remove_dead(draft, taken)
    return folded or bool(taken and not uses_index)


def _remove_dead(draft: Draft, taken: dict[str, int]) -> None:
    dead: set[str] = set()
    consumers = _consumers(draft)

    def is_dead(reference: str) -> bool:
        name = node_name(reference)
        return name in dead or (name in taken and reference[0] != "^" and output_index(reference) != taken[name])

    pending = [consumer for name in taken for consumer in consumers[name]]
    while pending:
        node = draft.nodes[pending.pop()]
        if node.op in _MERGE_OPS:  # it runs on any live input, and a loop's way back is live only if its way in is
            ways_in = [
                r for r in data_inputs(node) if "NextIteration" not in getattr(draft.nodes.get(node_name(r)), "op", "")
            ]
            dies = all(map(is_dead, ways_in))
        else:
            dies = any(map(is_dead, node.input))
        if dies and node.name not in dead:
            dead.add(node.name)
            pending += consumers[node.name]
    for node in draft.nodes.values():
        live = [reference for reference in data_inputs(node) if not is_dead(reference)] if node.op in _MERGE_OPS else []
        if node.name in taken and node.name not in dead:
            become(
                node, node.op.replace("Switch", "Identity"), [node.input[0], *control_inputs(node)], T=attr(node, "T")
            )
        elif len(live) == 1:
            become(node, node.op.replace("Merge", "Identity"), live, T=attr(node, "T"))
        elif live:
            node.input[:] = live + [reference for reference in control_inputs(node) if not is_dead(reference)]
            node.attr["N"].i = len(live)
    draft.keep(draft.nodes.keys() - dead)
    draft.redirect({f"{name}:1": name for name, port in taken.items() if port})


def _consumers(draft: Draft, data_only: bool = False) -> dict[str, list[str]]:
    consumers = defaultdict(list)
    for name, node in draft.nodes.items():
        for reference in data_inputs(node) if data_only else node.input:
            consumers[node_name(reference)].append(name)
    return consumers


def drop_training_edges(draft: Draft) -> None:
    """A control edge to an update would drag the step counter, or the whole optimizer, into the frozen graph."""
    nodes, takers, consumers = draft.nodes, _consumers(draft, True), _consumers(draft)
    training = reach((n for n, node in nodes.items() if is_update(node.op) or "Summary" in node.op), takers.__getitem__)
    switches = [name for name, node in nodes.items() if node.op in SWITCH_OPS]
    enclosed = reach(switches, lambda name: [c for c in consumers[name] if nodes[c].op not in ("Merge", "Exit")])

    def is_group(name: str) -> bool:
        return name in nodes and nodes[name].op in ("NoOp", "IdentityN") and name not in enclosed

    def effects(node: Message) -> list[str]:
        direct = map(node_name, control_inputs(node))
        found = reach(direct, lambda name: map(node_name, control_inputs(nodes[name])) if is_group(name) else ())
        return [
            f"^{name}"
            for name in sorted(found)
            if not is_group(name)
            and name not in training
            and (name in enclosed or name not in nodes or nodes[name].op not in _WITHOUT_EFFECT)
        ]

    edges = {name: effects(node) for name, node in nodes.items() if control_inputs(node)}
    for name, kept in edges.items():
        node = nodes[name]
        # A constant belongs to a branch or a loop only by its control edges.
        anchored = not data_inputs(node) and name in enclosed and not any(node_name(edge) in enclosed for edge in kept)
        if not anchored:
            node.input[:] = data_inputs(node) + kept
