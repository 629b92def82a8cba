"""The values of a planned write. Every writer takes them from here."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from ckptinspect.model.dtypes import DType
from ckptinspect.model.plan import Item
from ckptinspect.model.source import Source
from ckptinspect.progress import Meter
from ckptinspect.storage.location import Location
from ckptinspect.text import some_of
from ckptinspect.values.batches import read_batches
from ckptinspect.values.nan import NanSearch
from ckptinspect.values.reading import read_tensors


class NewValues(ABC):
    """Values to write in place of some of a source's own. Each tensor keeps its type and shape."""

    # The files that the values come from.
    inputs: list[Location]

    @abstractmethod
    def covers(self, key: str) -> bool:
        """Whether this tensor gets new values. It must be of a plain type, and not empty."""

    @abstractmethod
    def read(self, keys: Sequence[str]) -> Iterator[Iterable[bytes]]:
        """For each key in turn, whole elements as little-endian bytes in row-major order. A key may be read again."""


@dataclass(frozen=True)
class OutputValues:
    """A writer must `read` an item that `is_new`. It may copy any other as it is stored, through `watched`."""

    source: Source
    meter: Meter
    new: NewValues | None = None
    # What `new` has in front of the keys of `source`.
    prefix: str = ""
    # The labels of the tensors in which NaN was seen, by their keys.
    with_nan: dict[str, str] = field(default_factory=dict)

    @property
    def inputs(self) -> list[Location]:
        """What the output may not replace."""
        return self.source.inputs + (self.new.inputs if self.new else [])

    def of_part(self, part: Source, prefix: str) -> Self:
        """The same values, for the writer of one of the source's files, whose keys lack `prefix`."""
        return replace(self, source=part, prefix=self.prefix + prefix)

    def dtype(self, item: Item) -> DType:
        """The type that the item is written in."""
        return self.source.entries.dtype(item.key)

    def is_new(self, item: Item) -> bool:
        """Whether its values are not stored in the source, under any key."""
        return self.new is not None and self.new.covers(self.prefix + item.key)

    def read(self, items: Sequence[Item]) -> Iterator[tuple[Item, Iterator[bytes]]]:
        """Each item with its chunks, which count as progress when they are taken."""
        for item, chunks in zip(items, self.chunks_of(items), strict=True):
            yield item, self.watched(item, self.metered(chunks))

    def chunks_of(self, items: Sequence[Item]) -> Iterator[Iterable[bytes]]:
        """As `read`, for a writer that calls `watched` and counts its progress itself."""
        stored = read_tensors(self.source, [item.key for item in items if not self.is_new(item)])
        if self.new is None:
            return stored
        new = self.new.read([self.prefix + item.key for item in items if self.is_new(item)])
        return (next(new if self.is_new(item) else stored) for item in items)

    def tiny(self, items: Sequence[Item]) -> dict[str, bytes]:
        """By key, the stored bytes of some of the items, which have no NaN and need no `watched`.

        Give it at most `BATCH_TENSORS` items. The writer counts their progress, and reads the others as usual.
        """
        contents: dict[str, bytes] = {}
        for batch in read_batches(self.source, [item.key for item in items if not self.is_new(item)]):
            if not NanSearch(batch.dtype, big_endian=False, header_bytes=0).finds_in(b"".join(batch.contents)):
                contents.update(zip(batch.names, batch.contents, strict=True))
        return contents

    def digest(self, item: Item) -> bytes:
        """Tells whether two tied tensors still get the same values."""
        digest = hashlib.sha256()
        for chunk in next(self.chunks_of([item])):
            digest.update(chunk)
        return digest.digest()

    def metered(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self.meter.add(len(chunk))
            yield chunk

    def watched(
        self, item: Item, chunks: Iterable[bytes], *, big_endian: bool = False, header_bytes: int = 0
    ) -> Iterator[bytes]:
        """The same chunks, searched for NaN as they pass."""
        search = NanSearch(self.source.entries.dtype(item.key), big_endian, header_bytes)
        for chunk in chunks:
            if search.finds_in(chunk):
                self.with_nan[self.prefix + item.key] = item.variable.label
            yield chunk

    def nan_warning(self) -> list[str]:
        """For after the write."""
        if not self.with_nan:
            return []
        advice = "If training diverged, run `ckptinspect history` on the run folder to find the last good checkpoint."
        return [f"The result contains NaN in {some_of(self.with_nan.values())}. {advice}"]
