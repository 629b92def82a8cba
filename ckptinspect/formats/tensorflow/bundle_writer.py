"""Writing a V2 bundle of one shard."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import IO

import numpy as np

from ckptinspect.errors import CkptError
from ckptinspect.formats.tensorflow.bundle import Bundle
from ckptinspect.formats.tensorflow.bundle_index import Piece
from ckptinspect.formats.tensorflow.bundle_values import encode_strings
from ckptinspect.formats.tensorflow.checksum import extend, mask
from ckptinspect.formats.tensorflow.file_names import shard_suffix
from ckptinspect.formats.tensorflow.sorted_table import Record, write_table
from ckptinspect.formats.tensorflow.store import Store
from ckptinspect.model import dtypes
from ckptinspect.model.dtypes import Shape
from ckptinspect.model.plan import Item
from ckptinspect.protos import slices
from ckptinspect.protos.dtype_numbers import number_of
from ckptinspect.protos.messages import shape_message
from ckptinspect.protos.tensorflow_pb2 import BundleEntryProto, BundleHeaderProto, DataType
from ckptinspect.storage.location import CHUNK_BYTES
from ckptinspect.text import encode_name
from ckptinspect.values.batches import BATCH_TENSORS
from ckptinspect.values.output import OutputValues


def write_bundle(
    prefix: Path, store: Store, items: Sequence[Item], strings: Mapping[str, bytes], values: OutputValues
) -> None:
    """`strings` are scalars to store in place of the original's. All else is checked as it is copied."""
    header = BundleHeaderProto(num_shards=1)
    header.version.producer = 1
    if isinstance(store, Bundle) and store.index.is_big_endian:
        header.endianness = 1
    with open(f"{prefix}{shard_suffix(0, 1)}", "wb") as shard:
        writer = _Writer(shard, values)
        for item, chunks in _with_values(store, items, values):
            if item.name in strings:
                writer.add_strings(item, [strings[item.name]])
            elif isinstance(chunks, bytes):
                assert isinstance(store, Bundle)
                writer.copy_tiny(store, item, chunks)
            elif isinstance(store, Bundle) and values.is_new(item):
                writer.replace(store, item, chunks, prefix.parent)
            elif isinstance(store, Bundle):
                writer.copy(store, item, chunks)
            else:
                writer.convert(store, item, values.watched(item, chunks))
    with open(f"{prefix}.index", "wb") as index:
        write_table(index, sorted([(b"", header.SerializeToString()), *writer.records]))


def _with_values(
    store: Store, items: Sequence[Item], values: OutputValues
) -> Iterator[tuple[Item, bytes | Iterable[bytes]]]:
    """Each item with its chunks. A tiny tensor of a bundle may come as its bytes, which are already checked."""
    stored = values.of_part(store, "")
    if values.new is not None or store.location.remote or not isinstance(store, Bundle):
        yield from zip(items, stored.chunks_of(items), strict=True)
        return
    for start in range(0, len(items), BATCH_TENSORS):
        part = items[start : start + BATCH_TENSORS]
        tiny = stored.tiny(part)
        others = stored.chunks_of([item for item in part if item.key not in tiny])
        for item in part:
            yield item, tiny[item.key] if item.key in tiny else next(others)


