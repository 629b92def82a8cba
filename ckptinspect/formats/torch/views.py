"""Reads the values of a view in row-major order, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import TYPE_CHECKING

from ckptinspect.errors import LimitError
from ckptinspect.formats.torch.containers import Container
from ckptinspect.formats.torch.records import Record
from ckptinspect.formats.torch.storages import width_of
from ckptinspect.formats.torch.tensors import View, reach
from ckptinspect.model import limits
from ckptinspect.model.dtypes import Kind, Shape
from ckptinspect.storage.location import CHUNK_BYTES

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array

# What is put in order at a time. A transposed tensor takes one pass over its storage for each block.
BLOCK_BYTES = 32 << 20
# The longest read for a block.
WINDOW_BYTES = 4 << 20


def read_view(container: Container, view: View, start: int, stop: int) -> Iterator[bytes]:
    """A range of its elements, as little-endian bytes. The view must lie within its record."""
    record = container.records[view.storage.key]
    width = width_of(view.dtype)
    if view.size - record.size > limits.CONSTANT_BYTES:
        cause = f"a tensor with repeated values expands to more than the limit of {limits.CONSTANT_BYTES >> 30} GiB"
        raise LimitError(cause, where=container.location)
    if view.is_contiguous:
        chunks = record.stream((view.offset + start) * width, (stop - start) * width)
    else:
        chunks = _gathered(record, view, start, stop)
    for chunk in chunks:
        yield with_signs(view, view.dtype.swap_bytes(chunk) if container.is_big_endian else chunk)


def _gathered(record: Record, view: View, start: int, stop: int) -> Iterator[bytes]:
    """Each block is some steps along one axis, with all of the later axes."""
    import numpy as np

    width = width_of(view.dtype)
    shape = tuple(length for length in view.shape if length != 1)
    strides = tuple(stride for length, stride in zip(view.shape, view.strides, strict=True) if length != 1)
    most = BLOCK_BYTES // width
    axis = next(axis for axis in range(len(shape)) if prod(shape[axis + 1 :]) <= most)
    inner = prod(shape[axis + 1 :])
    while start < stop:
        step, skipped = divmod(start, inner)
        index = [int(place) for place in np.unravel_index(step, shape[: axis + 1])]
        count = min(most // inner, shape[axis] - index[-1], -(-stop // inner) - step)
        block = np.empty((count, *shape[axis + 1 :]), f"V{width}")
        offset = view.offset + sum(place * stride for place, stride in zip(index, strides, strict=False))
        _fill(block, record, offset, strides[axis:])
        wanted = block.reshape(-1)[skipped : skipped + stop - start]
        for first in range(0, len(wanted), CHUNK_BYTES // width):
            yield wanted[first : first + CHUNK_BYTES // width].tobytes()
        start += len(wanted)


def _fill(block: Array, record: Record, offset: int, strides: Shape) -> None:
    """Halve the block along the axis that reaches furthest, until each part lies within one read."""
    import numpy as np

    width = block.itemsize
    span = reach(block.shape, strides) * width
    if span <= WINDOW_BYTES:
        data = b"".join(record.stream(offset * width, span))
        block[...] = np.ndarray(block.shape, block.dtype, data, strides=[stride * width for stride in strides])
        return
    axis = max((axis for axis in range(block.ndim) if block.shape[axis] > 1), key=strides.__getitem__)
    half = block.shape[axis] // 2
    first, second = np.split(block, [half], axis)
    _fill(first, record, offset, strides)
    _fill(second, record, offset + half * strides[axis], strides)


def with_signs(view: View, data: bytes) -> bytes:
    is_conjugated = view.is_conjugated and view.dtype.kind is Kind.COMPLEX
    if not is_conjugated and not view.is_negated:
        return data
    values = view.dtype.to_array(data)
    if is_conjugated:
        values = values.conj()
    if view.is_negated and view.dtype.kind is not Kind.BOOL:
        values = -values
    return values.tobytes()
