"""Between our dtypes and the numbers of TensorFlow's `DataType` (tensorflow/core/framework/types.proto)."""

from ckptinspect.model import dtypes
from ckptinspect.model.dtypes import DType
from ckptinspect.protos.tensorflow_pb2 import DataType

# The three types whose enum name is not their own name in capitals.
_ENUM_WORDS = {"float16": "HALF", "float32": "FLOAT", "float64": "DOUBLE"}


def enum_name(dtype: DType) -> str:
    """Such as `DT_FLOAT`."""
    return "DT_" + _ENUM_WORDS.get(dtype.name, dtype.name.upper())


def number_of(dtype: DType) -> DataType.ValueType:
    """`DT_INVALID` for a type that TensorFlow lacks."""
    return _NUMBERS.get(dtype.name, DataType.DT_INVALID)


def dtype_of(number: int) -> DType:
    """A reference type, such as `DT_FLOAT_REF`, counts as its plain type."""
    return _DTYPES.get(number) or dtypes.unknown(number)


_ENUM_NAMES = set(DataType.keys())
_IN_TENSORFLOW = [dtype for dtype in dtypes.BY_NAME.values() if enum_name(dtype) in _ENUM_NAMES]
_NUMBERS = {dtype.name: DataType.Value(enum_name(dtype)) for dtype in _IN_TENSORFLOW}
_DTYPES: dict[int, DType] = {
    DataType.Value(enum_name(dtype) + ending): dtype for dtype in _IN_TENSORFLOW for ending in ("", "_REF")
}
