"""The extremes of every tensor in a batch, with a few calls to NumPy for them all."""

from itertools import repeat

import numpy as np

from ckptinspect.values.batches import Batch
from ckptinspect.values.statistics import Extremes, ExtremesReducer, widened


def batch_extremes(batch: Batch) -> dict[str, Extremes]:
    """By name. Empty unless the type is real or complex."""
    dtype = batch.dtype
    if not dtype.is_real_or_complex:
        return {}
    # Both parts of a complex number count, so it is viewed as two real ones.
    numbers = widened(dtype.to_array(b"".join(batch.contents)))
    numbers_in_element = numbers.itemsize // 8
    numbers = numbers.view(np.float64)
    counts = np.array(list(map(len, batch.contents))) // dtype.width * numbers_in_element
    starts = np.cumsum(counts) - counts
    with np.errstate(all="ignore"):
        lows = np.minimum.reduceat(numbers, starts)
        highs = np.maximum.reduceat(numbers, starts)
    fields = zip(lows.tolist(), highs.tolist(), repeat(0), repeat(0), repeat(None))
    # This is what `Extremes._make` does, without a Python call for each tensor.
    found: dict[str, Extremes] = dict(zip(batch.names, map(tuple.__new__, repeat(Extremes), fields), strict=True))
    # NaN and Inf show up in the minimum and maximum. The reducer counts and locates them.
    for index in np.flatnonzero(~(np.isfinite(lows) & np.isfinite(highs))):
        reducer = ExtremesReducer()
        reducer.update(dtype.to_array(batch.contents[index]))
        found[batch.names[index]] = reducer.result()
    return found
