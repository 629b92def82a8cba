"""Removing the branches that a constant condition never takes."""

from ckptinspect.deploy.draft import Draft
from ckptinspect.deploy.node_edits import control_inputs, is_control_input, set_op
from ckptinspect.graphs.nodes import SWITCH_OPS, attr, data_inputs, node_name, origin_node, output_index
from ckptinspect.protos.dtype_numbers import dtype_of
from ckptinspect.protos.tensorflow_pb2 import DataType, NodeDef
from ckptinspect.protos.tensors import stored_values

_TRUTH_KEEPING_OPS = frozenset({"Identity", "Squeeze", "Cast", "StopGradient"})
_MERGE_OPS = frozenset({"Merge", "RefMerge"})
_IF_OPS = frozenset({"If", "StatelessIf"})
_MAX_NEGATIONS = 8
# Which input is the condition.
_SWITCH_CONDITION_INPUT = 1
_IF_CONDITION_INPUT = 0
# A Switch passes its data to one of these outputs.
_SWITCH_FALSE_OUTPUT = 0
_SWITCH_TRUE_OUTPUT = 1
# This output of a Merge tells which of its inputs arrived.
_MERGE_INDEX_OUTPUT = 1


def fold_conditions(draft: Draft) -> bool:
    """Replace each constant condition by the branch that it takes, and return whether there was any."""
    folded = False
    taken_outputs: dict[str, int] = {}
    for node in draft.nodes.values():
        if node.op in SWITCH_OPS:
            condition = _constant_condition(draft, node, _SWITCH_CONDITION_INPUT)
            if condition is not None:
                taken_outputs[node.name] = _SWITCH_TRUE_OUTPUT if condition else _SWITCH_FALSE_OUTPUT
        elif node.op in _IF_OPS:
            condition = _constant_condition(draft, node, _IF_CONDITION_INPUT)
            if condition is not None:
                _call_branch(node, "then_branch" if condition else "else_branch")
                folded = True
    if taken_outputs and not _uses_a_merge_index(draft):
        _SwitchFolder(draft, taken_outputs).fold()
        folded = True
    return folded


def _constant_condition(draft: Draft, node: NodeDef, position: int) -> bool | None:
    """The value of one of a node's inputs, if that is a bool constant or the negation of one."""
    inputs = data_inputs(node)
    if position >= len(inputs):
        return None
    reference = inputs[position]
    negated = False
    for _ in range(_MAX_NEGATIONS):
        source = origin_node(reference, draft.nodes, _TRUTH_KEEPING_OPS)
        if source is None:
            return None
        if source.op != "LogicalNot":
            value = _bool_constant(source)
            if value is None:
                return None
            return not value if negated else value
        reference = source.input[0]
        negated = not negated
    return None


def _bool_constant(node: NodeDef) -> bool | None:
    """The value of a single bool constant. None for any other node."""
    if node.op != "Const" or attr(node, "dtype").type != DataType.DT_BOOL:
        return None
    values = stored_values(attr(node, "value").tensor, dtype_of(DataType.DT_BOOL))
    return any(values) if len(values) <= 1 else None


def _call_branch(node: NodeDef, branch: str) -> None:
    """Turn an If into a plain call of one of its two functions."""
    _condition, *inputs = node.input
    set_op(
        node, "StatefulPartitionedCall", inputs, f=attr(node, branch), Tin=attr(node, "Tin"), Tout=attr(node, "Tout")
    )


def _uses_a_merge_index(draft: Draft) -> bool:
    """Removing an input of a Merge would change that index."""
    for node in draft.nodes.values():
        for reference in node.input:
            if output_index(reference) == _MERGE_INDEX_OUTPUT and draft.op_of(reference) in _MERGE_OPS:
                return True
    return False


class _SwitchFolder:
    """Removes the nodes that cannot run once it is known which output each of some Switches takes."""

    def __init__(self, draft: Draft, taken_outputs: dict[str, int]) -> None:
        self.draft = draft
        self.taken_outputs = taken_outputs
        self.dead: set[str] = set()

    def fold(self) -> None:
        draft = self.draft
        self._find_dead_nodes()
        for node in draft.nodes.values():
            if node.name in self.taken_outputs and node.name not in self.dead:
                inputs = [node.input[0], *control_inputs(node)]
                set_op(node, node.op.replace("Switch", "Identity"), inputs, T=attr(node, "T"))
            elif node.op in _MERGE_OPS:
                self._drop_dead_inputs(node)
        draft.keep_only(draft.nodes.keys() - self.dead)
        # Each of the Switches is now an Identity, which has only one output.
        draft.redirect({f"{name}:{index}": name for name, index in self.taken_outputs.items() if index})

    def _find_dead_nodes(self) -> None:
        consumers = self.draft.consumers()
        pending = [consumer for name in self.taken_outputs for consumer in consumers[name]]
        while pending:
            name = pending.pop()
            if name not in self.dead and self._cannot_run(self.draft.nodes[name]):
                self.dead.add(name)
                pending.extend(consumers[name])

    def _cannot_run(self, node: NodeDef) -> bool:
        if node.op not in _MERGE_OPS:
            return any(map(self._is_dead, node.input))
        # A Merge runs on any live input, but a loop's back edge is live only if the loop is entered.
        entries = [reference for reference in data_inputs(node) if "NextIteration" not in self.draft.op_of(reference)]
        return all(map(self._is_dead, entries))

    def _is_dead(self, reference: str) -> bool:
        name = node_name(reference)
        if name in self.dead:
            return True
        if name not in self.taken_outputs or is_control_input(reference):
            return False
        return output_index(reference) != self.taken_outputs[name]

    def _drop_dead_inputs(self, merge: NodeDef) -> None:
        live = [reference for reference in data_inputs(merge) if not self._is_dead(reference)]
        if len(live) == 1:
            set_op(merge, merge.op.replace("Merge", "Identity"), live, T=attr(merge, "T"))
        elif live:
            live_controls = [reference for reference in control_inputs(merge) if not self._is_dead(reference)]
            merge.input[:] = live + live_controls
            merge.attr["N"].i = len(live)
