"""Telling a moving average from a slot by its values."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ckptinspect.errors import CkptError
from ckptinspect.model.source import Source

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array

_SAMPLE_ELEMENTS = 256
# An average lies nearer to its weight than this share of the weight's norm. A slot lies near zero.
_NEAR = 0.5


def resembles(source: Source, key: str, weight: str) -> bool | None:
    """Whether a small sample of the tensor lies close to the weight. None if the values are not there."""
    import numpy as np

    try:
        copy = sample(source, key, _SAMPLE_ELEMENTS)
        original = sample(source, weight, _SAMPLE_ELEMENTS)
    except CkptError:
        return None
    with np.errstate(all="ignore"):
        return bool(np.linalg.norm(copy - original) < _NEAR * np.linalg.norm(original))


def sample(source: Source, name: str, count: int) -> Array:
    """The tensor's first elements, as floats."""
    entry = source.entries[name]
    values = entry.dtype.to_array(b"".join(source.chunks(name, 0, min(entry.elements, count))))
    if values.dtype.kind == "c":
        values = abs(values)
    return values.astype(float)
