"""PyTorch's types of elements, and the storages that a pickle refers to."""

from typing import NamedTuple

from ckptinspect.errors import DamagedError
from ckptinspect.formats.torch.objects import Global, Node, Persistent
from ckptinspect.model import dtypes, limits
from ckptinspect.model.dtypes import DType

_DTYPE_OF_STORAGE = {
    "DoubleStorage": "float64",
    "FloatStorage": "float32",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "LongStorage": "int64",
    "IntStorage": "int32",
    "ShortStorage": "int16",
    "CharStorage": "int8",
    "ByteStorage": "uint8",
    "BoolStorage": "bool",
    "ComplexDoubleStorage": "complex128",
    "ComplexFloatStorage": "complex64",
    "QInt8Storage": "qint8",
    "QInt32Storage": "qint32",
    "QUInt8Storage": "quint8",
    "QUInt4x2Storage": "quint4x2",
    "QUInt2x4Storage": "quint2x4",
    # Newer types have no class of their own. The tensor names them, and the storage counts bytes.
    "UntypedStorage": "uint8",
}
# Of the types that we cannot decode. The others take one byte.
_WIDTHS = {"complex32": 4, "bcomplex32": 4, "bits16": 2}


class Storage(NamedTuple):
    """A run of elements outside the pickle. `key` names it within its file."""

    key: str
    dtype: DType
    elements: int
    device: str
    # Before PyTorch 0.4, a reference could start at a later element.
    first: int = 0

    @property
    def size(self) -> int:
        return self.elements * width_of(self.dtype)


def width_of(dtype: DType) -> int:
    return dtype.width or _WIDTHS.get(dtype.name, 1)


def dtype_of(node: Node) -> DType:
    """The type that a global such as `torch.float32` names."""
    if not isinstance(node, Global):
        raise DamagedError("a tensor in its pickle has no dtype")
    dtype = dtypes.named(node.name)
    return dtype if dtype.width else DType(node.name, dtypes.Kind.UNKNOWN)


def is_count(node: Node) -> bool:
    return type(node) is int and 0 <= node <= limits.ELEMENTS


def storage_of(node: Node) -> Storage | None:
    """None if the node is not a reference to a storage."""
    match node.id if isinstance(node, Persistent) else None:
        case ("storage", Global() as named, str() as key, str() as device, count, *rest) if is_count(count):
            kind = named.name
            dtype = dtypes.named(_DTYPE_OF_STORAGE[kind]) if kind in _DTYPE_OF_STORAGE else dtypes.unknown(kind)
            match rest:
                case [] | [None]:
                    return Storage(key, dtype, count, device)
                case [(_, first, _)] if is_count(first):
                    return Storage(key, dtype, count, device, first)
    return None
