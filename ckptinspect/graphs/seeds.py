"""The state of Keras's seed generators, which can advance in inference without changing any output."""

import re
from collections.abc import Mapping

from ckptinspect.graphs.nodes import attr, data_inputs, node_name, origin_node
from ckptinspect.protos.dtype_numbers import dtype_of
from ckptinspect.protos.tensorflow_pb2 import NodeDef

_SEEDED_OP = re.compile(r"Stateless\w*(?:Random|Normal|Multinomial|Shuffle|Sample)\w*")


def takes_a_seed(op: str) -> bool:
    return bool(_SEEDED_OP.fullmatch(op))


def advances_a_seed(node: NodeDef, body: Mapping[str, NodeDef]) -> bool:
    """A seed is a pair of integers, which advances by `state = state + [0, 1]`."""
    inputs = data_inputs(node)
    if node.op != "AssignVariableOp" or len(inputs) != 2:
        return False
    total = origin_node(inputs[1], body, {"Identity", "Cast"})
    if total is None or total.op not in ("Add", "AddV2") or len(data_inputs(total)) != 2:
        return False
    state, increment = (origin_node(reference, body, {"Identity", "Cast"}) for reference in data_inputs(total))
    if state is None or increment is None or increment.op != "Const":
        return False
    return _is_zero_and_one(increment) and _reads(state, inputs[0], body)


def _is_zero_and_one(constant: NodeDef) -> bool:
    tensor = attr(constant, "value").tensor
    if "int" not in dtype_of(tensor.dtype).name or [dim.size for dim in tensor.tensor_shape.dim] != [2]:
        return False
    width = len(tensor.tensor_content) // 2
    return width > 0 and tensor.tensor_content == bytes(width) + (1).to_bytes(width, "little")


def _reads(node: NodeDef, variable: str, body: Mapping[str, NodeDef]) -> bool:
    """Keras copies the state by multiplying it by one."""
    read = body.get(node_name(node.input[0])) if node.op == "Mul" and node.input else node
    return read is not None and read.op == "ReadVariableOp" and data_inputs(read) == [variable]
