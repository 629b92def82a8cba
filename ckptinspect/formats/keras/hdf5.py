"""One HDF5 file, alone or inside a zip. Links and storage that lead to other files are never followed."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any, NamedTuple

import h5py

from ckptinspect.errors import COPY_AGAIN, CkptError, DamagedError, LimitError, is_disk_full
from ckptinspect.formats.archive import Archive
from ckptinspect.formats.keras.heap_check import HeapCheck
from ckptinspect.formats.keras.links import Link, key_of_path
from ckptinspect.formats.keras.names import AVERAGE_MARK, WEIGHTS_MEMBER
from ckptinspect.formats.keras.superblock import HEAD_BYTES, read_superblock
from ckptinspect.model import dtypes, limits
from ckptinspect.model.dtypes import DType, Shape
from ckptinspect.model.table import Entry
from ckptinspect.protos import slices
from ckptinspect.storage.location import CHUNK_BYTES, Location, RangeFile
from ckptinspect.text import decode_name, encode_name, format_bytes

_USE_H5PY = "Read it with h5py."
# One bit for each kind of message in an object's header. Only a dataset has a dataspace (1) or a layout (8).
_DATASET_MESSAGES = 1 << 1 | 1 << 8
_LARGEST_BAND_BYTES = 64 << 20


class Dataset(NamedTuple):
    """`offset` is set where the values lie in the file as they are, so that h5py is not needed to read them."""

    dtype: DType
    shape: Shape
    stored_bytes: int
    offset: int | None


def text_of(value: Any) -> str:
    return decode_name(value) if isinstance(value, bytes) else str(value)


def name_list(group: Any, attribute: str) -> list[str]:
    """Keras splits a list that exceeds HDF5's limit of 64 kB into `name0`, `name1` and so on."""
    parts = [attribute] if attribute in group.attrs else [f"{attribute}{n}" for n in range(len(group.attrs))]
    return [text_of(name) for part in parts if part in group.attrs for name in group.attrs[part]]


def child_path(path: str, name: str) -> str:
    return f"{path}/{name}".lstrip("/")


