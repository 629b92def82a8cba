"""Telling a moving average from a slot by its values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from ckptinspect.model.dtypes import Shape
from ckptinspect.model.source import Source

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array

_SAMPLE_ELEMENTS = 256
# An average lies nearer to its weight than this share of the weight's norm. A slot lies near zero.
_NEAR = 0.5
_LEAST_CORRELATION = 0.3
_MOST_WEIGHTS_COMPARED = 128
# Squares of larger values would overflow.
_LARGEST = 1e100


class Resemblance:
    """Compares small samples of an optimizer's tensors with those of the weights. Order may have mixed these up."""

    def __init__(self, source: Source, weights: Iterable[str]) -> None:
        self._source = source
        self._weights: dict[Shape, list[str]] = defaultdict(list)
        for weight in weights:
            self._weights[source.entries[weight].shape].append(weight)
        self._samples: dict[str, Array] = {}

    def is_near_a_weight(self, key: str) -> bool:
        """Raises `CkptError` if the values are not there."""
        from numpy.linalg import norm

        own = self._sample(key)
        return any(norm(own - weight) < _NEAR * norm(weight) for weight in self._samples_like(key))

    def follows_a_weight(self, key: str) -> bool:
        """Early in training, the average of a weight that started at zero is not yet near it, but varies with it."""
        from numpy.linalg import norm

        own = self._sample(key) - self._sample(key).mean()
        centred = (weight - weight.mean() for weight in self._samples_like(key))
        return any(own @ weight > _LEAST_CORRELATION * norm(own) * norm(weight) for weight in centred)

    def _samples_like(self, key: str) -> Iterator[Array]:
        return map(self._sample, self._weights[self._source.entries[key].shape][-_MOST_WEIGHTS_COMPARED:])

    def _sample(self, key: str) -> Array:
        import numpy as np

        if key not in self._samples:
            values = sample(self._source, key, _SAMPLE_ELEMENTS)
            self._samples[key] = np.nan_to_num(values, posinf=0, neginf=0).clip(-_LARGEST, _LARGEST)
        return self._samples[key]


def sample(source: Source, name: str, count: int) -> Array:
    """The tensor's first elements, as floats."""
    entry = source.entries[name]
    values = entry.dtype.to_array(b"".join(source.chunks(name, 0, min(entry.elements, count))))
    if values.dtype.kind == "c":
        values = abs(values)
    return values.astype(float)
