"""What each kind of quantizing makes of some values, and which values share a scale."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ckptinspect.model import dtypes

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array

    # From the values, and the lowest and highest of each one's group, to the values after quantizing and back.
    RoundTrip = Callable[[Array, Array, Array], Array]

_KERAS_EPSILON = 1e-7


class Grid(NamedTuple):
    """A tensor seen with the shape [outer, length, channels, inner].

    There is a scale for each outer index, each channel, and each run of `block` along the length.
    """

    outer: int
    length: int
    channels: int
    inner: int = 1
    # None is the whole length.
    block: int | None = None

    @property
    def run(self) -> int:
        return min(self.block or self.length, self.length)

    @property
    def scales(self) -> int:
        return self.outer * -(-self.length // self.run) * self.channels


class Quantizer(NamedTuple):
    """Rounding to a grid of integers that is fitted to each group of values."""

    round_trip: RoundTrip
    grid: Grid


def cast_and_back(values: Array, dtype_name: str) -> Array:
    return values.astype(dtypes.named(dtype_name).numpy).astype(values.dtype)


def keras_int8(values: Array, low: Array, high: Array) -> Array:
    step = (np.maximum(-low, high) + _KERAS_EPSILON) / 127
    result: Array = _nearest(values, step) * step
    return result


def keras_int4(values: Array, low: Array, high: Array) -> Array:
    """Sixteen levels that span the group's range and include zero."""
    low = np.minimum(low, 0)
    step = (np.maximum(high, 0) - low + _KERAS_EPSILON) / 15
    zero = np.rint(-low / step)
    result: Array = np.clip(_nearest(values, step), -zero, 15 - zero) * step
    return result


def tflite_int8(values: Array, low: Array, high: Array) -> Array:
    step = np.maximum(-low, high) / 127
    result: Array = _nearest(values, step) * step
    return result


def q8_0(values: Array, low: Array, high: Array) -> Array:
    step = np.maximum(-low, high) / 127
    result: Array = _nearest(values, step) * cast_and_back(step, "float16")
    return result


def q4_0(values: Array, low: Array, high: Array) -> Array:
    """The value of the largest magnitude becomes -8, whatever its sign."""
    step = np.where(-low > high, low, high) / -8
    result: Array = np.minimum(_nearest(values, step), 7) * cast_and_back(step, "float16")
    return result


def _nearest(values: Array, step: Array) -> Array:
    """In whole steps. A group of zeros has a step of zero."""
    result: Array = np.rint(values / np.where(step == 0, 1, step))
    return result
