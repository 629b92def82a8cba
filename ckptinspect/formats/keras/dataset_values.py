"""The values of the datasets in a copy: writing new ones, and searching those that HDF5 copied."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import prod
from typing import IO, Any, NamedTuple, Self

import h5py
import numpy as np

from ckptinspect.errors import CkptError
from ckptinspect.model.plan import Item
from ckptinspect.storage.location import CHUNK_BYTES
from ckptinspect.values.output import OutputValues


def overwrite(dataset: Any, chunks: Iterable[bytes]) -> None:
    """Write little-endian elements in row-major order, a band of whole rows at a time."""
    # Types that HDF5 lacks, such as bfloat16, are plain bytes to it. It converts the byte order of the others.
    stored_type = dataset.dtype if dataset.dtype.kind == "V" else dataset.dtype.newbyteorder("<")
    if not dataset.shape:
        dataset[...] = np.frombuffer(b"".join(chunks), stored_type).reshape(())
        return
    row_count, *row_shape = dataset.shape
    row_bytes = prod(row_shape) * stored_type.itemsize
    pending = bytearray()
    top = 0
    for chunk in chunks:
        pending += chunk
        rows = len(pending) // row_bytes
        if rows and (len(pending) >= CHUNK_BYTES or top + rows == row_count):
            band = np.frombuffer(pending[: rows * row_bytes], stored_type)
            dataset[top : top + rows] = band.reshape(rows, *row_shape)
            del pending[: rows * row_bytes]
            top += rows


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
