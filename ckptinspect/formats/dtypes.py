"""TensorFlow's DataType numbers (tensorflow/core/framework/types.proto), names and widths."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from ckptinspect.errors import CkptError, DamagedError
from ckptinspect.model import limits

if TYPE_CHECKING:
    import numpy as np


class DType(NamedTuple):
    """Mirrors the parts of `tf.DType` that code written for `CheckpointReader` uses."""

    as_datatype_enum: int
    name: str
    size: int  # bytes per element; 0 where that varies

    @property
    def as_numpy_dtype(self) -> Any:
        return numpy_dtype(self.name).type

    @property
    def enum_name(self) -> str:
        special = {"float16": "half", "float32": "float", "float64": "double"}
        return "DT_" + special.get(self.name, self.name).upper()


_TABLE = """
    1 float32 4, 2 float64 8, 3 int32 4, 4 uint8 1, 5 int16 2, 6 int8 1, 7 string 0, 8 complex64 8, 9 int64 8,
    10 bool 1, 11 qint8 1, 12 quint8 1, 13 qint32 4, 14 bfloat16 2, 15 qint16 2, 16 quint16 2, 17 uint16 2,
    18 complex128 16, 19 float16 2, 20 resource 0, 21 variant 0, 22 uint32 4, 23 uint64 8, 24 float8_e5m2 1,
    25 float8_e4m3fn 1, 26 float8_e4m3fnuz 1, 27 float8_e4m3b11fnuz 1, 28 float8_e5m2fnuz 1, 29 int4 1,
    30 uint4 1, 31 int2 1, 32 uint2 1, 33 float4_e2m1fn 1
"""
BY_NAME = {name: DType(int(n), name, int(size)) for n, name, size in map(str.split, _TABLE.split(","))}
BY_NUMBER = {dtype.as_datatype_enum: dtype for dtype in BY_NAME.values()}
REF_OFFSET = 100
FLOATS = frozenset(name for name in BY_NAME if "float" in name)
DIFFERENTIABLE = FLOATS | {"complex64", "complex128"}


def name_of(number: int) -> str:
    dtype = BY_NUMBER.get(number) or BY_NUMBER.get(number - REF_OFFSET)
    return dtype.name if dtype else f"unknown({number})"


def width(name: str) -> int:
    """Bytes per element; 0 for strings, variants and unfamiliar types."""
    dtype = BY_NAME.get(name)
    return dtype.size if dtype else 0


def byte_size(dtype: str, shape: tuple[int, ...], stored: int | None = None) -> int | None:
    """Elements times width, or `stored` where elements have no fixed width."""
    if len(shape) > limits.RANK or min(shape, default=0) < 0 or prod(filter(None, shape)) > limits.ELEMENTS:
        raise DamagedError(f"a tensor has the impossible shape {list(shape[:8])}")
    return prod(shape) * width(dtype) if width(dtype) else stored


def numpy_dtype(name: str) -> np.dtype[Any]:
    """Quantized types come as plain integers, as from TensorFlow's reader."""
    import numpy as np

    if name == "string":
        return np.dtype(object)
    if not width(name):
        raise CkptError(f"Values of type {name} have no NumPy form.")
    plain = name.removeprefix("q")
    if plain in np.sctypeDict:
        return np.dtype(plain)
    import ml_dtypes

    found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, plain))
    return found


def swap_bytes(data: bytes, dtype: str) -> bytes:
    import numpy as np

    unit = width(dtype) // (2 if dtype.startswith("complex") else 1)
    return np.frombuffer(data, f"u{unit}").byteswap().tobytes()
