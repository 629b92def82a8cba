"""The bytes of a copy's storages. Each tensor keeps its place in its storage, so ties and views survive."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from ckptinspect.errors import CkptError
from ckptinspect.formats.torch.containers import Container
from ckptinspect.formats.torch.storages import Storage
from ckptinspect.formats.torch.tensors import View
from ckptinspect.formats.torch.views import with_signs
from ckptinspect.model.plan import Item
from ckptinspect.storage.location import CHUNK_BYTES
from ckptinspect.values.output import OutputValues


class Placed(NamedTuple):
    """An item, and where it lies in the copy."""

    item: Item
    view: View


def is_substituted(item: Item, values: OutputValues) -> bool:
    """Whether it gets other values than its own."""
    return item.key != item.variable.name or values.is_new(item)


class Filler(NamedTuple):
    """`scratch` is a folder in which a storage can be put together."""

    container: Container
    values: OutputValues
    scratch: Path

    def chunks(self, storage: Storage, tensors: Sequence[Placed]) -> Iterator[bytes]:
        """`storage` is the copy's. Whatever `tensors` do not cover stays as it was."""
        tensors = self._distinct(tensors)
        if len(tensors) == 1 and tensors[0].view.is_contiguous and tensors[0].view.span == (0, storage.size):
            yield from self._stored(tensors[0])
            return
        with tempfile.TemporaryFile(dir=self.scratch) as file:
            file.writelines(self.container.records[storage.key].stream(0, storage.size))
            for tensor in tensors:
                _put(file, tensor.view, self._stored(tensor))
            file.seek(0)
            while chunk := file.read(CHUNK_BYTES):
                yield chunk

    def _distinct(self, tensors: Sequence[Placed]) -> list[Placed]:
        """One for each view. Those that take another's values come last, so that their views and ties follow."""
        by_view: dict[View, Placed] = {}
        for tensor in sorted(tensors, key=lambda tensor: not is_substituted(tensor.item, self.values)):
            first = by_view.setdefault(tensor.view, tensor)
            if first is tensor:
                continue
            if is_substituted(tensor.item, self.values) and self.values.digest(first.item) != self.values.digest(
                tensor.item
            ):
                raise self._tie_error(first.item, tensor.item)
            self.values.meter.add(tensor.item.variable.bytes or 0)
        return list(by_view.values())[::-1]

    def _tie_error(self, one: Item, other: Item) -> CkptError:
        tie = f"{one.variable.name} and {other.variable.name} are tied weights"
        if self.values.is_new(one):
            hint = "Use checkpoints that tie the same weights."
            return CkptError(f"{tie}, but their new values differ", where=self.container.location, hint=hint)
        hint = "Leave one average out with --exclude."
        return CkptError(f"{tie}, but their averages differ", where=self.container.location, hint=hint)

    def _stored(self, tensor: Placed) -> Iterator[bytes]:
        """Its values, with what reading does to them undone."""
        view = tensor.view
        for _, chunks in self.values.read([tensor.item]):
            for chunk in chunks:
                data = with_signs(view, chunk)
                yield view.dtype.swap_bytes(data) if self.container.is_big_endian else data


def _put(file: IO[bytes], view: View, chunks: Iterable[bytes]) -> None:
    """Write a view's elements, given in row-major order, to their places in its storage."""
    if view.is_contiguous:
        file.seek(view.span[0])
        file.writelines(chunks)
        return
    file.flush()
    width = view.dtype.width
    strides = [stride * width for stride in view.strides]
    done = 0
    for chunk in chunks:
        # Mapped anew for each chunk, which lets go of the pages.
        mapped = np.memmap(file, np.uint8, "r+")
        elements = np.frombuffer(chunk, f"V{width}")
        np.ndarray(view.shape, elements.dtype, mapped, view.span[0], strides).flat[done : done + len(elements)] = (
            elements
        )
        done += len(elements)
