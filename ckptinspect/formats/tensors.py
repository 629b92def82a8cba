"""The values of a TensorProto, as graphs and V1 checkpoints hold them."""

from collections.abc import Iterator
from typing import Any

from ckptinspect.errors import DamagedError
from ckptinspect.formats import dtypes, protos

# The field that holds each type, and the NumPy type whose bytes are the value's.
_FIELDS = {
    "float32": ("float_val", "<f4"),
    "float64": ("double_val", "<f8"),
    "complex64": ("scomplex_val", "<f4"),
    "complex128": ("dcomplex_val", "<f8"),
    "float16": ("half_val", "<u2"),
    "bfloat16": ("half_val", "<u2"),
    "int64": ("int64_val", "<i8"),
    "uint32": ("uint32_val", "<u4"),
    "uint64": ("uint64_val", "<u8"),
    "bool": ("bool_val", "?"),
}


def stored_values(tensor: protos.Message, dtype: str) -> bytes:
    """The elements that are spelt out, which in a graph can be fewer than the shape holds."""
    import numpy as np

    if content := tensor.tensor_content or tensor.float8_val:
        return bytes(content)
    field, storage = _FIELDS.get(dtype, ("int_val", f"<i{dtypes.width(dtype)}"))
    if field in ("int_val", "half_val"):
        return np.array(getattr(tensor, field), np.int64).astype(storage).tobytes()
    return np.array(getattr(tensor, field), storage).tobytes()


def constant_chunks(tensor: protos.Message, dtype: str, start: int, stop: int, chunk: int) -> Iterator[bytes]:
    """A range of a constant's elements. The last one given repeats to fill the shape; none means zeros."""
    data, width = stored_values(tensor, dtype), dtypes.width(dtype)
    if len(data) % width:
        raise DamagedError("a constant's bytes are no whole number of elements")
    filler = data[-width:] or bytes(width)
    for offset in range(start * width, stop * width, chunk):
        size = min(chunk, stop * width - offset)
        given = data[offset : offset + size]
        yield given + filler * ((size - len(given)) // width)


def tensor_message(value: Any, dtype: str) -> protos.Message:
    """A TensorProto for a NumPy array."""
    number, shape = dtypes.BY_NAME[dtype].as_datatype_enum, protos.shape_message(value.shape)
    tensor = protos.new("TensorProto", dtype=number, tensor_shape=shape)
    if dtype == "string":
        tensor.string_val.extend(value.flat)
    else:
        tensor.tensor_content = value.tobytes()
    return tensor
