"""Telling a moving average from a slot by its values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from itertools import takewhile
from math import prod
from typing import TYPE_CHECKING, NamedTuple

from ckptinspect.classify.ledger import Ledger
from ckptinspect.errors import CkptError
from ckptinspect.model.dtypes import Shape
from ckptinspect.model.source import Source

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array

_SAMPLE_ELEMENTS = 256
# An average differs from its weight by less than this fraction of the weight's norm. A slot is close to zero.
_NEAR = 0.5
_LEAST_CORRELATION = 0.3
_TENSORS_JUDGED = 4
# Squares of larger values would overflow.
_LARGEST = 1e100


class Pass(Enum):
    """What the values show of an optimizer's first tensor for each weight."""

    AVERAGES = auto()
    SLOTS = auto()
    DOUBTFUL = auto()
    UNREAD = auto()


class AverageCount(NamedTuple):
    """How many averages lead an optimizer's list."""

    least: int
    most: int


class _Samples(NamedTuple):
    """Of the weights of one shape, a row for each. The norms are of the rows, and of the rows less their means."""

    rows: Array
    norms: Array
    centered: Array
    centered_norms: Array


class Resemblance:
    """Compares a small sample of a tensor with every weight of its shape, as order may have mixed those up."""

    def __init__(self, ledger: Ledger, weights: Iterable[str]) -> None:
        self._ledger = ledger
        self._weights: dict[Shape, list[str]] = defaultdict(list)
        for key in filter(ledger.can_train, weights):
            self._weights[ledger.shape(key)].append(key)
        self._samples: dict[Shape, _Samples] = {}

    def judge_pass(self, keys: Sequence[str]) -> Pass:
        """By its largest tensors. A matrix starts at random values, so its average is near it from the first step."""
        largest = sorted(keys, key=lambda key: prod(self._ledger.shape(key)), reverse=True)[:_TENSORS_JUDGED]
        if not largest:
            return Pass.UNREAD
        matrices = list(filter(self._is_like_a_matrix, largest))
        try:
            if any(map(self._is_near_a_weight, matrices or largest)):
                return Pass.AVERAGES
            if not matrices and any(map(self._follows_a_weight, largest)):
                return Pass.DOUBTFUL
        except CkptError:
            return Pass.UNREAD
        return Pass.SLOTS

    def count_averages(self, keys: Sequence[str]) -> AverageCount:
        """They reach at least to the last tensor that is near a weight, and at most to the next matrix that is not."""
        least = 0
        try:
            for count, key in enumerate(keys, start=1):
                if self._ledger.shape(key) and self._is_near_a_weight(key):
                    least = count
            possible = list(takewhile(lambda key: not self._is_like_a_matrix(key), keys[least:]))
            if not least and not any(map(self._follows_a_weight, possible)):
                return AverageCount(0, 0)
        except CkptError:
            return AverageCount(0, 0)
        return AverageCount(least, least + len(possible))

    def _is_like_a_matrix(self, key: str) -> bool:
        shape = self._ledger.shape(key)
        return len(shape) > 1 and bool(self._weights[shape])

    def _is_near_a_weight(self, key: str) -> bool:
        weights = self._weights_like(key)
        own = self._sample(key)
        # One product gives every distance, which matters where thousands of weights have the same shape.
        squared_distances = weights.norms**2 - 2 * (weights.rows @ own) + own @ own
        return bool((squared_distances < (_NEAR * weights.norms) ** 2).any())

    def _follows_a_weight(self, key: str) -> bool:
        """Early in training, the average of a weight that started at zero is not yet near it, but varies with it."""
        from numpy.linalg import norm

        own = self._sample(key)
        if not own.size:
            return False
        own = own - own.mean()
        weights = self._weights_like(key)
        return bool((weights.centered @ own > _LEAST_CORRELATION * norm(own) * weights.centered_norms).any())

    def _weights_like(self, key: str) -> _Samples:
        import numpy as np

        shape = self._ledger.shape(key)
        if shape not in self._samples:
            samples = list(map(self._sample, self._weights[shape]))
            rows = np.reshape(samples, (len(samples), min(prod(shape), _SAMPLE_ELEMENTS)))
            centered = rows - rows.mean(axis=1, keepdims=True) if rows.size else rows
            self._samples[shape] = _Samples(
                rows, np.linalg.norm(rows, axis=1), centered, np.linalg.norm(centered, axis=1)
            )
        return self._samples[shape]

    def _sample(self, key: str) -> Array:
        import numpy as np

        values: Array = np.nan_to_num(sample(self._ledger.source, key, _SAMPLE_ELEMENTS))
        return values.clip(-_LARGEST, _LARGEST)


def sample(source: Source, name: str, count: int) -> Array:
    """The tensor's first elements, as floats."""
    entry = source.entries[name]
    values = entry.dtype.to_array(b"".join(source.chunks(name, 0, min(entry.elements, count))))
    if values.dtype.kind == "c":
        values = abs(values)
    return values.astype(float)
