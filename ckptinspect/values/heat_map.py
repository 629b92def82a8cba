"""A tensor reduced to a small grid of magnitudes."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ckptinspect.values.reducer import Reducer
from ckptinspect.values.statistics import widened

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array

MOST_ROWS = 16
MOST_COLUMNS = 48


class HeatMap(NamedTuple):
    """The tensor as a matrix of `rows` x `columns`, divided into patches.

    Each of the `cells` is the mean magnitude of one patch, or NaN if the patch holds a NaN or an Inf.
    """

    rows: int
    columns: int
    cells: Array


class HeatMapReducer(Reducer[HeatMap]):
    """The last axis longer than 1 gives the columns, and the axes before it together give the rows."""

    def __init__(self, shape: Sequence[int]) -> None:
        lengths = [length for length in shape if length != 1] or [1]
        self._rows = prod(lengths[:-1])
        self._columns = lengths[-1]
        self._grid = (min(self._rows, MOST_ROWS), min(self._columns, MOST_COLUMNS))
        self._sums = np.zeros(prod(self._grid))
        self._counts = np.zeros(prod(self._grid), np.int64)
        self._position = 0

    @property
    def is_complete(self) -> bool:
        return self._position >= self._rows * self._columns

    def update(self, block: Array) -> None:
        if not len(block):
            return
        grid_rows, grid_columns = self._grid
        rows, columns = np.divmod(np.arange(self._position, self._position + len(block)), self._columns)
        cells = rows * grid_rows // self._rows * grid_columns + columns * grid_columns // self._columns
        with np.errstate(all="ignore"):
            # Dividing first keeps the sum of the largest float64 values finite.
            self._sums += np.bincount(cells, np.abs(widened(block)) / self._scale, len(self._sums))
        self._counts += np.bincount(cells, minlength=len(self._counts))
        self._position += len(block)

    @property
    def _scale(self) -> float:
        return float(2 ** (self._rows * self._columns).bit_length())

    def result(self) -> HeatMap:
        with np.errstate(all="ignore"):
            means = self._sums / self._counts * self._scale
        means[~np.isfinite(means)] = np.nan
        return HeatMap(self._rows, self._columns, means.reshape(self._grid))
