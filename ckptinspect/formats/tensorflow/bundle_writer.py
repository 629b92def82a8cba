"""Writing a V2 bundle of one shard."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO

from ckptinspect.errors import CkptError
from ckptinspect.formats.tensorflow.bundle import Bundle
from ckptinspect.formats.tensorflow.bundle_values import encode_strings
from ckptinspect.formats.tensorflow.checksum import extend, mask
from ckptinspect.formats.tensorflow.file_names import shard_suffix
from ckptinspect.formats.tensorflow.sorted_table import Record, write_table
from ckptinspect.formats.tensorflow.store import Store
from ckptinspect.model import dtypes
from ckptinspect.model.dtypes import Shape
from ckptinspect.model.plan import Item
from ckptinspect.progress import Meter
from ckptinspect.protos import slices
from ckptinspect.protos.dtype_numbers import number_of
from ckptinspect.protos.messages import shape_message
from ckptinspect.protos.tensorflow_pb2 import BundleEntryProto, BundleHeaderProto, DataType
from ckptinspect.text import encode_name
from ckptinspect.values.reading import read_tensors


def write_bundle(prefix: Path, store: Store, items: Sequence[Item], strings: Mapping[str, bytes], meter: Meter) -> None:
    """`strings` are scalars to store in place of the original's. All else is checked as it is copied."""
    header = BundleHeaderProto(num_shards=1)
    header.version.producer = 1
    if isinstance(store, Bundle) and store.index.is_big_endian:
        header.endianness = 1
    with open(f"{prefix}{shard_suffix(0, 1)}", "wb") as shard:
        writer = _Writer(shard, meter)
        for item, chunks in zip(items, read_tensors(store, [item.key for item in items]), strict=True):
            if item.name in strings:
                writer.add_strings(item, [strings[item.name]])
            elif isinstance(store, Bundle):
                writer.copy(store, item, chunks)
            else:
                writer.convert(store, item, chunks)
    with open(f"{prefix}.index", "wb") as index:
        write_table(index, sorted([(b"", header.SerializeToString()), *writer.records]))


class _Writer:
    """Appends tensors to the shard, and collects their entries."""

    def __init__(self, shard: IO[bytes], meter: Meter) -> None:
        self.records: list[Record] = []
        self._shard = shard
        self._meter = meter
        self._offset = 0
        self._shapes: dict[Shape, bytes] = {}

    def copy(self, bundle: Bundle, item: Item, chunks: Iterable[bytes]) -> None:
        """Byte for byte, with the same checksums. Slices stay slices, under keys for the new name."""
        key = encode_name(item.name)
        index = bundle.index
        dtype = index.dtype_numbers[item.variable.dtype]
        row = bundle.entries.row_of[item.key]
        bundle.require_readable(item.key)
        if bundle.entries.plain_extent(row) is not None:
            self._write(key, dtype, item.variable.shape, chunks, index.crcs[row])
        elif item.key in index.sliced_entries:
            entry = index.sliced_entries[item.key]
            self.records.append((key, entry.SerializeToString()))
            for stored, piece in zip(entry.slices, index.pieces(item.key), strict=True):
                slice_key = slices.slice_key(key, slices.stored_box(stored))
                self._write(
                    slice_key, dtype, slices.shape_of(piece.box), bundle.stored_chunks(item.key, piece), piece.crc
                )
        else:
            (piece,) = index.pieces(item.key)
            self._write(key, dtype, item.variable.shape, bundle.stored_chunks(item.key, piece), piece.crc)

    def convert(self, store: Store, item: Item, chunks: Iterable[bytes]) -> None:
        """From the values, for a store that has another layout."""
        dtype = store.entries.dtype(item.key)
        if dtype == dtypes.STRING:
            self.add_strings(item, store.strings(item.key))
        elif dtype.width:
            self._write(encode_name(item.name), number_of(dtype), item.variable.shape, chunks, None)
        else:
            raise CkptError(f"{item.key} cannot be copied by this engine", where=store.location, hint="Drop --engine.")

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
            self._meter.add(len(chunk))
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
