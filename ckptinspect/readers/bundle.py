"""V2 checkpoints: an index and its data shards."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import NamedTuple

from google.protobuf.message import DecodeError

from ckptinspect.errors import COPY_AGAIN, CkptError, DamagedError, damage_in
from ckptinspect.formats import bundle, dtypes, protos
from ckptinspect.formats.checksum import extend, mask
from ckptinspect.formats.table import Table
from ckptinspect.model import Entry, Problem, limits
from ckptinspect.protos import slices
from ckptinspect.readers.source import DATA, Source, is_lfs_pointer, refuse_lfs_pointer, shard_problem
from ckptinspect.rules import Rule
from ckptinspect.storage.location import CHUNK_BYTES, Location
from ckptinspect.text import encode_name, format_shape


class Piece(NamedTuple):
    """A run of bytes in one shard: a whole tensor, or one slice of it."""

    shard: int
    offset: int
    size: int
    crc: int
    box: slices.Box | None = None
    key: bytes | None = None


class BundleSource(Source):
    format = "tf-bundle"
    description = "TensorFlow checkpoint"
    loader = "tf.compat.v1.train.Saver().restore"
    framing = "unreferenced bytes"
    checksums = "CRC32C"

    def __init__(self, prefix: Location) -> None:
        super().__init__(prefix)
        self.prefix = prefix
        self._records: list[bytes] = []
        self._slices: dict[str, list[Piece]] = {}
        self._needed: dict[int, int] = {}
        index = prefix.with_suffix(".index")
        refuse_lfs_pointer(index)
        with damage_in(index, Rule.DAMAGED_INDEX):
            self._read_index(index)
        self.add_file(index, "index")
        self._find_shards()
        self.add_training_graph(prefix)
        if bundle.OBJECT_GRAPH_KEY in self.entries:
            self.description = "TensorFlow checkpoint, object-based"
            self.loader = "tf.train.Checkpoint.restore"

    def _read_index(self, index: Location) -> None:
        if index.size > limits.MESSAGE_BYTES:
            raise DamagedError("it is larger than the limit of 2 GB for an index")
        raw = index.read()
        records = Table(lambda offset, size: raw[offset : offset + size], len(raw)).records()
        key, value = next(records, (None, b""))
        if key != b"":
            for _ in records:  # a damaged first block is the likelier cause, and is raised at the end
                pass
            raise DamagedError("it has no bundle header")
        header = protos.parse("BundleHeaderProto", value)
        if header.version.min_consumer > 1:
            raise CkptError(f"{index}: needs a newer reader. Try --engine tensorflow, with a recent TensorFlow.")
        if not 0 <= header.num_shards <= limits.SHARDS:
            raise DamagedError(f"its header claims {header.num_shards} shards")
        self.shard_count, self.big_endian = header.num_shards, header.endianness == 1
        self._shards: dict[int, Location] = {}
        try:
            self._read_entries(records)
        except DecodeError:
            raise DamagedError("one of its entries does not parse") from None

    def _read_entries(self, records: Iterator[tuple[bytes, bytes]]) -> None:
        # This loop is most of the time that a large listing takes, hence the locals and the cache.
        parse = protos.message_class("BundleEntryProto").FromString
        entries, raw_entries, needed, make = self.entries, self._records, self._needed, tuple.__new__
        kinds: dict[tuple[int, bytes], tuple[str, tuple[int, ...], int | None]] = {}
        labels: dict[int, str] = {}
        slice_records, previous = {}, b""
        for key, value in records:
            if key <= previous or len(entries) > limits.ENTRIES:
                raise DamagedError(f"its keys are out of order, or pass the limit of {limits.ENTRIES:,}")
            previous, record = key, parse(value)
            shard, size, signature = record.shard_id, record.size, (record.dtype, record.shape)
            if (kind := kinds.get(signature)) is None:
                dtype, shape = dtypes.name_of(record.dtype), protos.parse("TensorShapeProto", record.shape)
                kind = kinds[signature] = (
                    dtype,
                    protos.shape_of(shape),
                    dtypes.byte_size(dtype, protos.shape_of(shape)),
                )
            if size:
                if size < 0 or record.offset < 0 or not 0 <= shard < self.shard_count:
                    raise DamagedError("an entry points outside the shards")
                if record.offset + size > needed.get(shard, 0):
                    needed[shard] = record.offset + size
            if key[0] == 0 and b"\0\1" in key:
                slice_records[key] = record
                continue
            name = key.decode("utf-8", "surrogateescape")
            raw_entries.append(value)
            if not size and record.slices:
                entries[name] = self._sliced_entry(name, kind, record, slice_records)
                continue
            label = labels.get(shard) or labels.setdefault(shard, f"{shard:05d}")
            nbytes = size if kind[2] is None else kind[2]
            entries[name] = make(Entry, (name, kind[0], kind[1], nbytes, size, label))
            if size != nbytes:
                self._bad_entry(name, f"takes {size:,} bytes, but {kind[0]} {format_shape(kind[1])} needs {nbytes:,}")

    def _sliced_entry(
        self,
        name: str,
        kind: tuple[str, tuple[int, ...], int | None],
        record: protos.Message,
        slice_records: dict[bytes, protos.Message],
    ) -> Entry:
        dtype, shape, nbytes = kind
        pieces = self._slices[name] = []
        for stored in map(slices.stored_box, record.slices):
            key, box = slices.slice_key(encode_name(name), stored), slices.resolve(stored, shape)
            part = slice_records.get(key)
            if part is not None and dtypes.byte_size(dtype, slices.shape_of(box), part.size) == part.size:
                pieces.append(Piece(part.shard_id, part.offset, part.size, part.crc32c, box, key))
        if not slices.tiles([piece.box or () for piece in pieces], shape):
            self._bad_entry(name, "is saved in slices that do not cover it exactly")
        size, shards = sum(piece.size for piece in pieces), sorted({f"{piece.shard:05d}" for piece in pieces})
        return Entry(name, dtype, shape, size if nbytes is None else nbytes, size, "+".join(shards))

    def _bad_entry(self, name: str, fault: str) -> None:
        self.problems.append(Problem(Rule.BAD_ENTRY, f"{self.prefix}: {name} {fault}.", (name,), "Save it again."))

    def shard(self, number: int) -> Location:
        if number not in self._shards:
            self._shards[number] = self.prefix.with_suffix(bundle.shard_suffix(number, self.shard_count))
        return self._shards[number]

    def _find_shards(self) -> None:
        self._present = {n: self.files[-1].size for n in range(self.shard_count) if self.add_file(self.shard(n), DATA)}
        # A pointer's own text is none of the shard's bytes.
        self._present |= {n: 0 for n in self._present if is_lfs_pointer(self.shard(n))}
        lost: dict[int, list[str]] = {n: [] for n, end in self._needed.items() if end > self._present.get(n, 0)}
        self._lost_bytes = 0
        for name in self.entries if lost else ():
            for piece in self.pieces(name):
                missing = min(piece.offset + piece.size - self._present.get(piece.shard, 0), piece.size)
                if missing > 0:
                    self._lost_bytes += missing
                    lost[piece.shard].append(name)
        for number, names in sorted(lost.items()):
            self.problems.append(shard_problem(self.shard(number), self._needed[number], list(dict.fromkeys(names))))
        self._unreadable = {name: problem for problem in self.problems for name in problem.variables}

    def tensor_bytes_on_disk(self) -> int:
        return super().tensor_bytes_on_disk() - self._lost_bytes

    @cached_property
    def records(self) -> dict[str, bytes]:
        """Each tensor's entry as it is stored. A listing needs none."""
        return dict(zip(self.entries, self._records, strict=True))

    def pieces(self, name: str) -> list[Piece]:
        if name in self._slices:
            return self._slices[name]
        record = protos.message_class("BundleEntryProto").FromString(self.records[name])
        return [Piece(record.shard_id, record.offset, record.size, record.crc32c)]

    def readable_pieces(self, name: str) -> list[Piece]:
        if problem := self._unreadable.get(name):
            raise problem.as_error()
        return self.pieces(name)

    def stored(self, name: str, piece: Piece) -> Iterator[bytes]:
        """A piece's bytes as they lie in the shard, checked before the last of them is handed over."""
        dtype = self.entries[name].dtype
        if dtype == "string":
            yield self._strings_of(name, piece)[0]
        elif dtype == "variant":
            data = self._read(piece)
            with damage_in(f"{self.prefix}: {name}", Rule.DAMAGED_TENSOR):
                self._expect(name, piece, bundle.variants_crc(data, self._count(name, piece)))
            yield data
        elif piece.size:
            crc, left = 0, piece.size
            for chunk in self.shard(piece.shard).stream(piece.offset, piece.size):
                crc, left = extend(crc, chunk), left - len(chunk)
                if not left:
                    self._expect(name, piece, mask(crc))
                yield chunk

    def is_sound(self, name: str, piece: Piece) -> bool:
        try:
            for _ in self.stored(name, piece):
                pass
        except DamagedError:
            return False
        return True

    def _read(self, piece: Piece) -> bytes:
        return self.shard(piece.shard).read(piece.offset, piece.size) if piece.size else b""

    def _count(self, name: str, piece: Piece) -> int:
        return prod(self.entries[name].shape if piece.box is None else slices.shape_of(piece.box))

    def _expect(self, name: str, piece: Piece, crc: int) -> None:
        if crc != piece.crc:
            raise DamagedError(
                f"{self.shard(piece.shard)}: {name} fails its checksum. {COPY_AGAIN}", Rule.DAMAGED_TENSOR
            )

    def _strings_of(self, name: str, piece: Piece) -> tuple[bytes, list[bytes]]:
        data = self._read(piece)
        with damage_in(f"{self.prefix}: {name}", Rule.DAMAGED_TENSOR):
            values, crc = bundle.decode_strings(data, self._count(name, piece))
        self._expect(name, piece, crc)
        return data, values

    def strings(self, name: str) -> list[bytes]:
        parts = [(piece.box, self._strings_of(name, piece)[1]) for piece in self.readable_pieces(name)]
        if name not in self._slices:
            return parts[0][1]
        return slices.join_strings([(box or (), values) for box, values in parts], self.entries[name].shape)

    def check_opaque(self, name: str) -> None:
        for piece in self.readable_pieces(name):
            for _ in self.stored(name, piece):
                pass

    def _chunks(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        pieces, width = self.readable_pieces(entry.name), dtypes.width(entry.dtype)
        if len(pieces) > 1:
            chunks = self._joined(entry, pieces, start, stop)
        elif (stop - start) * width == pieces[0].size:
            chunks = self.stored(entry.name, pieces[0])
        else:
            chunks = self.shard(pieces[0].shard).stream(pieces[0].offset + start * width, (stop - start) * width)
        for chunk in chunks:
            yield dtypes.swap_bytes(chunk, entry.dtype) if self.big_endian else chunk

    def _joined(self, entry: Entry, pieces: list[Piece], start: int, stop: int) -> Iterator[bytes]:
        width, crcs, done = dtypes.width(entry.dtype), [0] * len(pieces), [0] * len(pieces)

        def read(number: int, first: int, last: int) -> bytes:
            piece = pieces[number]
            data = self.shard(piece.shard).read(piece.offset + first * width, (last - first) * width)
            if done[number] == first:
                crcs[number], done[number] = extend(crcs[number], data), last
                if last * width == piece.size:
                    self._expect(entry.name, piece, mask(crcs[number]))
            return data

        return slices.join([p.box or () for p in pieces], entry.shape, width, read, start, stop, CHUNK_BYTES)

    def storage_order(self) -> list[str]:
        return sorted(self.entries, key=lambda name: [piece[:2] for piece in self.pieces(name)[:1]])

    def stream(self, names: Sequence[str]) -> Iterator[tuple[str, Iterable[bytes]]]:
        shard, start, window = -1, 0, b""
        for name in names:
            small = 0 < (self.entries[name].bytes or 0) <= CHUNK_BYTES // 8
            if not small or self.big_endian or name in self._slices or name in self._unreadable:
                yield name, self.chunks(name)
                continue
            (piece,) = self.pieces(name)
            if piece.shard != shard or not start <= piece.offset <= start + len(window) - piece.size:
                shard, start = piece.shard, piece.offset
                window = self.shard(shard).read(start, CHUNK_BYTES // 4)
            data = window[piece.offset - start : piece.offset - start + piece.size]
            yield name, (data,) if mask(extend(0, data)) == piece.crc else self.chunks(name)

    def check_layout(self) -> Iterator[Problem]:
        runs = sorted((p.shard, p.offset, p.size, name) for name in self.entries for p in self.pieces(name) if p.size)
        for (shard, offset, size, name), (next_shard, next_offset, _, other) in pairwise(runs):
            if shard == next_shard and offset + size > next_offset:
                message = f"{self.prefix}: {name} and {other} claim the same bytes."
                yield Problem(Rule.BAD_ENTRY, message, (name, other), "Save it again.")
        for number, extra in (Counter(self._present) - Counter(self._needed)).items():
            message = f"{self.shard(number)} is {extra:,} bytes longer than its index says."
            yield Problem(Rule.EXTRA_BYTES, message, fix="Check that both come from the same save.")
