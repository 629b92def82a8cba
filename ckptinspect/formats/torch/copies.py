"""A copy of one file from `torch.save`, in the same container, with some of its tensors."""

import io
import struct
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

from ckptinspect.errors import CkptError
from ckptinspect.formats.torch.containers import COUNT_BYTES, STORAGE_FOLDER, Container, LegacyContainer, ZipContainer
from ckptinspect.formats.torch.edits import USE_EXPORT, plan_edits
from ckptinspect.formats.torch.filling import Filler, Placed, is_substituted
from ckptinspect.formats.torch.marks import PICKLE_MEMBER
from ckptinspect.formats.torch.pickles import read_pickle
from ckptinspect.formats.torch.pickling import pickled
from ckptinspect.formats.torch.storages import Storage
from ckptinspect.model.plan import Item
from ckptinspect.text import some_of
from ckptinspect.values.output import OutputValues

# The first promises that offsets follow from the layout of PyTorch's own zip writer. The second is a hash of the file.
_STALE_RECORDS = (".format_version", ".data/serialization_id")
_ALIGNMENT = 64
_LARGEST_ALIGNMENT = 32 << 10
_ZIP64_FROM_BYTES = 1 << 30

_Filled = Iterable[tuple[Storage, Iterable[bytes]]]


class ContainerCopy:
    """Making one raises `CkptError` if the copy could not be right. `items` go by the names in `container.tensors`."""

    def __init__(self, container: Container, items: Sequence[Item], values: OutputValues) -> None:
        self._original = container
        self._values = values
        self._items = {item.name: item for item in items}
        if not container.pickle.is_fully_recorded:
            raise self._refusal("its pickle builds an object in a way that ckptinspect cannot rewrite")
        replacements, self.left_out = plan_edits(container, {item.variable.name: item.name for item in items})
        self._pickle = pickled(container.pickle.root, container.pickle.protocol, replacements)
        # Reading it back shows which storages it still needs, and that it holds just what was planned.
        self._copy = Container(container.location, read_pickle(io.BytesIO(self._pickle), len(self._pickle)))
        self._check_names()

    def _refusal(self, cause: str) -> CkptError:
        return CkptError(cause, where=self._original.location, hint=USE_EXPORT)

    def _check_names(self) -> None:
        names = {found.name for found in self._copy.tensors}
        if lost := sorted(self._items.keys() - names):
            raise self._refusal(f"{some_of(lost)} would be lost, because the containing object has to change")
        if extra := sorted(names - self._items.keys()):
            raise self._refusal(f"the data to drop is also stored as {some_of(extra)}")

    def lingering(self) -> list[str]:
        """The dropped tensors whose bytes stay, because a kept tensor that is not tied to them needs their storage."""
        kept = {item.variable.name for item in self._items.values()}
        kept_views = {found.tensor.view for found in self._original.tensors if found.name in kept}
        copied = set(self._copy.storages.values())
        return [
            found.name
            for found in self._original.tensors
            if (view := found.tensor.view) and view not in kept_views and view.storage in copied
        ]

    def write(self, path: Path) -> None:
        """This is not atomic, so `path` should come from `staged`."""
        with path.open("wb") as file:
            if isinstance(self._original, LegacyContainer):
                _write_legacy(file, self._original, self._pickle, list(self._filled(path.parent)))
            else:
                assert isinstance(self._original, ZipContainer)
                _write_zip(file, self._original, self._pickle, self._filled(path.parent))

    def _filled(self, scratch: Path) -> Iterator[tuple[Storage, Iterable[bytes]]]:
        tensors: dict[str, list[Placed]] = defaultdict(list)
        for found in self._copy.tensors:
            item, view = self._items[found.name], found.tensor.view
            if view is not None and view.dtype.width and view.size:
                tensors[view.storage.key].append(Placed(item, view))
            elif is_substituted(item, self._values) and item.variable.elements:
                raise self._refusal(
                    f"the values of {item.variable.name} cannot be replaced, because its type is not supported"
                )
        filler = Filler(self._original, self._values, scratch)
        for key, storage in self._copy.storages.items():
            yield storage, filler.chunks(storage, tensors[key])


def _write_legacy(
    file: IO[bytes], original: LegacyContainer, pickle: bytes, storages: Sequence[tuple[Storage, Iterable[bytes]]]
) -> None:
    file.writelines(original.location.stream(0, original.pickle_span[0]))
    file.write(pickle)
    file.write(pickled([storage.key for storage, _ in storages], original.pickle.protocol, {}))
    for storage, chunks in storages:
        file.write(storage.elements.to_bytes(COUNT_BYTES, "little"))
        file.writelines(chunks)


def _write_zip(file: IO[bytes], original: ZipContainer, pickle: bytes, storages: _Filled) -> None:
    alignment = _alignment_of(original)

    def add(name: str, size: int, chunks: Iterable[bytes]) -> None:
        member = zipfile.ZipInfo(original.folder + name)
        member.CRC = 0
        is_large = size >= _ZIP64_FROM_BYTES
        # An extra field pads the header, so that a mapped storage is aligned. Its own heading takes 4 bytes.
        padding = -(file.tell() + len(member.FileHeader(is_large)) + 4) % alignment
        member.extra = struct.pack("<2sH", b"FB", padding) + bytes(padding)
        with archive.open(member, "w", force_zip64=is_large) as stream:
            stream.writelines(chunks)
        member.extra = b""

    with zipfile.ZipFile(file, "w") as archive:
        add(PICKLE_MEMBER, len(pickle), [pickle])
        for name, record in original.other_records.items():
            if name not in (PICKLE_MEMBER, *_STALE_RECORDS) and not name.startswith(STORAGE_FOLDER):
                add(name, record.size, record.stream(0, record.size))
        for storage, chunks in storages:
            add(STORAGE_FOLDER + storage.key, storage.size, chunks)


def _alignment_of(original: ZipContainer) -> int:
    record = original.other_records.get(".storage_alignment")
    text = record.read() if record is not None and record.size < 8 else b""
    return int(text) if text.isdigit() and _ALIGNMENT < int(text) <= _LARGEST_ALIGNMENT else _ALIGNMENT
