"""The index of a V2 bundle: a sorted table with a header, and an entry for each tensor or slice."""

from array import array
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import islice
from operator import lt
from typing import NamedTuple

from google.protobuf.message import DecodeError

from ckptinspect.errors import CkptError, DamagedError, LimitError
from ckptinspect.formats.tensorflow.file_names import shard_suffix
from ckptinspect.formats.tensorflow.sorted_table import Record, Table
from ckptinspect.model import limits
from ckptinspect.model.table import Extent, TensorTable, TensorType
from ckptinspect.protos import slices
from ckptinspect.protos.dtype_numbers import dtype_of
from ckptinspect.protos.messages import parse, shape_of
from ckptinspect.protos.tensorflow_pb2 import BundleEntryProto, BundleHeaderProto, DataType, TensorShapeProto
from ckptinspect.storage.location import Location
from ckptinspect.text import encode_name, format_shape

_BIG_ENDIAN = 1
_BATCH_RECORDS = 512


class Piece(NamedTuple):
    """A run of bytes in one shard: a whole tensor, or one slice of it."""

    shard: int
    offset: int
    size: int
    crc: int
    box: slices.Box


class BundleIndex:
    """The decoded index. A shard's number is its place in `table.files`."""

    def __init__(self, prefix: Location, data: bytes) -> None:
        self.table = TensorTable()
        # The checksum of each row that is stored whole.
        self.crcs = array("I")
        self.slices: dict[str, list[Piece]] = {}
        # The entries of sliced tensors. A slice's key depends on exactly how its entry encodes it.
        self.sliced_entries: dict[str, BundleEntryProto] = {}
        # TensorFlow's number for each dtype here, even for one that we do not know.
        self.dtype_numbers: dict[str, DataType.ValueType] = {}
        # What is wrong with an entry, by the tensor's name.
        self.faults: dict[str, str] = {}

        records = Table(lambda offset, size: data[offset : offset + size], len(data)).records()
        header = _read_header(prefix, records)
        self.is_big_endian = header.endianness == _BIG_ENDIAN
        for number in range(header.num_shards):
            self.table.add_file(prefix.with_suffix(shard_suffix(number, header.num_shards)))
        # How long each shard must be.
        self.shard_ends = [0] * header.num_shards
        try:
            self._read_entries(records)
        except DecodeError:
            raise DamagedError("one of its entries cannot be parsed") from None

    def _read_entries(self, records: Iterator[Record]) -> None:
        # This is most of the time that a large listing takes, so each dtype and shape is decoded only once.
        type_of = cache(self._type_of)
        slice_entries: dict[bytes, BundleEntryProto] = {}
        previous_key = b""
        count = 0
        while batch := list(islice(records, _BATCH_RECORDS)):
            keys = [key for key, _ in batch]
            if not all(map(lt, [previous_key, *keys], keys)):
                raise DamagedError("its keys are out of order")
            previous_key = keys[-1]
            count += len(batch)
            if count > limits.ENTRIES:
                raise LimitError(f"its entries exceed the limit of {limits.ENTRIES:,}")
            entries = list(map(BundleEntryProto.FromString, [value for _, value in batch]))
            types = [type_of(entry.dtype, entry.shape) for entry in entries]
            shards = [entry.shard_id for entry in entries]
            offsets = [entry.offset for entry in entries]
            sizes = [entry.size for entry in entries]
            self._note_ends(shards, offsets, sizes)
            has_slices = keys[0][0] == 0
            if has_slices or self.is_big_endian or 0 in sizes or sizes != [kind.bytes for kind in types]:
                for key, entry, tensor_type in zip(keys, entries, types, strict=True):
                    self._add_entry(key, entry, tensor_type, slice_entries)
                continue
            names = [key.decode("utf-8", "surrogateescape") for key in keys]
            labels = map(_shard_label, shards)
            self.table.add_many(names, types, sizes=sizes, shards=labels, files=shards, offsets=offsets)
            self.crcs.extend([entry.crc32c for entry in entries])

    def _note_ends(self, shards: list[int], offsets: list[int], sizes: list[int]) -> None:
        ends = self.shard_ends
        shard_count = len(ends)
        for shard, offset, size in zip(shards, offsets, sizes, strict=True):
            if size:
                if size < 0 or offset < 0 or not 0 <= shard < shard_count:
                    raise DamagedError("an entry points outside the shards")
                if offset + size > ends[shard]:
                    ends[shard] = offset + size

    def _add_entry(
        self, key: bytes, entry: BundleEntryProto, tensor_type: TensorType, slice_entries: dict[bytes, BundleEntryProto]
    ) -> None:
        """Any entry at all, where a batch takes only plain tensors."""
        # The keys of slices start with a zero, so they come before the tensors that they are parts of.
        if key[0] == 0 and b"\0\1" in key:
            slice_entries[key] = entry
            return
        name = key.decode("utf-8", "surrogateescape")
        self.crcs.append(entry.crc32c)
        size = entry.size
        if not size and entry.slices:
            self._add_sliced(name, tensor_type, entry, slice_entries)
            return
        self.table.add(
            name,
            tensor_type,
            size=size,
            stored_bytes=size,
            shard=_shard_label(entry.shard_id),
            file=entry.shard_id if size else None,
            offset=entry.offset if size else 0,
            plain=bool(size) and size == tensor_type.bytes and not self.is_big_endian,
        )
        if size != tensor_type.bytes and tensor_type.bytes is not None:
            needs = f"{tensor_type.dtype} {format_shape(tensor_type.shape)} needs {tensor_type.bytes:,}"
            self.faults[name] = f"takes {size:,} bytes, but {needs}"

    def _type_of(self, number: DataType.ValueType, shape: bytes) -> TensorType:
        dtype = dtype_of(number)
        self.dtype_numbers.setdefault(dtype.name, number)
        return self.table.type_of(dtype, shape_of(parse(TensorShapeProto, shape)))

    def _add_sliced(
        self, name: str, tensor_type: TensorType, entry: BundleEntryProto, slice_entries: dict[bytes, BundleEntryProto]
    ) -> None:
        pieces = []
        for stored in map(slices.stored_box, entry.slices):
            box = slices.resolve(stored, tensor_type.shape)
            part = slice_entries.get(slices.slice_key(encode_name(name), stored))
            if part is not None and tensor_type.dtype.size_of(slices.shape_of(box)) in (None, part.size):
                pieces.append(Piece(part.shard_id, part.offset, part.size, part.crc32c, box))
        if not slices.tiles([piece.box for piece in pieces], tensor_type.shape):
            self.faults[name] = "is saved in slices that do not cover it exactly"
        self.slices[name] = pieces
        self.sliced_entries[name] = entry
        size = sum(piece.size for piece in pieces)
        shards = "+".join(sorted({_shard_label(piece.shard) for piece in pieces}))
        self.table.add(name, tensor_type, size=size, stored_bytes=size, shard=shards)
        self.table.set_extents(name, [Extent(piece.shard, piece.offset, piece.size) for piece in pieces if piece.size])

    def pieces(self, name: str) -> list[Piece]:
        if name in self.slices:
            return self.slices[name]
        row = self.table.row_of[name]
        extents = self.table.extents(row)
        extent = extents[0] if extents else Extent(0, 0, 0)
        return [Piece(extent.file, extent.offset, extent.size, self.crcs[row], slices.whole(self.table.shape(name)))]


def _read_header(prefix: Location, records: Iterator[Record]) -> BundleHeaderProto:
    key, value = next(records, (None, b""))
    if key != b"":
        # A damaged first block is the likelier cause, and that is raised after the last record.
        for _ in records:
            pass
        raise DamagedError("it has no bundle header")
    header = parse(BundleHeaderProto, value)
    if header.version.min_consumer > 1:
        hint = "Try --engine tensorflow, with a recent TensorFlow."
        raise CkptError(
            "uses a newer version of the checkpoint format than ckptinspect supports",
            where=prefix.with_suffix(".index"),
            hint=hint,
        )
    if header.num_shards < 0:
        raise DamagedError(f"its header claims {header.num_shards} shards")
    if header.num_shards > limits.SHARDS:
        raise LimitError(f"its header claims {header.num_shards} shards, over the limit of {limits.SHARDS:,}")
    return header


@lru_cache(4096)
def _shard_label(number: int) -> str:
    return f"{number:05d}"
