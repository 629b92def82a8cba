"""The values of the datasets in a copy: writing new ones, and searching those that HDF5 copied."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any, NamedTuple, Self

import h5py
import numpy as np

from ckptinspect.errors import CkptError
from ckptinspect.formats.keras.hdf5 import band_elements
from ckptinspect.model.plan import Item
from ckptinspect.protos import slices
from ckptinspect.storage.location import CHUNK_BYTES
from ckptinspect.values.output import OutputValues


def overwrite(dataset: Any, chunks: Iterable[bytes]) -> None:
    """Write little-endian elements in row-major order, a band at a time."""
    # Types that HDF5 lacks, such as bfloat16, are plain bytes to it. It converts the byte order of the others.
    stored_type = dataset.dtype if dataset.dtype.kind == "V" else dataset.dtype.newbyteorder("<")
    chunks = iter(chunks)
    pending = bytearray()
    for box, wanted in slices.bands(dataset.shape, 0, dataset.size, band_elements(dataset)):
        size = wanted.stop * stored_type.itemsize
        while len(pending) < size:
            pending += next(chunks)
        dataset[slices.index_of(box) or ...] = np.frombuffer(pending[:size], stored_type).reshape(slices.shape_of(box))
        del pending[:size]
    # A reader checks its checksum at the end.
    deque(chunks, 0)


class CopiedDataset(NamedTuple):
    """Where an item's bytes lie in the copy. `offset` is None unless they are in one plain run."""

    item: Item
    offset: int | None
    size: int
    is_big_endian: bool

    @classmethod
    def at(cls, copy: Any, name: bytes, item: Item) -> Self:
        dataset = h5py.h5d.open(copy.id, name)
        stored_type = dataset.get_type()
        is_big_endian = isinstance(stored_type, h5py.h5t.TypeFloatID) and stored_type.get_order() == h5py.h5t.ORDER_BE
        return cls(item, dataset.get_offset(), dataset.get_storage_size(), is_big_endian)


def search_copy(file: IO[bytes], datasets: Iterable[CopiedDataset], values: OutputValues) -> None:
    """Look for NaN. The copy is still in the system's cache, whereas the original may be on a server."""
    for item, offset, size, is_big_endian in datasets:
        if not size or not values.dtype(item).is_real_or_complex:
            continue
        if offset is not None:
            deque(values.watched(item, _read(file, offset, size), big_endian=is_big_endian), 0)
            continue
        # HDF5 can copy what it cannot decompress.
        with suppress(CkptError):
            deque(values.watched(item, values.source.chunks(item.key)), 0)


def _read(file: IO[bytes], offset: int, size: int) -> Iterator[bytes]:
    file.seek(offset)
    for start in range(0, size, CHUNK_BYTES):
        yield file.read(min(CHUNK_BYTES, size - start))
