"""Turning a node into another op. The node keeps its name, and so its consumers."""

from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import NDArray

from ckptinspect.model.dtypes import DType
from ckptinspect.protos.messages import shape_message
from ckptinspect.protos.tensorflow_pb2 import AttrValue, DataType, NodeDef
from ckptinspect.protos.tensors import tensor_message

Array = NDArray[Any]


def set_op(node: NodeDef, op: str, inputs: Iterable[str] = (), /, **attributes: AttrValue) -> None:
    """Replace a node's op, inputs and attributes. The new ones may be taken from the node itself."""
    node.CopyFrom(NodeDef(name=node.name, op=op, input=list(inputs), attr=attributes))


def set_identity(node: NodeDef, inputs: Iterable[str], dtype: DataType.ValueType) -> None:
    set_op(node, "Identity", inputs, T=AttrValue(type=dtype))


def set_constant(node: NodeDef, value: Array, dtype: DType, inputs: Iterable[str] = ()) -> None:
    tensor = tensor_message(value, dtype)
    set_op(node, "Const", inputs, dtype=AttrValue(type=tensor.dtype))
    # Set in place, since passing it to `set_op` would make further copies of a large tensor.
    node.attr["value"].tensor.CopyFrom(tensor)


def set_placeholder(
    node: NodeDef, dtype: DataType.ValueType, shape: Sequence[int | None] | None, default: Sequence[str] = ()
) -> None:
    """`default` has the inputs of a placeholder that need not be fed."""
    op = "PlaceholderWithDefault" if default else "Placeholder"
    set_op(node, op, default, dtype=AttrValue(type=dtype), shape=AttrValue(shape=shape_message(shape)))


def is_control_input(reference: str) -> bool:
    return reference.startswith("^")


def control_inputs(node: NodeDef) -> list[str]:
    return [reference for reference in node.input if is_control_input(reference)]
