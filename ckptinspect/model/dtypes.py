"""The types of tensor elements, whichever framework stored them. Names are spelt as `tf.DType.name` spells them."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from functools import cache, partial
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from ckptinspect.errors import CkptError, DamagedError
from ckptinspect.model import limits

if TYPE_CHECKING:
    import numpy as np

    Array = np.ndarray[Any, Any]

Shape = tuple[int, ...]


class Kind(Enum):
    """What a type's elements are."""

    FLOAT = auto()
    COMPLEX = auto()
    INTEGER = auto()
    BOOL = auto()
    STRING = auto()
    # Real numbers, stored in blocks that share a scale.
    QUANTIZED = auto()
    # A framework's own objects, such as TensorFlow's variants.
    OPAQUE = auto()
    # A type that the file names and that we do not know.
    UNKNOWN = auto()


_REAL_OR_COMPLEX = (Kind.FLOAT, Kind.COMPLEX, Kind.QUANTIZED)


class DType(NamedTuple):
    """A type stores `block_elements` elements in each `block_bytes` bytes.

    A plain type has one element to a block. A packed int4 has two in one byte, and GGUF's Q4_0 has 32 in 18 bytes.
    `block_bytes` is 0 where the size varies or is not known.
    """

    name: str
    kind: Kind
    block_bytes: int = 0
    block_elements: int = 1
    # For a packed or block type: turns whole blocks into a flat array. Without it, the values cannot be read.
    decode: Callable[[bytes], Array] | None = None

    def __str__(self) -> str:
        return self.name

    @property
    def width(self) -> int:
        """Bytes per element of a plain type, which NumPy can hold as it is stored. 0 for any other type."""
        return self.block_bytes if self.block_elements == 1 else 0

    @property
    def has_numbers(self) -> bool:
        """Whether we can read its values as numbers."""
        return self.width > 0 or self.decode is not None

    @property
    def is_real_or_complex(self) -> bool:
        """Only such values can train, or be NaN."""
        return self.kind in _REAL_OR_COMPLEX

    def bytes_for(self, elements: int) -> int:
        """What so many elements take, in whole blocks."""
        return -(-elements // self.block_elements) * self.block_bytes

    def size_of(self, shape: Shape) -> int | None:
        """The bytes of a tensor of this shape, or None if the type has no fixed size. The shape is checked."""
        elements = count_elements(shape)
        return self.bytes_for(elements) if self.block_bytes else None

    @property
    def numpy(self) -> np.dtype[Any]:
        """NumPy's type for a plain type or strings. TensorFlow's `qint8` and its like are plain integers."""
        if not self.width and self.kind is not Kind.STRING:
            raise CkptError(f"Values of type {self.name} cannot be represented in NumPy.")
        return _numpy_dtype("object" if self.kind is Kind.STRING else self.name.removeprefix("q"))

    def to_array(self, data: bytes | bytearray) -> Array:
        """The elements in some whole blocks, as a flat array."""
        import numpy as np

        return self.decode(bytes(data)) if self.decode else np.frombuffer(data, self.numpy)

    def swap_bytes(self, data: bytes) -> bytes:
        """Between big-endian and little-endian."""
        import numpy as np

        number_bytes = self.width // 2 if self.kind is Kind.COMPLEX else self.width
        return np.frombuffer(data, f"u{number_bytes}").byteswap().tobytes()


@cache
def _numpy_dtype(name: str) -> np.dtype[Any]:
    import numpy as np

    if name in np.sctypeDict:
        return np.dtype(name)
    import ml_dtypes

    found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return found


def count_elements(shape: Shape) -> int:
    """The elements in a shape that comes from a file, and so may be impossible."""
    has_negative = min(shape, default=0) < 0
    # An empty tensor's other dimensions must be possible too, or NumPy refuses it.
    if len(shape) > limits.RANK or has_negative or prod(filter(None, shape)) > limits.ELEMENTS:
        raise DamagedError(f"a tensor has the invalid shape {list(shape[:8])}")
    return prod(shape)


STRING = DType("string", Kind.STRING)
FLOAT32 = DType("float32", Kind.FLOAT, 4)
VARIANT = DType("variant", Kind.OPAQUE)

_KNOWN = (
    FLOAT32,
    DType("float64", Kind.FLOAT, 8),
    DType("float16", Kind.FLOAT, 2),
    DType("bfloat16", Kind.FLOAT, 2),
    DType("float8_e5m2", Kind.FLOAT, 1),
    DType("float8_e4m3fn", Kind.FLOAT, 1),
    DType("float8_e4m3fnuz", Kind.FLOAT, 1),
    DType("float8_e4m3b11fnuz", Kind.FLOAT, 1),
    DType("float8_e5m2fnuz", Kind.FLOAT, 1),
    DType("float8_e8m0fnu", Kind.FLOAT, 1),
    DType("complex64", Kind.COMPLEX, 8),
    DType("complex128", Kind.COMPLEX, 16),
    DType("int8", Kind.INTEGER, 1),
    DType("int16", Kind.INTEGER, 2),
    DType("int32", Kind.INTEGER, 4),
    DType("int64", Kind.INTEGER, 8),
    DType("uint8", Kind.INTEGER, 1),
    DType("uint16", Kind.INTEGER, 2),
    DType("uint32", Kind.INTEGER, 4),
    DType("uint64", Kind.INTEGER, 8),
    DType("qint8", Kind.INTEGER, 1),
    DType("qint16", Kind.INTEGER, 2),
    DType("qint32", Kind.INTEGER, 4),
    DType("quint8", Kind.INTEGER, 1),
    DType("quint16", Kind.INTEGER, 2),
    # TensorFlow and NumPy give each element of these a whole byte. A format that packs them has its own DType.
    DType("float4_e2m1fn", Kind.FLOAT, 1),
    DType("int4", Kind.INTEGER, 1),
    DType("uint4", Kind.INTEGER, 1),
    DType("int2", Kind.INTEGER, 1),
    DType("uint2", Kind.INTEGER, 1),
    DType("bool", Kind.BOOL, 1),
    STRING,
    VARIANT,
    DType("resource", Kind.OPAQUE),
)
BY_NAME = {dtype.name: dtype for dtype in _KNOWN}


def named(name: str) -> DType:
    """The type of this name. One that we do not know keeps the name, and has no readable values."""
    return BY_NAME.get(name) or DType(name, Kind.UNKNOWN)


@cache
def packed(name: str, bits: int) -> DType:
    """A type such as int4 or uint2 with several elements in each byte, the first in the lowest bits."""
    return DType(name, BY_NAME[name].kind, 1, 8 // bits, partial(_unpack, name, bits))


def _unpack(name: str, bits: int, data: bytes) -> Array:
    import numpy as np

    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    fields = (np.frombuffer(data, np.uint8)[:, None] >> shifts) & ((1 << bits) - 1)
    return fields.ravel().view(_numpy_dtype(name))


def unknown(spelling: object) -> DType:
    """For a type that a file calls `spelling`, and that we do not know."""
    return DType(f"unknown({spelling})", Kind.UNKNOWN)
