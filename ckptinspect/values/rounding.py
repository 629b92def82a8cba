"""Rounding float64 to a narrower float, once."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ckptinspect.model.dtypes import DType

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array


def rounded(values: Array, dtype: DType) -> Array:
    """The nearest values of the type, with ties going to the even one."""
    if dtype.numpy.type.__module__ == "numpy":
        return values.astype(dtype.numpy)
    # Other types are reached through float32, where a value could land on a tie and then be rounded the wrong way.
    # So an inexact float32 is cut towards zero and made odd, which no tie is.
    single = values.astype(np.float32)
    is_inexact = single != values
    bits = single.view(np.uint32)
    bits -= np.abs(single) > np.abs(values)
    bits |= is_inexact
    return single.astype(dtype.numpy)
