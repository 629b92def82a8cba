"""The statistics of one tensor, each as a reducer."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ckptinspect.values.blocks import BLOCK_ELEMENTS
from ckptinspect.values.narrow_floats import narrow_extremes
from ckptinspect.values.reducer import Reducer

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array, DType


def widened(values: Array) -> Array:
    """In a type that NumPy can do arithmetic in, without overflow."""
    with np.errstate(all="ignore"):
        return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


class Extremes(NamedTuple):
    """The least and the greatest finite value, and the elements that are not finite."""

    low: float | None
    high: float | None
    nan: int
    inf: int
    # The flat position of the first NaN or Inf.
    first_non_finite: int | None


class ExtremesReducer(Reducer[Extremes]):
    """Integers stay exact. Both parts of a complex number count towards `low` and `high`."""

    def __init__(self) -> None:
        self._low = inf
        self._high = -inf
        self._nan = 0
        self._inf = 0
        self._first_non_finite: int | None = None
        self._position = 0

    def update(self, block: Array) -> None:
        if not len(block):
            return
        kind = block.dtype.kind
        if kind == "c":
            numbers = np.ascontiguousarray(block).view(block.real.dtype)
        elif kind not in "iu" and block.itemsize < 4:
            with np.errstate(all="ignore"):
                numbers = block.astype(np.float32)
        else:
            numbers = block
        low = np.minimum.reduce(numbers).item()
        high = np.maximum.reduce(numbers).item()
        # NaN and Inf show up in the minimum and maximum, so a block without them needs no further check.
        if not -inf < low <= high < inf:
            self._count_non_finite(block if kind == "c" else numbers)
            finite = numbers[np.isfinite(numbers)]
            low = finite.min(initial=inf).item()
            high = finite.max(initial=-inf).item()
        self._include(low, high, len(block))

    def update_stored(self, chunk: bytes, dtype: DType) -> None:
        found = narrow_extremes(chunk, dtype)
        if found is None:
            super().update_stored(chunk, dtype)
        else:
            self._include(*found, len(chunk) // dtype.width)

    def _include(self, low: float, high: float, count: int) -> None:
        self._low = min(self._low, low)
        self._high = max(self._high, high)
        self._position += count

    def _count_non_finite(self, block: Array) -> None:
        non_finite = ~np.isfinite(block)
        nan = int(np.isnan(block).sum())
        self._nan += nan
        self._inf += int(non_finite.sum()) - nan
        if self._first_non_finite is None:
            self._first_non_finite = self._position + int(non_finite.argmax())

    def result(self) -> Extremes:
        if self._low > self._high:
            return Extremes(None, None, self._nan, self._inf, self._first_non_finite)
        return Extremes(self._low, self._high, self._nan, self._inf, self._first_non_finite)


class Moments(NamedTuple):
    """Of the finite values. Without any, there is no mean and no standard deviation."""

    mean: float | None
    std: float | None
    zeros: int


class MomentsReducer(Reducer[Moments]):
    """For real numbers. It uses Chan's update, which keeps its precision where the mean is far from zero."""

    def __init__(self) -> None:
        self._count = 0
        self._zeros = 0
        self._mean = np.float64(0)
        self._squared_deviations = np.float64(0)

    def update(self, block: Array) -> None:
        values = widened(block)
        finite = np.isfinite(values)
        if not finite.all():
            values = values[finite]
        if not values.size:
            return
        self._zeros += values.size - int(np.count_nonzero(values))
        with np.errstate(all="ignore"):
            shift = values.mean() - self._mean
            share = values.size / (self._count + values.size)
            self._squared_deviations += values.var() * values.size + shift * shift * self._count * share
            self._mean += shift * share
        self._count += values.size

    def result(self) -> Moments:
        if not self._count:
            return Moments(None, None, 0)
        return Moments(float(self._mean), float(np.sqrt(self._squared_deviations / self._count)), self._zeros)


class Statistics(NamedTuple):
    """The first four leave out NaN and Inf. Complex numbers count by their magnitude."""

    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    zeros: int
    nan: int
    inf: int


class StatisticsReducer(Reducer[Statistics]):
    """The extremes and the moments together, for numbers of any type."""

    def __init__(self) -> None:
        self._extremes = ExtremesReducer()
        self._moments = MomentsReducer()

    def update(self, block: Array) -> None:
        # The copies in float64 are quickest when they are small.
        for start in range(0, len(block), BLOCK_ELEMENTS):
            part = block[start : start + BLOCK_ELEMENTS]
            if part.dtype.kind == "c":
                part = np.abs(widened(part))
            self._extremes.update(part)
            self._moments.update(part)

    def result(self) -> Statistics:
        low, high, nan, infinite, _ = self._extremes.result()
        mean, std, zeros = self._moments.result()
        return Statistics(low, high, mean, std, zeros, nan, infinite)


class HistogramReducer(Reducer[list[int]]):
    """Counts real numbers in equal bins from `low` to `high`."""

    def __init__(self, low: float, high: float, bins: int) -> None:
        self._range = (low, high)
        self._counts = np.zeros(bins, np.int64)

    def update(self, block: Array) -> None:
        self._counts += np.histogram(widened(block), len(self._counts), self._range)[0]

    def result(self) -> list[int]:
        return [int(count) for count in self._counts]
