"""Where a quantized tensor's scales and zero points lie, and how to read them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod
from typing import TYPE_CHECKING, NamedTuple

from ckptinspect.formats.tflite.flatbuffer import NO_BYTES, Span, Table
from ckptinspect.formats.tflite.schema import BLOCKWISE_DETAILS, BlockwiseField, QuantizationField
from ckptinspect.model import dtypes
from ckptinspect.model.dtypes import DType, Kind, Shape
from ckptinspect.model.quantization import Quantization
from ckptinspect.storage.location import Location

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array

_INT64 = dtypes.named("int64")


class Vector(NamedTuple):
    """Numbers in the file."""

    dtype: DType
    data: Span

    def holds(self, count: int) -> bool:
        return self.dtype.has_numbers and self.data.size == self.dtype.bytes_for(count)


_NO_VECTOR = Vector(_INT64, NO_BYTES)


class Scales(NamedTuple):
    """`length` is the number of scales that the tensor's shape calls for, and 0 for a scheme that we do not know."""

    length: int
    scales: Vector = _NO_VECTOR
    zero_points: Vector = _NO_VECTOR
    axis: int | None = None
    block_size: int | None = None

    @property
    def fit_the_tensor(self) -> bool:
        has_zero_points = any(self.zero_points.holds(count) for count in (0, 1, self.length))
        return self.scales.holds(self.length) and has_zero_points

    def in_file(self, file: Location) -> Quantization:
        zero_point_count = self.length if self.zero_points.holds(self.length) else 1
        read_scales = partial(_read, file, self.scales, self.length)
        read_zero_points = partial(_read, file, self.zero_points, zero_point_count)
        return Quantization(read_scales, read_zero_points, self.axis, self.block_size)


def _read(file: Location, vector: Vector, count: int) -> Array:
    """Zero points that are left out are zero."""
    data = file.read(*vector.data) if vector.data.size else bytes(vector.dtype.block_bytes)
    return vector.dtype.to_array(data)[:count]


def scales_of(table: Table | None, dtype: DType, shape: Shape, tensor_at: Callable[[int], Vector]) -> Scales | None:
    """None for a tensor that is not quantized. Most of those have an empty table."""
    if table is None or dtype.kind is not Kind.INTEGER:
        return None
    details_type = table.number(QuantizationField.DETAILS_TYPE, "B")
    if details_type:
        details = table.table(QuantizationField.DETAILS)
        return _blockwise(details, shape, tensor_at) if details and details_type == BLOCKWISE_DETAILS else Scales(0)
    scales = Vector(dtypes.FLOAT32, table.span(QuantizationField.SCALES, dtypes.FLOAT32.width))
    zero_points = Vector(_INT64, table.span(QuantizationField.ZERO_POINTS, _INT64.width))
    if not scales.data.size:
        return None
    # Some converters gave a bias the axis of its kernel.
    axis = 0 if len(shape) == 1 else table.number(QuantizationField.AXIS, "i")
    if scales.holds(1) or not 0 <= axis < len(shape):
        return Scales(1, scales, zero_points)
    return Scales(shape[axis], scales, zero_points, axis)


def _blockwise(details: Table, shape: Shape, tensor_at: Callable[[int], Vector]) -> Scales:
    """The blocks run along the last axis, and their scales are a tensor of its own."""
    block_size = details.number(BlockwiseField.BLOCK_SIZE, "i")
    if block_size <= 0 or not shape or shape[-1] % block_size:
        return Scales(0)
    scales = tensor_at(details.number(BlockwiseField.SCALES, "i"))
    index = details.number(BlockwiseField.ZERO_POINTS, "i")
    zero_points = _NO_VECTOR if index < 0 else tensor_at(index)
    found = Scales(prod(shape) // block_size, scales, zero_points, len(shape) - 1, block_size)
    return found if found.fit_the_tensor else Scales(0)
