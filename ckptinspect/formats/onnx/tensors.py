"""The metadata of a TensorProto, and the location of its values."""

from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from ckptinspect.errors import DamagedError
from ckptinspect.formats.onnx.element_types import element_type
from ckptinspect.formats.onnx.schema import PairField, SparseField, TensorField
from ckptinspect.model import limits
from ckptinspect.model.dtypes import DType, Kind, Shape
from ckptinspect.protos.wire import Field, WireFile

_EXTERNAL = 1  # TensorProto.DataLocation
_VALUE_FIELDS = frozenset(
    {
        TensorField.FLOAT_DATA,
        TensorField.INT32_DATA,
        TensorField.STRING_DATA,
        TensorField.INT64_DATA,
        TensorField.DOUBLE_DATA,
        TensorField.UINT64_DATA,
    }
)


class External(NamedTuple):
    """Values in another file. `path` starts from the model's folder, and has not been checked."""

    path: str
    offset: int
    size: int | None


@dataclass
class Values:
    """The occurrences of one field. A typed field can occur once for each element, so they are only counted."""

    field: int
    offset: int = 0
    size: int = 0
    runs: int = 0


class Tensor(NamedTuple):
    """A stored tensor. A sparse one has its values and its indices as `parts`."""

    name: str
    dtype: DType
    shape: Shape
    message: Field
    values: Values | External
    parts: tuple["Tensor", ...] = ()


def read_tensor(wire: WireFile, message: Field) -> Tensor:
    name = ""
    dims: list[int] = []
    data_type = 0
    is_external = False
    external: dict[str, str] = {}
    found: dict[int, Values] = {}
    for field in wire.fields(message):
        if field.number in _VALUE_FIELDS:
            values = found.setdefault(field.number, Values(field.number, field.offset))
            values.size += field.size
            values.runs += 1
        elif field.number == TensorField.RAW_DATA:
            found[field.number] = Values(field.number, field.offset, field.size, runs=1)
        elif field.number == TensorField.DIMS:
            _add_dims(dims, wire, field)
        elif field.number == TensorField.DATA_TYPE:
            data_type = wire.integer(field)
        elif field.number == TensorField.NAME:
            name = wire.text(field)
        elif field.number == TensorField.EXTERNAL_DATA:
            key, value = read_pair(wire, field)
            external[key] = value
        elif field.number == TensorField.DATA_LOCATION:
            is_external = wire.integer(field) == _EXTERNAL
    dtype, typed_field = element_type(data_type)
    if is_external:
        return Tensor(name, dtype, tuple(dims), message, _external(name, external))
    has_raw_data = TensorField.RAW_DATA in found and dtype.kind is not Kind.STRING
    used_field = TensorField.RAW_DATA if has_raw_data else typed_field
    return Tensor(name, dtype, tuple(dims), message, found.get(used_field, Values(used_field)))


def read_sparse_tensor(wire: WireFile, message: Field) -> Tensor:
    """It has the shape of the dense tensor that it stands for."""
    dims: list[int] = []
    parts = {}
    for field in wire.fields(message):
        if field.number in (SparseField.VALUES, SparseField.INDICES):
            parts[field.number] = read_tensor(wire, field)
        elif field.number == SparseField.DIMS:
            _add_dims(dims, wire, field)
    if SparseField.VALUES not in parts:
        raise DamagedError("a sparse tensor has no values")
    values = parts[SparseField.VALUES]
    dtype = DType(f"sparse({values.dtype})", Kind.OPAQUE)
    return Tensor(values.name, dtype, tuple(dims), message, values.values, tuple(parts.values()))


def read_pair(wire: WireFile, message: Field) -> tuple[str, str]:
    texts = {field.number: wire.text(field) for field in wire.fields(message)}
    return texts.get(PairField.KEY, ""), texts.get(PairField.VALUE, "")


def _add_dims(dims: list[int], wire: WireFile, field: Field) -> None:
    dims.extend(islice(wire.integers(field), limits.RANK + 1))
    if len(dims) > limits.RANK:
        raise DamagedError(f"a tensor has more than {limits.RANK} dimensions")


def _external(name: str, pairs: dict[str, str]) -> External:
    path = "/".join(part for part in pairs.get("location", "").split("/") if part != ".")
    size = _byte_count(name, pairs["length"]) if "length" in pairs else None
    return External(path, _byte_count(name, pairs.get("offset", "0")), size)


def _byte_count(name: str, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 18):
        raise DamagedError(f"the external data of {name} has an invalid offset or length: '{text[:30]}'")
    return int(text)
