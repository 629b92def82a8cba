"""Making the consumers of TensorFlow 1's reference variables take plain values."""

import numpy as np

from ckptinspect.deploy.draft import Draft
from ckptinspect.deploy.node_edits import set_constant, set_op
from ckptinspect.errors import CkptError
from ckptinspect.graphs.nodes import attr, data_inputs, node_name
from ckptinspect.graphs.updates import is_update
from ckptinspect.model import dtypes
from ckptinspect.protos.tensorflow_pb2 import NodeDef

_REF_RELAY_OPS = frozenset({"RefIdentity", "RefEnter", "RefExit", "RefNextIteration", "RefMerge", "RefSwitch"})
_ARITHMETIC_OF_UPDATE = {"AssignAdd": "Add", "AssignSub": "Sub"}


def convert_reference_consumers(draft: Draft, variables: set[str]) -> None:
    """`variables` now give plain values, which an op that wants a reference refuses."""
    by_first_input = _nodes_by_first_input(draft)
    former_references = sorted(variables)
    while former_references:
        name = former_references.pop()
        for node in by_first_input.pop(name, ()):
            if _convert(draft, node, name):
                former_references.append(node.name)


def _nodes_by_first_input(draft: Draft) -> dict[str, list[NodeDef]]:
    """An op that takes a reference takes it as its first input."""
    nodes: dict[str, list[NodeDef]] = {}
    for node in draft.nodes.values():
        for reference in data_inputs(node)[:1]:
            nodes.setdefault(node_name(reference), []).append(node)
    return nodes


def _convert(draft: Draft, node: NodeDef, variable: str) -> bool:
    """Return whether the node had to change. An update still computes its result, since that may be used."""
    if node.op in _REF_RELAY_OPS:
        node.op = node.op.removeprefix("Ref")
    elif node.op == "Assign":
        _target, *inputs = node.input
        set_op(node, "Identity", inputs, T=attr(node, "T"))
    elif node.op in _ARITHMETIC_OF_UPDATE:
        set_op(node, _ARITHMETIC_OF_UPDATE[node.op], node.input, T=attr(node, "T"))
    elif node.op == "IsVariableInitialized":
        set_constant(node, np.array(True), dtypes.named("bool"), [f"^{variable}"])
    elif is_update(node.op):
        raise needs_variable_error(draft, node)
    else:
        return False
    return True


def needs_variable_error(draft: Draft, node: NodeDef) -> CkptError:
    return CkptError(
        f"{node.name} ({node.op}) needs a real variable, so it cannot be frozen",
        where=draft.path,
        hint="Choose outputs that do not depend on it, or serve the model as a SavedModel.",
    )
