"""The ops by which a training graph changes its variables."""

import re
from typing import NamedTuple

from ckptinspect.graphs.graph import VARIABLE_OPS, Graph, node_name, origin
from ckptinspect.graphs.saver import RESTORE_OPS

APPLY_OP = re.compile(r"(?:Resource)?(?:Sparse)?Apply(\w+?)(?:V2)?")
ASSIGN_OP = re.compile(r"Assign(?:Add|Sub)?(?:VariableOp)?|(?:Resource)?Scatter(?:Nd)?(?:Update|Add|Sub|Mul|Div)")
_GRADIENT_SCOPE = re.compile(r"(?:^|/)(?:gradients(?:_[0-9]+)?|gradient_tape)/")


class Update(NamedTuple):
    node: str
    op: str
    variable: str
    operands: list[str]


def updates(graph: Graph) -> list[Update]:
    """Every write to a variable, apart from initializing and restoring it."""
    writing_ops = {op for op in set(graph.ops.values()) if is_update(op)}
    initializers = {node_name(record.initializer_name) for record in graph.variable_records("variables")}
    found = []
    for name in graph.named(writing_ops):
        target, *operands = graph.producers[name] or [""]
        variable = graph.variable_behind(target)
        if variable is None or not operands or name in initializers or name == f"{variable}/Assign":
            continue
        if graph.ops.get(node_name(origin(operands[0], graph.nodes))) not in RESTORE_OPS:
            found.append(Update(name, graph.ops[name], variable, operands))
    return found


def is_update(op: str) -> bool:
    return bool(APPLY_OP.fullmatch(op) or ASSIGN_OP.fullmatch(op))


def gradient_nodes(graph: Graph) -> list[str]:
    return [
        name
        for name, op in graph.ops.items()
        if ("gradient" in name and op not in VARIABLE_OPS and _GRADIENT_SCOPE.search(name))
        or op.endswith(("Grad", "BackpropFilter"))
    ]
