"""The values of an export, with floats cast on the way."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ckptinspect.errors import CkptError
from ckptinspect.model import dtypes
from ckptinspect.model.dtypes import DType, Kind
from ckptinspect.model.plan import Item
from ckptinspect.model.source import Source
from ckptinspect.text import format_shape
from ckptinspect.values.output import OutputValues


@dataclass(frozen=True)
class CastValues(OutputValues):
    """Only an `Exporter` takes these. A `Rewriter` keeps each tensor's type."""

    cast: DType | None = None

    def dtype(self, item: Item) -> DType:
        """The type that the item is written in."""
        stored = self.source.entries.dtype(item.key)
        if self.cast is not None and stored.kind in (Kind.FLOAT, Kind.QUANTIZED) and stored.has_numbers:
            return self.cast
        if stored.kind is Kind.INTEGER and stored.name.startswith("q"):
            # Outside TensorFlow, `qint8` and its like are plain integers.
            return dtypes.named(stored.name.removeprefix("q"))
        return stored

    def read(self, items: Sequence[Item]) -> Iterator[tuple[Item, Iterator[bytes]]]:
        """Each item with its chunks."""
        for item, chunks in super().read(items):
            hint = "Cast to a wider type, such as bfloat16, or exclude this tensor."
            yield item, cast_chunks(self.source, item, chunks, self.dtype(item), hint)


def cast_chunks(source: Source, item: Item, chunks: Iterable[bytes], wanted: DType, hint: str) -> Iterator[bytes]:
    """The chunks of a float tensor in another type, and any others as they are. `hint` goes with an overflow."""
    stored = source.entries.dtype(item.key)
    if stored.kind not in (Kind.FLOAT, Kind.QUANTIZED) or wanted == stored:
        yield from chunks
        return
    position = 0
    for chunk in chunks:
        values = stored.to_array(chunk)
        with np.errstate(all="ignore"):
            if values.itemsize < 4:
                values = values.astype(np.float32)
            converted = values.astype(wanted.numpy)
            overflows = np.isfinite(values) & ~np.isfinite(converted)
        if overflows.any():
            first = int(overflows.argmax())
            index = [int(number) for number in np.unravel_index(position + first, item.variable.shape)]
            cause = (
                f"{item.variable.label} has the value {values[first]:g} at {format_shape(index)}, "
                f"which overflows {wanted}"
            )
            raise CkptError(cause, where=source.location, hint=hint)
        yield converted.tobytes()
        position += len(chunk) // stored.block_bytes * stored.block_elements
