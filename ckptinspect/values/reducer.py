"""What a statistic must do to run on a pass over values. This module needs no NumPy, so `verify` loads none."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array, DType

Statistic = TypeVar("Statistic")


class Reducer(ABC, Generic[Statistic]):
    """Sees one tensor a block at a time, and keeps only a few numbers."""

    @abstractmethod
    def update(self, block: Array) -> None:
        """Take in the next elements, as a flat array."""

    def update_stored(self, chunk: bytes, dtype: DType) -> None:
        """Take in the next elements as they are stored. A reducer overrides this if it need not decode them."""
        self.update(dtype.to_array(chunk))

    @abstractmethod
    def result(self) -> Statistic: ...
