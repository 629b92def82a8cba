"""One HDF5 file, alone or inside a zip. Links and storage that lead to other files are never followed."""

import io
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

from ckptinspect.errors import COPY_AGAIN, CkptError, DamagedError
from ckptinspect.formats import dtypes
from ckptinspect.model import Entry, limits
from ckptinspect.readers.archive import Archive
from ckptinspect.storage.location import CHUNK_BYTES, Location, RangeFile
from ckptinspect.text import decode_name

# On an average that `strip` kept without the rest of its optimizer's list: the key of its owner.
AVERAGE_MARK = "ckptinspect_average_of"


@dataclass
class KerasRecord:
    """What a Keras file says about its model, for the classifier and the audit."""

    legacy: bool = False
    version: str = ""
    model_config: Any = None
    training_config: Any = None
    # The `name` attribute of each `vars` group.
    group_names: dict[str, str] = field(default_factory=dict)
    # Groups and datasets by when they were written, which is the model's order.
    order: dict[str, int] = field(default_factory=dict)
    # Legacy files: each group's datasets, in the order of its `weight_names`.
    weight_names: dict[str, list[str]] = field(default_factory=dict)
    absent: list[str] = field(default_factory=list)
    averages: dict[str, str] = field(default_factory=dict)


def text_of(value: Any) -> str:
    return decode_name(value) if isinstance(value, bytes) else str(value)


def name_list(group: Any, attribute: str) -> list[str]:
    """Keras splits a list that passes HDF5's 64 kB bound into `name0`, `name1` and so on."""
    parts = [attribute] if attribute in group.attrs else [f"{attribute}{n}" for n in range(len(group.attrs))]
    return [text_of(name) for part in parts if part in group.attrs for name in group.attrs[part]]


class Hdf5File:
    def __init__(self, location: Location, archive: Archive | None = None, member: str = "") -> None:
        self.location, self._archive, self._member = location, archive, member
        self._base = archive.offset_of(member) if archive else 0
        self.entries: dict[str, Entry] = {}
        self.groups: dict[str, Any] = {}
        self.addresses: dict[str, int] = {}
        self.outside: list[str] = []
        self.averages: dict[str, str] = {}
        self._offsets: dict[str, int] = {}
        with self.translating():
            self._walk()

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError) as error:
            cause = "is cut short" if "truncated" in str(error) else f"is damaged ({str(error)[:100]})"
            raise DamagedError(f"{self.location}: the HDF5 file {cause}. {COPY_AGAIN}") from None

    @cached_property
    def root(self) -> Any:
        import h5py

        archive, base = self._archive, self._base
        file = io.BytesIO(archive.read(self._member)) if archive and base is None else self.location.open()

        def read(offset: int, size: int) -> bytes:
            file.seek((base or 0) + offset)
            return file.read(size)

        weakref.finalize(self, file.close)
        root = h5py.File(RangeFile(read, archive.members[self._member].file_size) if archive and base else file, "r")
        # At the latest on exit: HDF5 crashes if it closes a file after Python has gone.
        weakref.finalize(self, root.close)
        return root

    def _walk(self) -> None:
        import h5py

        pending, seen = [("", self.root)], {self.root["/"].id}
        while pending:
            path, group = pending.pop()
            self.groups[path] = group
            if path.count("/") > limits.NESTING:
                raise ValueError(f"groups nest deeper than the limit of {limits.NESTING}")
            for raw in group.id:
                key, link = f"{path}/{decode_name(raw)}".lstrip("/"), group.id.links.get_info(raw)
                if link.type != h5py.h5l.TYPE_HARD:
                    # A soft link repeats a name within the file, and can pass through an external one.
                    self.outside += [key] * (link.type != h5py.h5l.TYPE_SOFT)
                    continue
                item, self.addresses[key] = group[raw], link.u
                if isinstance(item, h5py.Dataset):
                    self._add_dataset(key, item)
                elif isinstance(item, h5py.Group) and item.id not in seen:
                    seen.add(item.id)
                    pending.append((key, item))

    def _add_dataset(self, key: str, dataset: Any) -> None:
        stored_type, shape = dataset.dtype, tuple(dataset.shape or ())
        dtype = "string" if stored_type.kind in "SO" else stored_type.name
        if stored_type.kind == "V" and "dtype" in dataset.attrs:
            named = text_of(dataset.attrs["dtype"])
            dtype = named if dtypes.width(named) == stored_type.itemsize else dtype
        dtype = dtype if dtype in dtypes.BY_NAME else f"unknown({dtype})"
        if "optimizer" in key and AVERAGE_MARK in dataset.attrs:
            self.averages[key] = text_of(dataset.attrs[AVERAGE_MARK])
        elsewhere = dataset.is_virtual or dataset.external
        stored = 0 if elsewhere else dataset.id.get_storage_size()
        entry = self.entries[key] = Entry(key, dtype, shape, dtypes.byte_size(dtype, shape, stored), stored)
        if elsewhere:
            self.outside.append(key)
        elif self._base is not None and stored == entry.bytes and stored_type.byteorder != ">":
            offset = dataset.id.get_offset()
            if offset is not None and self._base + offset + stored <= self.location.size:
                self._offsets[key] = self._base + offset

    def dataset(self, key: str) -> Any:
        if key in self.outside:
            raise CkptError(f"{self.location}: the values of {key} lie in another file, which we do not open.")
        return self.root[key]

    def chunks(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        width = dtypes.width(entry.dtype)
        if entry.name in self._offsets:
            yield from self.location.stream(self._offsets[entry.name] + start * width, (stop - start) * width)
            return
        row = prod(entry.shape[1:])
        step, end = max(CHUNK_BYTES // (row * width), 1), -(-stop // row)
        with self.translating():
            dataset = self.dataset(entry.name)
            if row * width > limits.DECOMPRESSED_BYTES or (entry.bytes or 0) > limits.CONSTANT_BYTES:
                raise ValueError(f"{entry.name} unpacks to more than the limit")
            for top in range(start // row, end, step):
                data = (dataset[top : min(top + step, end)] if entry.shape else dataset[...]).tobytes()
                data = data[max(start - top * row, 0) * width : (stop - top * row) * width]
                yield dtypes.swap_bytes(data, entry.dtype) if dataset.dtype.byteorder == ">" else data

    def strings(self, key: str) -> list[bytes]:
        with self.translating():
            return [bytes(value) for value in self.dataset(key)[...].flat]
