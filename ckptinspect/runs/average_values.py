"""The means of tensors, computed a block at a time as the writer asks for them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ckptinspect.errors import CkptError
from ckptinspect.model import dtypes
from ckptinspect.model.dtypes import Kind
from ckptinspect.model.variable import Variable
from ckptinspect.runs.average_inputs import Input
from ckptinspect.values.blocks import as_blocks, blocks
from ckptinspect.values.output import NewValues
from ckptinspect.values.reading import read_tensors
from ckptinspect.values.rounding import rounded

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array

# Real and imaginary parts are averaged as floats.
_PART_TYPES = {"complex64": "float32", "complex128": "float64"}


class Means(NewValues):
    """Reading raises `CkptError` at a NaN, or at an infinity that not every checkpoint has."""

    def __init__(self, checkpoints: Sequence[Input], variables: Iterable[Variable]) -> None:
        self.inputs = [file for checkpoint, _ in checkpoints for file in checkpoint.source.inputs]
        self._checkpoints = checkpoints
        self._variables = {variable.name: variable for variable in variables}

    def covers(self, key: str) -> bool:
        return key in self._variables

    def read(self, keys: Sequence[str]) -> Iterator[Iterable[bytes]]:
        reads = [read_tensors(one.source, [own[key] for key in keys]) for one, own in self._checkpoints]
        for key, *chunks in zip(keys, *reads, strict=True):
            yield self._chunks(self._variables[key], chunks)

    def _chunks(self, variable: Variable, stored: Sequence[Iterable[bytes]]) -> Iterator[bytes]:
        dtype = dtypes.named(variable.dtype)
        part_type = dtypes.named(_PART_TYPES.get(dtype.name, dtype.name))
        for arrays in zip(*(as_blocks(chunks, dtype, variable.elements) for chunks in stored), strict=True):
            with np.errstate(all="ignore"):
                mean = rounded(self._mean(variable, [array.view(part_type.numpy) for array in arrays]), part_type)
            yield mean.tobytes()

    def _mean(self, variable: Variable, arrays: Sequence[Array]) -> Array:
        first, *others = arrays
        mean = first.astype(np.float64)
        for array in others:
            mean += array.astype(np.float64, copy=False)
        mean /= len(arrays)
        is_finite = np.isfinite(mean)
        if not is_finite.all():
            self._require_usable(variable, arrays)
            # The sum of float64 values can overflow where their mean does not.
            mean = np.where(is_finite, mean, sum(array.astype(np.float64) / len(arrays) for array in arrays))
        if first.dtype == np.float64:
            # A sum of these is inexact, and a frozen weight must come out as it went in.
            mean = np.where(np.all([array == first for array in others], axis=0), first, mean)
        return mean

    def _require_usable(self, variable: Variable, arrays: Sequence[Array]) -> None:
        wide = np.array([array.astype(np.float64) for array in arrays])
        # An infinity that never changes is a part of the model, as in an attention mask.
        changes = (wide != wide[0]).any(axis=0)
        for what, is_bad in (("NaN", np.isnan(wide)), ("Inf", np.isinf(wide) & changes)):
            paths = [one.path for (one, _), row in zip(self._checkpoints, is_bad, strict=True) if row.any()]
            if paths:
                hint = (
                    "Remove this checkpoint from the list. Run `ckptinspect history` on the run to see which "
                    "checkpoints are good."
                )
                raise CkptError(f"{variable.label} contains {what}", where=paths[0], hint=hint)


def differs(checkpoints: Sequence[Input], key: str) -> bool:
    """Whether a tensor's values are known not to be the same in all. Reading them also finds any damage."""
    places = [(checkpoint.source, keys[key]) for checkpoint, keys in checkpoints]
    last_source, _ = places[-1]
    dtype = last_source.entries.dtype(key)
    if dtype.kind is Kind.STRING:
        return len({tuple(source.strings(own_key)) for source, own_key in places}) > 1
    if not dtype.has_numbers:
        return False
    side_by_side = zip(*(blocks(source, own_key) for source, own_key in places), strict=True)
    return sum(len({array.tobytes() for array in arrays}) > 1 for arrays in side_by_side) > 0
