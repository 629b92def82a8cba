"""How far apart the values of two tensors are."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from math import isfinite, prod, sqrt
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ckptinspect.model.dtypes import FLOAT32, Kind
from ckptinspect.model.quantization import Decoding
from ckptinspect.model.source import Source
from ckptinspect.progress import Meter
from ckptinspect.values.blocks import as_blocks
from ckptinspect.values.reading import read_tensors
from ckptinspect.values.statistics import widened

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array


class Tolerance(NamedTuple):
    """As in `numpy.allclose`."""

    absolute: float
    relative: float


class Distance(NamedTuple):
    """`differing` counts the elements beyond the tolerance. Strings and variants have no other measure."""

    differing: int
    max_abs: float | None = None
    mean_abs: float | None = None
    relative_norm: float | None = None
    # The squared norms of the difference and of the first tensor, which add up over tensors.
    gap_squares: float = 0.0
    first_squares: float = 0.0


class Operand(NamedTuple):
    """A tensor's key, and the way to its real values if it is quantized."""

    key: str
    decoding: Decoding | None = None


def distances(
    first: Source, second: Source, pairs: Sequence[tuple[Operand, Operand]], tolerance: Tolerance, meter: Meter
) -> Iterator[Distance | None]:
    """For each pair, whose real values have one shape. None where they cannot be compared."""
    first_reads = read_tensors(first, [ours.key for ours, _ in pairs])
    second_reads = read_tensors(second, [theirs.key for _, theirs in pairs])
    for (ours, theirs), first_chunks, second_chunks in zip(pairs, first_reads, second_reads, strict=True):
        first_key, second_key = ours.key, theirs.key
        first_dtype = first.entries.dtype(first_key)
        second_dtype = second.entries.dtype(second_key)
        if first_dtype.has_numbers and second_dtype.has_numbers:
            first_blocks = _real_blocks(first, ours, _metered(first_chunks, meter))
            yield _numeric_distance(first_blocks, _real_blocks(second, theirs, second_chunks), tolerance)
        elif first_dtype != second_dtype:
            yield None
        elif first_dtype.kind is Kind.STRING:
            strings = zip(first.strings(first_key), second.strings(second_key), strict=True)
            yield Distance(sum(1 for one, other in strings if one != other))
        else:
            yield _raw_distance(first.raw_bytes(first_key), second.raw_bytes(second_key))


def _metered(chunks: Iterable[bytes], meter: Meter) -> Iterator[bytes]:
    for chunk in chunks:
        meter.add(len(chunk))
        yield chunk


def _real_blocks(source: Source, operand: Operand, chunks: Iterable[bytes]) -> Iterator[Array]:
    if operand.decoding is not None:
        return as_blocks(operand.decoding.decode(chunks), FLOAT32, prod(operand.decoding.shape))
    entry = source.entries[operand.key]
    return as_blocks(chunks, entry.dtype, entry.elements)


def _raw_distance(first: bytes | None, second: bytes | None) -> Distance | None:
    if first is None or second is None:
        return None
    return Distance(0 if first == second else 1)


def _numeric_distance(first: Iterable[Array], second: Iterable[Array], tolerance: Tolerance) -> Distance:
    reducer = _DistanceReducer(tolerance)
    with np.errstate(all="ignore"):
        for first_block, second_block in zip(first, second, strict=True):
            reducer.update(first_block, second_block)
    return reducer.result()


class _DistanceReducer:
    """A reducer over two tensors at once. NaN equals NaN, and differs infinitely from all else."""

    def __init__(self, tolerance: Tolerance) -> None:
        self._tolerance = tolerance
        self._count = 0
        self._differing = 0
        self._largest_gap = 0.0
        self._sum_of_gaps = 0.0
        self._gap_squares = 0.0
        self._first_squares = 0.0

    def update(self, first: Array, second: Array) -> None:
        self._count += len(first)
        left = widened(first)
        squares = _sum_of_squares(left)
        self._first_squares += squares if isfinite(squares) else _sum_of_squares(left[np.isfinite(left)])
        same_dtype = first.dtype == second.dtype
        if same_dtype and first.tobytes() == second.tobytes():
            return
        right = widened(second)
        if same_dtype and first.dtype.kind in "iu":
            # A float64 cannot distinguish large integers that are close together.
            gap = (np.maximum(first, second) - np.minimum(first, second)).view(f"u{first.itemsize}").astype(float)
        else:
            gap = np.abs(left - right)
        if not np.isfinite(gap).all():
            same = (left == right) | (np.isnan(left) & np.isnan(right))
            gap = np.where(same, 0, np.where(np.isnan(gap), np.inf, gap))
        allowed = self._tolerance.absolute + self._tolerance.relative * np.abs(right)
        self._differing += int(((gap > allowed) | np.isinf(gap)).sum())
        self._largest_gap = max(self._largest_gap, float(gap.max()))
        self._sum_of_gaps += float(gap.sum())
        self._gap_squares += _sum_of_squares(gap)

    def result(self) -> Distance:
        relative_norm: float | None = 0.0
        if self._first_squares:
            relative_norm = sqrt(self._gap_squares / self._first_squares)
        elif self._gap_squares:
            relative_norm = None
        mean_gap = self._sum_of_gaps / (self._count or 1)
        return Distance(
            self._differing, self._largest_gap, mean_gap, relative_norm, self._gap_squares, self._first_squares
        )


def _sum_of_squares(values: Array) -> float:
    return float(np.vdot(values, values).real)
