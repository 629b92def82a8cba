"""The values of a TensorProto, as graphs and V1 checkpoints hold them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from ckptinspect.errors import DamagedError
from ckptinspect.model.dtypes import DType, Kind
from ckptinspect.protos.dtype_numbers import number_of
from ckptinspect.protos.messages import shape_message
from ckptinspect.protos.tensorflow_pb2 import TensorProto

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array


class _ValueField(NamedTuple):
    """The repeated field that holds a type's values, and the NumPy type whose bytes are each value's."""

    name: str
    storage: str


# Integers that are not listed lie in `int_val`.
_VALUE_FIELDS = {
    "float32": _ValueField("float_val", "<f4"),
    "float64": _ValueField("double_val", "<f8"),
    "complex64": _ValueField("scomplex_val", "<f4"),
    "complex128": _ValueField("dcomplex_val", "<f8"),
    "float16": _ValueField("half_val", "<u2"),
    "bfloat16": _ValueField("half_val", "<u2"),
    "int64": _ValueField("int64_val", "<i8"),
    "uint32": _ValueField("uint32_val", "<u4"),
    "uint64": _ValueField("uint64_val", "<u8"),
    "bool": _ValueField("bool_val", "?"),
}


def stored_values(tensor: TensorProto, dtype: DType) -> bytes:
    """The elements that are spelt out, which in a graph can be fewer than the shape holds."""
    import numpy as np

    content = tensor.tensor_content or tensor.float8_val
    if content:
        return content
    field = _VALUE_FIELDS.get(dtype.name, _ValueField("int_val", f"<i{dtype.width}"))
    values = getattr(tensor, field.name)
    if field.name in ("int_val", "half_val"):
        # These fields are wider than the type, and NumPy narrows arrays but not lists.
        return np.array(values, np.int64).astype(field.storage).tobytes()
    return np.array(values, field.storage).tobytes()


def constant_chunks(tensor: TensorProto, dtype: DType, start: int, stop: int, chunk_bytes: int) -> Iterator[bytes]:
    """A range of a constant's elements. The last one given repeats to fill the shape; none means zeros."""
    data = stored_values(tensor, dtype)
    width = dtype.width
    if len(data) % width:
        raise DamagedError("a constant's bytes are not a whole number of elements")
    filler = data[-width:] or bytes(width)
    for offset in range(start * width, stop * width, chunk_bytes):
        size = min(chunk_bytes, stop * width - offset)
        given = data[offset : offset + size]
        yield given + filler * ((size - len(given)) // width)


def tensor_message(value: Array, dtype: DType) -> TensorProto:
    tensor = TensorProto(dtype=number_of(dtype), tensor_shape=shape_message(value.shape))
    if dtype.kind is Kind.STRING:
        tensor.string_val.extend(value.flat)
    else:
        tensor.tensor_content = value.tobytes()
    return tensor
