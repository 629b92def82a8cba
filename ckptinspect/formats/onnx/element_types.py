"""ONNX's element types, and the typed field that each uses where there is no `raw_data`."""

from typing import NamedTuple

from ckptinspect.formats.onnx.schema import TensorField
from ckptinspect.model import dtypes
from ckptinspect.model.dtypes import DType


class ElementType(NamedTuple):
    """Most types that are not 32 or 64 bits wide are kept in `int32_data`, as their bits."""

    dtype: DType
    typed_field: TensorField = TensorField.INT32_DATA


def _packed(name: str, bits: int) -> ElementType:
    return ElementType(dtypes.packed(name, bits))


def _plain(name: str, typed_field: TensorField = TensorField.INT32_DATA) -> ElementType:
    return ElementType(dtypes.named(name), typed_field)


# By the number in TensorProto.DataType.
_TYPES = {
    1: _plain("float32", TensorField.FLOAT_DATA),
    2: _plain("uint8"),
    3: _plain("int8"),
    4: _plain("uint16"),
    5: _plain("int16"),
    6: _plain("int32"),
    7: _plain("int64", TensorField.INT64_DATA),
    8: _plain("string", TensorField.STRING_DATA),
    9: _plain("bool"),
    10: _plain("float16"),
    11: _plain("float64", TensorField.DOUBLE_DATA),
    12: _plain("uint32", TensorField.UINT64_DATA),
    13: _plain("uint64", TensorField.UINT64_DATA),
    14: _plain("complex64", TensorField.FLOAT_DATA),
    15: _plain("complex128", TensorField.DOUBLE_DATA),
    16: _plain("bfloat16"),
    17: _plain("float8_e4m3fn"),
    18: _plain("float8_e4m3fnuz"),
    19: _plain("float8_e5m2"),
    20: _plain("float8_e5m2fnuz"),
    21: _packed("uint4", 4),
    22: _packed("int4", 4),
    23: _packed("float4_e2m1fn", 4),
    24: _plain("float8_e8m0fnu"),
    25: _packed("uint2", 2),
    26: _packed("int2", 2),
    # These two are listed, and not decoded.
    27: _plain("float6_e2m3fn"),
    28: _plain("float6_e3m2fn"),
}


def element_type(number: int) -> ElementType:
    return _TYPES.get(number) or ElementType(dtypes.unknown(number))
