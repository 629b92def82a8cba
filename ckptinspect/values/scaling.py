"""Comparing the scales of quantized tensors."""

import numpy as np
from numpy.typing import NDArray

from ckptinspect.model.quantization import Quantization


def same_scaling(ours: Quantization | None, theirs: Quantization | None) -> bool:
    """Whether equal stored values stand for equal real values."""
    if ours is None or theirs is None:
        return ours is theirs
    return (ours.axis, ours.block_size) == (theirs.axis, theirs.block_size) and np.array_equal(
        _numbers(ours), _numbers(theirs), equal_nan=True
    )


def _numbers(quantization: Quantization) -> NDArray[np.float64]:
    scales = quantization.read_scales().astype(np.float64)
    zero_points = quantization.read_zero_points().astype(np.float64)
    return np.stack([scales, np.broadcast_to(zero_points, scales.shape)])
