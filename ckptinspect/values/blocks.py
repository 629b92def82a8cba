"""A tensor's values as NumPy arrays of bounded size: all of them, or only those that an index asks for."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from ckptinspect.model.dtypes import DType, Kind, Shape
from ckptinspect.model.source import Source
from ckptinspect.storage.location import CHUNK_BYTES
from ckptinspect.values.reading import read_tensors

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array

# For each axis, the positions wanted.
Axes = Sequence[Sequence[int]]

# Larger blocks are slower: each temporary array then comes fresh from the system.
BLOCK_ELEMENTS = 1 << 15


def as_blocks(
    chunks: Iterable[bytes], dtype: DType, count: int, skip: int = 0, length: int = BLOCK_ELEMENTS
) -> Iterator[Array]:
    """`count` elements from the chunks, after the first `skip`.

    All blocks but the last have one length, whatever the format, so that two tensors can be read side by side.
    """
    rest: Array | None = None
    for chunk in chunks:
        values = dtype.to_array(chunk)[skip : skip + count]
        skip = 0
        count -= len(values)
        if rest is not None and len(rest):
            values = np.concatenate([rest, values])
        whole = len(values) - len(values) % length
        for start in range(0, whole, length):
            yield values[start : start + length]
        rest = values[whole:]
    if rest is not None and len(rest):
        yield rest


def blocks(source: Source, name: str, start: int = 0, stop: int | None = None) -> Iterator[Array]:
    """A range of one tensor's elements, in row-major order."""
    entry = source.entries[name]
    if stop is None:
        stop = entry.elements
    skip = start % entry.dtype.block_elements
    if start == 0 and stop == entry.elements:
        chunks = next(read_tensors(source, [name]))
    else:
        chunks = source.chunks(name, start - skip, stop)
    return as_blocks(chunks, entry.dtype, stop - start, skip)


def take(source: Source, name: str, axes: Axes) -> Iterator[Array]:
    """The chosen elements in row-major order, reading little else. Ascending axes take one pass."""
    entry = source.entries[name]
    if not all(axes):
        return
    if entry.dtype.kind is Kind.STRING:
        strings = np.array(source.strings(name), object).reshape(entry.shape)
        yield strings[np.ix_(*axes) or ...].ravel()
    else:
        end = (_last(axes[0]) + 1) * prod(entry.shape[1:]) if axes else 1
        yield from _take(_Cursor(source, name, end), entry.shape, axes, 0)


def _last(axis: Sequence[int]) -> int:
    return max(axis[0], axis[-1]) if isinstance(axis, range) else max(axis)


class _Cursor:
    """Reads ranges of one tensor, up to the element `end`.

    A compressed tensor is unpacked from its start for every new read, so one read is kept going across the gaps.
    """

    def __init__(self, source: Source, name: str, end: int) -> None:
        self.dtype = source.entries.dtype(name)
        self._source = source
        self._name = name
        self._end = end
        self._is_plain = source.entries.plain_extent(source.entries.row_of[name]) is not None
        self._blocks: Iterator[Array] | None = None
        self._position = 0
        self._unused: Array = np.empty(0)

    def read(self, start: int, stop: int) -> Iterator[Array]:
        if self._is_plain:
            yield from blocks(self._source, self._name, start, stop)
            return
        # Each jump forward at least doubles the position, so all of them cost no more than two passes.
        if self._blocks is None or not self._position <= start <= 2 * self._position:
            self._blocks = blocks(self._source, self._name, start, self._end)
            self._position = start
            self._unused = np.empty(0)
        while self._position < stop:
            block = self._unused if len(self._unused) else next(self._blocks)
            used = min(len(block), stop - self._position)
            wanted = block[max(start - self._position, 0) : used]
            self._unused = block[used:]
            self._position += used
            if len(wanted):
                yield wanted
        if stop == self._end:
            # A reader checks its checksum at the end.
            deque(self._blocks, 0)


def _take(cursor: _Cursor, shape: Shape, axes: Axes, base: int) -> Iterator[Array]:
    """`shape` and `axes` are those of the part of the tensor that starts at the element `base`."""
    if not shape:
        yield from cursor.read(base, base + 1)
        return
    rows, *inner_axes = axes
    row_shape = shape[1:]
    row_elements = prod(row_shape)
    rows_per_read = CHUNK_BYTES // cursor.dtype.bytes_for(row_elements)
    wants_whole_rows = all(axis == range(length) for axis, length in zip(inner_axes, row_shape, strict=True))
    if wants_whole_rows and rows == range(rows[0], rows[-1] + 1):
        yield from cursor.read(base + rows[0] * row_elements, base + (rows[-1] + 1) * row_elements)
    elif rows_per_read == 0:
        for row in rows:
            yield from _take(cursor, row_shape, inner_axes, base + row * row_elements)
    else:
        stride = abs(rows.step) if isinstance(rows, range) else max(rows) - min(rows) + 1
        band_length = max(rows_per_read // stride, 1)
        for first in range(0, len(rows), band_length):
            band = np.asarray(rows[first : first + band_length])
            low = int(band.min())
            high = int(band.max()) + 1
            data = np.concatenate(list(cursor.read(base + low * row_elements, base + high * row_elements)))
            yield data.reshape(high - low, *row_shape)[np.ix_(band - low, *inner_axes)].ravel()
