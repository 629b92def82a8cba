"""How the integers of a quantized tensor stand for real numbers: (stored - zero point) x scale."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array


class Quantization(NamedTuple):
    """A tensor's scales and zero points. Making this record reads neither.

    Without an `axis`, one scale serves the whole tensor. With one, each index along that axis has a scale. With a
    `block_size` too, each run of so many elements along the axis has a scale, and the scales are in row-major order.
    """

    # Each returns a flat array. The zero points are one for each scale, or a single one that serves them all.
    read_scales: Callable[[], Array]
    read_zero_points: Callable[[], Array]
    # Never negative.
    axis: int | None = None
    block_size: int | None = None
