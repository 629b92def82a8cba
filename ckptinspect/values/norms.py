"""The Euclidean norm of a tensor, and of its difference from another."""

from __future__ import annotations

import sys
from math import hypot, inf, sqrt
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ckptinspect.model.dtypes import named
from ckptinspect.values.reducer import Reducer
from ckptinspect.values.statistics import widened

if TYPE_CHECKING:
    from collections.abc import Iterable

    from ckptinspect.model.dtypes import Array, DType

# Below this, a sum of float32 squares may have lost terms to underflow.
_LEAST_SQUARES = 1e-25
# Where a float16's sign, exponent and fraction lie in a float32, and the difference of the two exponents' biases.
_FLOAT16_FIELDS = np.uint32(0x8FFF_E000).view(np.int32)
_FLOAT16_REBIAS = np.float32(2.0 ** (127 - 15))


class Norm(NamedTuple):
    """The norm of the finite elements, and the counts of the others."""

    norm: float
    nan: int
    inf: int

    @property
    def non_finite(self) -> int:
        return self.nan + self.inf


class NormReducer(Reducer[Norm]):
    """Call it under `np.errstate(all="ignore")`: it lets a quick sum overflow, and then does that block again."""

    def __init__(self) -> None:
        self._norm = 0.0
        self._nan = 0
        self._inf = 0

    def update(self, block: Array) -> None:
        norm = _quick_norm(block)
        if norm is None:
            finite = block[np.isfinite(block)]
            nan = int(np.count_nonzero(np.isnan(block)))
            self._nan += nan
            self._inf += len(block) - len(finite) - nan
            norm = _scaled_norm(finite)
        self._norm = hypot(self._norm, norm)

    def result(self) -> Norm:
        return Norm(joint_norm([self._norm]), self._nan, self._inf)


def type_to_read(dtype: DType) -> DType:
    """`for_arithmetic` needs only the bits of a bfloat16, which saves the slow import of ml_dtypes."""
    return named("int16") if dtype.name == "bfloat16" else dtype


def for_arithmetic(block: Array, dtype: DType, buffer: Array) -> Array:
    """Narrow floats as float32, which holds them exactly. They are put in `buffer`, a float32 array.

    Moving the bits of the two common types is three to five times as fast as NumPy's cast.
    """
    if block.itemsize >= 4:
        return block
    wide = buffer[: len(block)]
    bits = wide.view(np.int32)
    if dtype.name == "bfloat16":
        bits[:] = block.view(np.int16)
        bits <<= 16
        return wide
    if dtype.name == "float16":
        bits[:] = block.view(np.int16)
        bits <<= 13
        bits &= _FLOAT16_FIELDS
        wide *= _FLOAT16_REBIAS
        # That turns Inf and NaN into numbers from 65536 up, so a block that may hold one gets the cast.
        if np.vdot(wide, wide) < 65536.0**2:
            return wide
    wide[:] = block
    return wide


def gap_norm(block: Array, earlier: Array, scratch: Array) -> float:
    """The norm of the difference, where both are finite. `scratch` is a float32 array that is at least as long."""
    fits_scratch = block.dtype == earlier.dtype == scratch.dtype
    norm = _quick_norm(np.subtract(block, earlier, out=scratch[: len(block)] if fits_scratch else None))
    if norm is not None:
        return norm
    finite = np.isfinite(block) & np.isfinite(earlier)
    # The difference of two halves cannot overflow.
    return 2 * _scaled_norm(widened(block[finite]) / 2 - widened(earlier[finite]) / 2)


def joint_norm(norms: Iterable[float]) -> float:
    """The norm of several tensors together. It stays finite, so that JSON can hold it."""
    return min(hypot(*norms), sys.float_info.max)


def _quick_norm(block: Array) -> float | None:
    """In the block's own precision. None if that met NaN, Inf, overflow or underflow."""
    squares = float(np.vdot(block, block).real)
    if _LEAST_SQUARES < squares < inf:
        return sqrt(squares)
    return 0.0 if squares == 0 and not (block != 0).any() else None


def _scaled_norm(finite: Array) -> float:
    sizes = np.abs(widened(finite))
    largest = float(sizes.max(initial=0))
    if largest in (0, inf):
        return largest
    sizes /= largest
    return largest * sqrt(float(np.square(sizes).sum()))