class _Writer:
    """Appends tensors to the shard, and collects their entries."""

    def __init__(self, shard: IO[bytes], values: OutputValues) -> None:
        self.records: list[Record] = []
        self._shard = shard
        self._values = values
        self._offset = 0
        self._shapes: dict[Shape, bytes] = {}

    def copy(self, bundle: Bundle, item: Item, chunks: Iterable[bytes]) -> None:
        """Byte for byte, with the same checksums. Slices stay slices, under keys for the new name."""
        index = bundle.index
        row = bundle.entries.row_of[item.key]
        bundle.require_readable(item.key)
        if bundle.entries.plain_extent(row) is not None:
            dtype = index.dtype_numbers[item.variable.dtype]
            chunks = self._values.watched(item, chunks)
            self._write(encode_name(item.name), dtype, item.variable.shape, chunks, index.crcs[row])
            return
        for key, piece in self._add_pieces(bundle, item):
            stored = self._values.watched(item, bundle.stored_chunks(item.key, piece), big_endian=index.is_big_endian)
            self._write(key, index.dtype_numbers[item.variable.dtype], slices.shape_of(piece.box), stored, piece.crc)

    def copy_tiny(self, bundle: Bundle, item: Item, content: bytes) -> None:
        """As `copy`, for bytes that need no more checks."""
        dtype = bundle.index.dtype_numbers[item.variable.dtype]
        crc = bundle.index.crcs[bundle.entries.row_of[item.key]]
        self._write(encode_name(item.name), dtype, item.variable.shape, (content,), crc)

    def replace(self, bundle: Bundle, item: Item, chunks: Iterable[bytes], scratch: Path) -> None:
        """With new values, in the original's slices and byte order."""
        dtype = bundle.entries.dtype(item.key)
        number = bundle.index.dtype_numbers[item.variable.dtype]
        shape = item.variable.shape
        chunks = self._values.watched(item, chunks)
        if bundle.index.is_big_endian:
            chunks = map(dtype.swap_bytes, chunks)
        pieces = self._add_pieces(bundle, item)
        if len(pieces) == 1:
            key, _ = pieces[0]
            self._write(key, number, shape, chunks, None)
            return
        # The values come row by row, and a slice may be a band of columns.
        with tempfile.TemporaryFile(dir=scratch) as whole:
            whole.writelines(chunks)
            whole.flush()
            for key, piece in pieces:
                self._write(key, number, slices.shape_of(piece.box), _cut(whole, shape, dtype.width, piece.box), None)

    def _add_pieces(self, bundle: Bundle, item: Item) -> list[tuple[bytes, Piece]]:
        """Add the entry that lists a variable's slices, if it has any. Returns the pieces to write, with their keys."""
        key = encode_name(item.name)
        keys = [key]
        if item.key in bundle.index.sliced_entries:
            entry = bundle.index.sliced_entries[item.key]
            self.records.append((key, entry.SerializeToString()))
            keys = [slices.slice_key(key, slices.stored_box(stored)) for stored in entry.slices]
        return list(zip(keys, bundle.index.pieces(item.key), strict=True))

    def convert(self, store: Store, item: Item, chunks: Iterable[bytes]) -> None:
        """From the values, for a store that has another layout."""
        dtype = store.entries.dtype(item.key)
        if dtype == dtypes.STRING:
            self.add_strings(item, store.strings(item.key))
        elif dtype.width:
            self._write(encode_name(item.name), number_of(dtype), item.variable.shape, chunks, None)
        else:
            raise CkptError(
                f"{item.key} cannot be copied by this engine", where=store.location, hint="Try again without --engine."
            )

    def add_strings(self, item: Item, values: Sequence[bytes]) -> None:
        strings = encode_strings(values)
        self._write(encode_name(item.name), number_of(dtypes.STRING), item.variable.shape, [strings.data], strings.crc)

    def _write(
        self, key: bytes, dtype: DataType.ValueType, shape: Shape, chunks: Iterable[bytes], known_crc: int | None
    ) -> None:
        start = self._offset
        crc = 0
        for chunk in chunks:
            self._offset += self._shard.write(chunk)
            self._values.meter.add(len(chunk))
            if known_crc is None:
                crc = extend(crc, chunk)
        if shape not in self._shapes:
            self._shapes[shape] = shape_message(shape).SerializeToString()
        entry = BundleEntryProto(
            dtype=dtype,
            shape=self._shapes[shape],
            offset=start,
            size=self._offset - start,
            crc32c=mask(crc) if known_crc is None else known_crc,
        )
        self.records.append((key, entry.SerializeToString()))


def _cut(whole: IO[bytes], shape: Shape, width: int, box: slices.Box) -> Iterator[bytes]:
    """One slice of the tensor that fills a file, a band of rows at a time."""
    rows, *others = slices.index_of(box)
    band_rows = max(CHUNK_BYTES // (prod(shape[1:]) * width), 1)
    for top in range(rows.start, rows.stop, band_rows):
        # Mapped anew for each band, which lets go of the pages.
        mapped = np.memmap(whole, f"V{width}", "r", shape=shape)
        yield mapped[(slice(top, min(top + band_rows, rows.stop)), *others)].tobytes()