def band_elements(dataset: Any) -> int:
    """How much to read or write at a time. HDF5 unpacks a chunk to reach any of it, so bands hold whole chunks."""
    width: int = dataset.dtype.itemsize
    chunk_shape: Shape = dataset.chunks or ()
    axis = next((axis for axis, length in enumerate(chunk_shape) if length > 1), None)
    if axis is None:
        return CHUNK_BYTES // width
    shape: Shape = dataset.shape
    side_by_side = max(min(chunk_shape[axis], shape[axis]) * prod(shape[axis + 1 :]), 1)
    whole_chunks = side_by_side * max(CHUNK_BYTES // width // side_by_side, 1)
    most_bytes = min(max(_LARGEST_BAND_BYTES, prod(chunk_shape) * width), limits.DECOMPRESSED_BYTES)
    return min(whole_chunks, most_bytes // width)


class Hdf5File:
    """With an `archive`, the file is its weights member. With a `prefix`, every key starts with that group.

    Attributes:
        addresses: Where each group and dataset starts in the file.
        links: The soft links, and the further names of groups. A dataset is listed under each of its hard links.
        outside: The links and datasets that lead to other files.
        averages: The owner of each dataset that `strip` marked as an average.
    """

    def __init__(self, location: Location, archive: Archive | None = None, prefix: str = "") -> None:
        self.location = location
        self.prefix = prefix
        self.datasets: dict[str, Dataset] = {}
        self.groups: dict[str, Any] = {}
        self.addresses: dict[str, int] = {}
        self.links: dict[str, Link] = {}
        self.outside: list[str] = []
        self.averages: dict[str, str] = {}
        # Where it starts in the file at `location`. None if it is compressed there.
        self._start = archive.offset_of(WEIGHTS_MEMBER) if archive else 0
        self._open(archive)
        with self.reporting_damage():
            self._walk()

    def _open(self, archive: Archive | None) -> None:
        is_compressed = self._start is None
        file = archive.unpacked(WEIGHTS_MEMBER) if archive and is_compressed else self.location.open()
        close_file = weakref.finalize(self, file.close)
        start = self._start or 0

        def read(offset: int, size: int) -> bytes:
            file.seek(start + offset)
            return file.read(size)

        size = archive.members[WEIGHTS_MEMBER].file_size if archive else self.location.size
        superblock = read_superblock(read(0, HEAD_BYTES))
        if size < superblock.file_bytes:
            raise DamagedError("the HDF5 file is truncated", where=self.location, hint=COPY_AGAIN)
        self._heaps = HeapCheck(read, size, superblock.length_bytes)
        with self.reporting_damage():
            self.root = h5py.File(RangeFile(self._heaps.read, size), "r")
        # At the latest on exit: HDF5 crashes if it closes a file after Python has gone.
        self._closers = (weakref.finalize(self, self.root.close), close_file)

    def close(self) -> None:
        for close in self._closers:
            close()

    @contextmanager
    def reporting_damage(self, fault: str = "the HDF5 file is damaged") -> Iterator[None]:
        """For calls to h5py, which raises many kinds of error."""
        try:
            yield
        except (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError) as error:
            if is_disk_full(error):
                raise  # from the copy that is being written
            self.location.confirm_unchanged()
            cause = f"{fault} ({str(error)[:100]})"
            raise DamagedError(cause, where=self.location, hint=COPY_AGAIN) from None

    def _walk(self) -> None:
        pending = [(self.prefix, self.root)]
        seen = {self.root["/"].id: self.prefix}
        while pending:
            path, group = pending.pop()
            self.groups[path] = group
            if path in (self.prefix, "model_weights"):
                _check_strings(group.attrs)
            if path.count("/") > limits.NESTING:
                cause = f"its groups are nested deeper than the limit of {limits.NESTING} levels"
                raise LimitError(cause, where=self.location, hint=_USE_H5PY)
            for name in group.id:
                key = child_path(path, decode_name(name))
                link = group.id.links.get_info(name)
                if link.type == h5py.h5l.TYPE_SOFT:
                    # It is not followed, as it can pass through an external link.
                    stored = group.id.links.get_val(name)
                    self.links[key] = Link(key_of_path(decode_name(stored), path, self.prefix), stored)
                    continue
                if link.type != h5py.h5l.TYPE_HARD:
                    self.outside.append(key)
                    continue
                self.addresses[key] = link.u
                member = group[name]
                if isinstance(member, h5py.Dataset):
                    self._add_dataset(key, member)
                elif isinstance(member, h5py.Group) and member.id in seen:
                    self.links[key] = Link(seen[member.id])
                elif isinstance(member, h5py.Group):
                    seen[member.id] = key
                    pending.append((key, member))
                elif h5py.h5o.get_info(member.id).hdr.mesg.present & _DATASET_MESSAGES:
                    # HDF5 takes what is left of it for a named type, and crashes on copying that.
                    raise ValueError(f"the dataset {key} has an incomplete header")

    def _add_dataset(self, key: str, dataset: Any) -> None:
        dtype = _dtype_of(dataset)
        # A null dataspace has no shape and no elements.
        stored_shape = dataset.shape
        shape = (0,) if stored_shape is None else tuple(stored_shape)
        if "optimizer" in key and AVERAGE_MARK in dataset.attrs:
            self.averages[key] = text_of(dataset.attrs[AVERAGE_MARK])
        if dataset.is_virtual or dataset.external:
            self.outside.append(key)
            self.datasets[key] = Dataset(dtype, shape, 0, None)
            return
        stored_bytes = dataset.id.get_storage_size()
        own_offset = dataset.id.get_offset()
        is_whole = stored_bytes == dtype.size_of(shape)
        if own_offset is not None:
            self._heaps.trusted.add(own_offset)
            # HDF5 can store numbers in widths that NumPy lacks.
            if dtype.has_numbers and not is_whole and stored_bytes != prod(shape) * dataset.id.get_type().get_size():
                raise ValueError(f"the size of {key} does not match its shape")
        is_plain = is_whole and dataset.dtype.byteorder != ">"
        offset = self._offset_of(own_offset, stored_bytes) if is_plain else None
        self.datasets[key] = Dataset(dtype, shape, stored_bytes, offset)

    def _offset_of(self, own_offset: int | None, size: int) -> int | None:
        """None unless it lies in one run of bytes."""
        if self._start is None or own_offset is None or self._start + own_offset + size > self.location.size:
            return None
        return self._start + own_offset

    def dataset(self, key: str) -> Any:
        if key in self.outside:
            raise CkptError(
                f"the values of {key} are stored in another file, and ckptinspect does not open external HDF5 files",
                where=self.location,
            )
        return self.root[self.path_of(key)]

    def path_of(self, key: str) -> bytes:
        """A key's path within the file."""
        return encode_name("/" + key.removeprefix(self.prefix).lstrip("/"))

    def chunks(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        """Through h5py, a band at a time."""
        width = entry.dtype.width
        step = max(CHUNK_BYTES // width, 1)
        with self.reporting_damage():
            dataset = self._readable(entry.name)
            for box, wanted in slices.bands(entry.shape, start, stop, band_elements(dataset)):
                values = dataset[slices.index_of(box) or ...].reshape(-1)[wanted]
                for first in range(0, len(values), step):
                    data = values[first : first + step].tobytes()
                    yield entry.dtype.swap_bytes(data) if dataset.dtype.byteorder == ">" else data
                del values  # before the next band is read

    def strings(self, key: str) -> list[bytes]:
        with self.reporting_damage():
            dataset = self._readable(key)
            if not dataset.size:
                return []
            if dataset.size > limits.ENTRIES:
                cause = f"{key} exceeds the limit of {limits.ENTRIES:,} strings"
                raise LimitError(cause, where=self.location, hint=_USE_H5PY)
            return [bytes(value) for value in dataset[...].flat]

    def _readable(self, key: str) -> Any:
        dataset = self.dataset(key)
        if missing := _missing_filters(dataset):
            cause = f"{key} is compressed with the HDF5 filter {missing[0]}, which is not installed"
            raise LimitError(cause, where=self.location, hint="Set HDF5_PLUGIN_PATH to a folder that has it.")
        # HDF5 makes up the values that were never written, so a small file can claim any number.
        if dataset.nbytes - self.datasets[key].stored_bytes > limits.CONSTANT_BYTES:
            cause = f"{key} unpacks to more than the limit of {format_bytes(limits.CONSTANT_BYTES)}"
            raise LimitError(cause, where=self.location, hint=_USE_H5PY)
        return dataset


def _check_strings(attributes: Any) -> None:
    """Keras reads some that we have no use for, such as `backend`. Reading them shows whether the heap has them."""
    for name in attributes:
        if attributes.get_id(name).get_type().get_class() == h5py.h5t.STRING:
            _ = attributes[name]


def _missing_filters(dataset: Any) -> list[int]:
    """The numbers of the compression plugins that it needs, and that are not installed."""
    properties = dataset.id.get_create_plist()
    numbers = [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
    return [number for number in numbers if not h5py.h5z.filter_avail(number)]


def _dtype_of(dataset: Any) -> DType:
    stored_type = dataset.dtype
    if h5py.check_string_dtype(stored_type):
        return dtypes.STRING
    # HDF5 has no bfloat16 or float8, so Keras stores their bytes and names the type in an attribute.
    if stored_type.kind == "V" and "dtype" in dataset.attrs:
        named = dtypes.named(text_of(dataset.attrs["dtype"]))
        if named.width == stored_type.itemsize:
            return named
    return dtypes.BY_NAME.get(stored_type.name) or dtypes.unknown(stored_type.name)
