"""How far one tensor moves under several kinds of quantizing, from one read of it in bounded memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ckptinspect.model.source import Source
from ckptinspect.values.blocks import BLOCK_ELEMENTS, as_blocks
from ckptinspect.values.quantizers import Quantizer, cast_and_back
from ckptinspect.values.reducer import Reducer

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array

# The most values that are held until their scales are known. Past that, they are read once more to find the scales.
HELD_ELEMENTS = 1 << 22
# The length and inner axes of [groups, length, channels, inner].
_SHARED_AXES = (1, 3)


class Squares(NamedTuple):
    """Sums of squares: of the values, and of the error under each cast (by its type's name) and each quantizer."""

    values: float
    errors: dict[str | Quantizer, float]


class ErrorReducer(Reducer[Squares]):
    """Measures each of the changes on one tensor."""

    def __init__(self, source: Source, name: str, changes: Iterable[str | Quantizer]) -> None:
        changes = set(changes)
        self.squares = 0.0
        self.casts = {change: 0.0 for change in changes if isinstance(change, str)}
        self.grids = [_GridError(source, name, change) for change in changes if isinstance(change, Quantizer)]

    def update(self, block: Array) -> None:
        with np.errstate(all="ignore"):
            block = _widened(block)
            for start in range(0, len(block), BLOCK_ELEMENTS):
                values = block[start : start + BLOCK_ELEMENTS]
                self.squares += _sum_of_squares(values)
                for dtype_name in self.casts:
                    self.casts[dtype_name] += _sum_of_squares(cast_and_back(values, dtype_name) - values)
            for grid in self.grids:
                grid.update(block)

    def result(self) -> Squares:
        errors: dict[str | Quantizer, float] = {grid.quantizer: grid.squares for grid in self.grids}
        errors.update(self.casts.items())
        return Squares(self.squares, errors)


class _Piece(NamedTuple):
    """The next part of a tensor to work on. It holds whole groups, or else comes with their lowest and highest."""

    outer: int
    length: int
    extremes: tuple[Array, Array] | None = None


class _GridError:
    """Collects the incoming values into pieces that fit one quantizer's grid."""

    def __init__(self, source: Source, name: str, quantizer: Quantizer) -> None:
        self.source = source
        self.name = name
        self.quantizer = quantizer
        self.grid = quantizer.grid
        self.row_elements = self.grid.channels * self.grid.inner
        self.rows_at_once = max(BLOCK_ELEMENTS // self.row_elements, 1)
        self.squares = 0.0
        self.waiting: deque[Array] = deque()
        self.waiting_elements = 0
        self.pieces = self._pieces()
        self.piece = next(self.pieces, None)

    def update(self, block: Array) -> None:
        self.waiting.append(block)
        self.waiting_elements += len(block)
        while self.piece is not None:
            count = self.piece.outer * self.piece.length * self.row_elements
            if count > self.waiting_elements:
                return
            values = self._take(count).reshape(self.piece.outer, -1, self.grid.channels, self.grid.inner)
            if self.piece.extremes is None:
                self._add_whole_groups(values)
            else:
                self._add(values, *self.piece.extremes)
            self.piece = next(self.pieces, None)

    def _take(self, count: int) -> Array:
        self.waiting_elements -= count
        parts = []
        while count:
            first = self.waiting.popleft()
            if len(first) > count:
                self.waiting.appendleft(first[count:])
            parts.append(first[:count])
            count -= len(parts[-1])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _pieces(self) -> Iterator[_Piece]:
        grid = self.grid
        if grid.length <= self.rows_at_once:
            for count in _parts(grid.outer, self.rows_at_once // grid.length):
                yield _Piece(count, grid.length)
            return
        start = 0
        for _ in range(grid.outer):
            for rows in _parts(grid.length, grid.run * max(self.rows_at_once // grid.run, 1)):
                elements = rows * self.row_elements
                if elements <= HELD_ELEMENTS or rows > grid.run:
                    yield _Piece(1, rows)
                else:
                    extremes = self._read_extremes(start, elements)
                    yield from (_Piece(1, count, extremes) for count in _parts(rows, self.rows_at_once))
                start += elements

    def _read_extremes(self, start: int, count: int) -> tuple[Array, Array]:
        chunks = self.source.chunks(self.name, start, start + count)
        dtype = self.source.entries.dtype(self.name)
        low: Array = np.array(np.inf, np.float32)
        high = -low
        with np.errstate(all="ignore"):
            for block in as_blocks(chunks, dtype, count, length=self.rows_at_once * self.row_elements):
                values = _widened(block).reshape(1, -1, self.grid.channels, self.grid.inner)
                low = np.minimum(low, values.min(_SHARED_AXES, keepdims=True))
                high = np.maximum(high, values.max(_SHARED_AXES, keepdims=True))
        return low, high

    def _add_whole_groups(self, values: Array) -> None:
        """The last run along the length can be shorter than the others."""
        whole = values.shape[1] - values.shape[1] % self.grid.run
        for groups in (values[:, :whole].reshape(-1, self.grid.run, *values.shape[2:]), values[:, whole:]):
            if groups.size:
                self._add(groups, groups.min(_SHARED_AXES, keepdims=True), groups.max(_SHARED_AXES, keepdims=True))

    def _add(self, groups: Array, low: Array, high: Array) -> None:
        for first in range(0, groups.shape[1], self.rows_at_once):
            values = groups[:, first : first + self.rows_at_once]
            self.squares += _sum_of_squares(self.quantizer.round_trip(values, low, high) - values)


def _parts(total: int, most: int) -> Iterator[int]:
    return (min(most, total - start) for start in range(0, total, most))


def _widened(values: Array) -> Array:
    return values.astype(np.float32) if values.itemsize < 4 else values


def _sum_of_squares(values: Array) -> float:
    return float(np.square(values, dtype=np.float64).sum())
