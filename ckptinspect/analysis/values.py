"""A tensor's values as NumPy arrays of bounded size: all of them, or only those that an index asks for."""

import re
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from ckptinspect.errors import CkptError
from ckptinspect.formats import dtypes
from ckptinspect.readers.source import Source
from ckptinspect.storage.location import CHUNK_BYTES
from ckptinspect.text import format_shape

Array = np.ndarray[Any, Any]
# For each axis, the positions wanted.
Axes = Sequence[Sequence[int]]

# Larger blocks are slower: each temporary array then comes fresh from the system.
BLOCK_ELEMENTS = 1 << 15
_INTEGER = r"\s*([-+]?\d{1,19})?\s*"
_SLICE = re.compile(rf"{_INTEGER}:{_INTEGER}(?::{_INTEGER})?")


def blocks(source: Source, name: str, start: int = 0, stop: int | None = None) -> Iterator[Array]:
    """Flat arrays of one length, whatever the format, so that two tensors can be read side by side."""
    dtype = dtypes.numpy_dtype(source.entries[name].dtype)
    step, rest = BLOCK_ELEMENTS * dtype.itemsize, b""
    for chunk in source.chunks(name, start, stop):
        data = rest + chunk
        whole = len(data) - len(data) % step
        for offset in range(0, whole, step):
            yield np.frombuffer(data, dtype, BLOCK_ELEMENTS, offset)
        rest = data[whole:]
    if rest:
        yield np.frombuffer(rest, dtype)


def widened(values: Array) -> Array:
    """In a type that NumPy can do arithmetic in, without overflow."""
    with np.errstate(all="ignore"):
        return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def parse_index(text: str, shape: tuple[int, ...]) -> tuple[list[range], tuple[int, ...]]:
    """NumPy's basic indexing, without the brackets: the positions on each axis, and the result's shape."""
    parts = [part.strip() for part in text.strip().removesuffix(",").split(",")] if text.strip() else []
    at = parts.index("...") if "..." in parts else len(parts)
    given = parts[:at] + parts[at + 1 :]
    if len(given) > len(shape):
        raise CkptError(f"[{text}] has more axes than the shape {format_shape(shape)}.")
    axes, kept = [], []
    for part, length in zip(given[:at] + [":"] * (len(shape) - len(given)) + given[at:], shape, strict=True):
        if (match := _SLICE.fullmatch(part)) and int(match[3] or 1):
            axes.append(range(length)[slice(*[int(bound) if bound else None for bound in match.groups()])])
            kept.append(len(axes[-1]))
        elif not part or not re.fullmatch(_INTEGER, part):
            raise CkptError(f"'{part}' is no index or slice. Write one as in NumPy: [:2, 3, ::4].")
        elif -length <= int(part) < length:
            axes.append(range(int(part) % length, int(part) % length + 1))
        else:
            raise CkptError(f"The index {part} lies outside the shape {format_shape(shape)}.")
    return axes, tuple(kept)


def take(source: Source, name: str, axes: Axes) -> Iterator[Array]:
    """The chosen elements in row-major order, reading little else."""
    entry = source.entries[name]
    if not all(axes):
        return
    if entry.dtype == "string":
        yield np.array(source.strings(name), object).reshape(entry.shape)[np.ix_(*axes) or ...].ravel()
    else:
        yield from _take(source, name, entry.shape, axes, 0)


def _take(source: Source, name: str, shape: tuple[int, ...], axes: Axes, base: int) -> Iterator[Array]:
    if not shape:
        yield from blocks(source, name, base, base + 1)
        return
    wanted, row = axes[0], prod(shape[1:])
    rows_per_read = CHUNK_BYTES // (row * dtypes.width(source.entries[name].dtype))
    whole_rows = all(axis == range(length) for axis, length in zip(axes[1:], shape[1:], strict=True))
    if whole_rows and wanted == range(wanted[0], wanted[-1] + 1):
        yield from blocks(source, name, base + wanted[0] * row, base + (wanted[-1] + 1) * row)
    elif not rows_per_read:
        for position in wanted:
            yield from _take(source, name, shape[1:], axes[1:], base + position * row)
    else:
        stride = abs(wanted.step) if isinstance(wanted, range) else max(wanted) - min(wanted) + 1
        count = max(rows_per_read // stride, 1)
        for first in range(0, len(wanted), count):
            band = np.asarray(wanted[first : first + count])
            low, high = int(band.min()), int(band.max()) + 1
            data = np.concatenate(list(blocks(source, name, base + low * row, base + high * row)))
            yield data.reshape(high - low, *shape[1:])[np.ix_(band - low, *axes[1:])].ravel()
