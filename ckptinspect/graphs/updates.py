"""The ops by which a training graph changes its variables."""

import re
from collections import defaultdict
from typing import NamedTuple

from ckptinspect.graphs.nodes import VARIABLE_OPS, Graph, node_name, origin_node, reach
from ckptinspect.graphs.saver import RESTORE_OPS

# An optimizer's step. The group is the optimizer's name, such as `Adam`.
APPLY_OP = re.compile(r"(?:Resource)?(?:Sparse)?Apply(\w+?)(?:V2)?")
_ASSIGN_OP = re.compile(
    r"Assign(?:Add|Sub)?(?:VariableOp)?|AssignVariableXlaConcatND|SdcaShrinkL1|NegTrain"
    r"|(?:Resource)?(?:Scatter(?:Nd)?(?:Update|Add|Sub|Mul|Div|Max|Min)|StridedSliceAssign|CountUpTo)"
)
_GRADIENT_SCOPE = re.compile(r"(?:^|/)(?:gradients(?:_[0-9]+)?|gradient_tape)/")
_GRADIENT_OP_ENDINGS = ("Grad", "BackpropFilter")


class Update(NamedTuple):
    """A node that writes to `variable`. `operands` are the nodes behind its other inputs."""

    node: str
    op: str
    variable: str
    operands: list[str]


def is_update(op: str) -> bool:
    """Whether an op writes to a variable."""
    return bool(APPLY_OP.fullmatch(op) or _ASSIGN_OP.fullmatch(op))


def updates(graph: Graph) -> list[Update]:
    """Every write to a variable, apart from initializing and restoring it."""
    writing_ops = {op for op in set(graph.ops.values()) if is_update(op)}
    initializers = {node_name(record.initializer_name) for record in graph.variable_records("variables")}
    found = []
    for name in graph.named(writing_ops):
        if len(graph.producers[name]) < 2:
            continue
        target, *operands = graph.producers[name]
        variable = graph.variable_behind(target)
        if variable is None:
            continue
        if name in initializers or name == f"{variable}/Assign":
            continue
        value = origin_node(operands[0], graph.nodes)
        if value is not None and value.op in RESTORE_OPS:
            continue
        found.append(Update(name, graph.ops[name], variable, operands))
    return found


def ignored_by_training(graph: Graph) -> list[Update]:
    """The updates that no op runs together with an optimizer's step. Empty if the graph has no optimizer."""
    found = updates(graph)
    steps = [update.node for update in found if APPLY_OP.fullmatch(update.op)]
    if not steps:
        return []
    dependents = defaultdict(list)
    for name, node in graph.nodes.items():
        for reference in node.input:
            dependents[node_name(reference)].append(name)
    run_in_training = graph.ancestors(reach(steps, lambda name: dependents[name]))
    return [update for update in found if update.node not in run_in_training]


def gradient_nodes(graph: Graph) -> list[str]:
    """The nodes of the backward pass, as far as their scope or their op shows it."""
    found = []
    for name, op in graph.ops.items():
        # The substring test is much faster than the pattern, and rules out most nodes.
        in_gradient_scope = "gradient" in name and _GRADIENT_SCOPE.search(name)
        if (in_gradient_scope and op not in VARIABLE_OPS) or op.endswith(_GRADIENT_OP_ENDINGS):
            found.append(name)
    return found
