"""How far apart the values of two tensors are."""

from math import isfinite, prod, sqrt
from typing import NamedTuple

import numpy as np

from ckptinspect.analysis.values import blocks, widened
from ckptinspect.formats import dtypes
from ckptinspect.progress import Meter
from ckptinspect.readers.bundle import BundleSource
from ckptinspect.readers.source import Source


class Distance(NamedTuple):
    """`differing` counts the elements beyond the tolerance. Strings and variants have no other measure."""

    differing: int
    max_abs: float | None = None
    mean_abs: float | None = None
    relative_norm: float | None = None


def _sum_of_squares(values: np.ndarray) -> float:
    return float(np.vdot(values, values).real)


def distance(a: Source, key_a: str, b: Source, key_b: str, atol: float, rtol: float, meter: Meter) -> Distance | None:
    """None where the values cannot be compared. NaN equals NaN, and differs infinitely from all else."""
    types = a.entries[key_a].dtype, b.entries[key_b].dtype
    if types == ("string", "string"):
        return Distance(sum(x != y for x, y in zip(a.strings(key_a), b.strings(key_b), strict=True)))
    if types == ("variant", "variant") and isinstance(a, BundleSource) and isinstance(b, BundleSource):
        stored = [
            [b"".join(s.stored(key, piece)) for piece in s.readable_pieces(key)] for s, key in ((a, key_a), (b, key_b))
        ]
        return Distance(int(stored[0] != stored[1]))
    if not all(map(dtypes.width, types)):
        return None
    differing, largest, total, gap_squares, squares = 0, 0.0, 0.0, 0.0, 0.0
    with np.errstate(all="ignore"):
        for x, y in zip(blocks(a, key_a), blocks(b, key_b), strict=True):
            meter.add(x.nbytes)
            left = widened(x)
            squares += whole if isfinite(whole := _sum_of_squares(left)) else _sum_of_squares(left[np.isfinite(left)])
            if x.dtype == y.dtype and x.tobytes() == y.tobytes():
                continue
            right = widened(y)
            gap = np.abs(left - right)
            if x.dtype.kind in "iu" and x.dtype == y.dtype:  # a float64 cannot tell large neighbours apart
                gap = (np.maximum(x, y) - np.minimum(x, y)).view(f"u{x.itemsize}").astype(float)
            if not np.isfinite(gap).all():
                same = (left == right) | (np.isnan(left) & np.isnan(right))
                gap = np.where(same, 0, np.where(np.isnan(gap), np.inf, gap))
            differing += int(((gap > atol + rtol * np.abs(right)) | np.isinf(gap)).sum())
            largest, total = max(largest, float(gap.max())), total + float(gap.sum())
            gap_squares += _sum_of_squares(gap)
    relative = sqrt(gap_squares / squares) if squares else None if gap_squares else 0.0
    return Distance(differing, largest, total / (prod(a.entries[key_a].shape) or 1), relative)
