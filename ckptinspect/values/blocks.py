"""A tensor's values as NumPy arrays of bounded size: all of them, or only those that an index asks for."""

from __future__ import annotations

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
    """The chosen elements in row-major order, reading little else."""
    entry = source.entries[name]
    if not all(axes):
        return
    if entry.dtype.kind is Kind.STRING:
        strings = np.array(source.strings(name), object).reshape(entry.shape)
        yield strings[np.ix_(*axes) or ...].ravel()
    else:
        yield from _take(source, name, entry.shape, axes, 0)


def _take(source: Source, name: str, shape: Shape, axes: Axes, base: int) -> Iterator[Array]:
    """`shape` and `axes` are those of the part of the tensor that starts at the element `base`."""
    if not shape:
        yield from blocks(source, name, base, base + 1)
        return
    rows, *inner_axes = axes
    row_shape = shape[1:]
    row_elements = prod(row_shape)
    rows_per_read = CHUNK_BYTES // source.entries.dtype(name).bytes_for(row_elements)
    wants_whole_rows = all(axis == range(length) for axis, length in zip(inner_axes, row_shape, strict=True))
    if wants_whole_rows and rows == range(rows[0], rows[-1] + 1):
        yield from blocks(source, name, base + rows[0] * row_elements, base + (rows[-1] + 1) * row_elements)
    elif rows_per_read == 0:
        for row in rows:
            yield from _take(source, name, row_shape, inner_axes, base + row * row_elements)
    else:
        stride = abs(rows.step) if isinstance(rows, range) else max(rows) - min(rows) + 1
        band_length = max(rows_per_read // stride, 1)
        for first in range(0, len(rows), band_length):
            band = np.asarray(rows[first : first + band_length])
            low = int(band.min())
            high = int(band.max()) + 1
            data = np.concatenate(list(blocks(source, name, base + low * row_elements, base + high * row_elements)))
            yield data.reshape(high - low, *row_shape)[np.ix_(band - low, *inner_axes)].ravel()
