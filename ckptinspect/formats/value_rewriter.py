"""The rewriters whose copies can hold other types and values than the original's."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from ckptinspect.formats.writers import Rewriter
from ckptinspect.model.plan import Item
from ckptinspect.progress import Meter
from ckptinspect.values.casting import OutputValues


class ValueRewriter(Rewriter, ABC):
    """It takes each tensor's type and values from an `OutputValues`, so `strip --cast` works with it."""

    def write(self, out: Path, items: Sequence[Item], force: bool, meter: Meter) -> list[str]:
        return self.write_values(out, items, OutputValues(self.checkpoint.source, None, meter), force)

    @abstractmethod
    def write_values(self, out: Path, items: Sequence[Item], values: OutputValues, force: bool) -> list[str]:
        """Write the copy through `storage.atomic.staged`. Returns notes for the user."""
