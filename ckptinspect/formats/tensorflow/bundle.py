"""A V2 bundle: an index and its data shards."""

from collections.abc import Iterator, Mapping
from math import prod

from ckptinspect.errors import COPY_AGAIN, DamagedError, LimitError, damage_in
from ckptinspect.formats.shards import prefetch_shards, shard_problem
from ckptinspect.formats.tensorflow.bundle_damage import explain_damage
from ckptinspect.formats.tensorflow.bundle_index import BundleIndex, Piece
from ckptinspect.formats.tensorflow.bundle_values import Strings, decode_strings, variants_crc
from ckptinspect.formats.tensorflow.checksum import extend, mask, masked_crc
from ckptinspect.formats.tensorflow.store import Store, TensorFlowPart
from ckptinspect.model import dtypes, limits
from ckptinspect.model.disk import Part
from ckptinspect.model.problem import Problem
from ckptinspect.model.table import Entry
from ckptinspect.protos import slices
from ckptinspect.rules import Rule
from ckptinspect.storage.lfs import is_lfs_pointer, refuse_lfs_pointer
from ckptinspect.storage.location import CHUNK_BYTES, Location


class Bundle(Store):
    """Every whole read of a tensor is checked against its CRC."""

    format = "tf-bundle"
    description = "TensorFlow checkpoint"
    framing = TensorFlowPart.UNREFERENCED
    checksums = "CRC32C"

    def __init__(self, prefix: Location) -> None:
        super().__init__(prefix)
        index_file = prefix.with_suffix(".index")
        refuse_lfs_pointer(index_file)
        with damage_in(index_file, Rule.DAMAGED_INDEX):
            if index_file.size > limits.MESSAGE_BYTES:
                raise LimitError("it is larger than the limit of 2 GB for an index")
            self.index = BundleIndex(prefix, index_file.read())
        self.entries = self.index.table
        self.add_file(index_file, Part.INDEX)
        for name, fault in self.index.faults.items():
            self.add_loss(Problem(Rule.BAD_ENTRY, f"{prefix}: {name} {fault}.", (name,), "Save it again."))
        prefetch_shards(self.entries.files)
        self._shard_sizes = [self._add_shard(shard) for shard in self.entries.files]
        self._note_lost_tensors()

    def _add_shard(self, shard: Location) -> int:
        """How many of its bytes are there. A pointer's own text is none of them."""
        if not self.add_file(shard, Part.DATA) or is_lfs_pointer(shard):
            return 0
        return shard.size

    def _note_lost_tensors(self) -> None:
        ends = self.index.shard_ends
        lost: dict[int, list[str]] = {n: [] for n, size in enumerate(self._shard_sizes) if size < ends[n]}
        if not lost:
            return
        for row, name in enumerate(self.entries.names):
            extents = self.entries.extents(row)
            for shard in {e.file for e in extents if e.offset + e.size > self._shard_sizes[e.file]}:
                lost[shard].append(name)
        for shard, names in lost.items():
            self.add_loss(shard_problem(self.entries.files[shard], ends[shard], names))

    def tensor_bytes_on_disk(self) -> int:
        return self.entries.bytes_on_disk(dict(enumerate(self._shard_sizes)))

    # Values

    def read_elements(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        pieces = self.index.pieces(entry.name)
        width = entry.dtype.width
        if len(pieces) > 1:
            chunks = self._joined(entry, pieces, start, stop)
        elif stop - start == entry.elements:
            chunks = self.stored_chunks(entry.name, pieces[0])
        else:
            chunks = self._shard_of(pieces[0]).stream(pieces[0].offset + start * width, (stop - start) * width)
        return map(entry.dtype.swap_bytes, chunks) if self.index.is_big_endian else chunks

    def read_strings(self, entry: Entry) -> list[bytes]:
        parts = [(piece.box, self._strings_of(entry.name, piece).values) for piece in self.index.pieces(entry.name)]
        if entry.name in self.index.slices:
            return slices.join_strings(parts, entry.shape)
        _, values = parts[0]
        return values

    def raw_bytes(self, name: str) -> bytes:
        self.require_readable(name)
        return b"".join(chunk for piece in self.index.pieces(name) for chunk in self.stored_chunks(name, piece))

    def stored_chunks(self, name: str, piece: Piece) -> Iterator[bytes]:
        """A piece's bytes as they lie in the shard, checked before the last of them is handed over."""
        dtype = self.entries.dtype(name)
        if dtype == dtypes.STRING:
            yield self._strings_of(name, piece).data
        elif dtype == dtypes.VARIANT:
            data = self._read(piece)
            with damage_in(f"{self.prefix}: {name}", Rule.DAMAGED_TENSOR):
                self._expect(name, piece, variants_crc(data, prod(slices.shape_of(piece.box))))
            yield data
        elif piece.size:
            crc = 0
            bytes_left = piece.size
            for chunk in self._shard_of(piece).stream(piece.offset, piece.size):
                crc = extend(crc, chunk)
                bytes_left -= len(chunk)
                if not bytes_left:
                    self._expect(name, piece, mask(crc))
                yield chunk

    def _joined(self, entry: Entry, pieces: list[Piece], start: int, stop: int) -> Iterator[bytes]:
        width = entry.dtype.width
        crcs = [0] * len(pieces)
        elements_checked = [0] * len(pieces)

        def read(number: int, first: int, last: int) -> bytes:
            piece = pieces[number]
            data = self._shard_of(piece).read(piece.offset + first * width, (last - first) * width)
            if elements_checked[number] == first:
                crcs[number] = extend(crcs[number], data)
                elements_checked[number] = last
                if last * width == piece.size:
                    self._expect(entry.name, piece, mask(crcs[number]))
            return data

        return slices.join([piece.box for piece in pieces], entry.shape, width, read, start, stop, CHUNK_BYTES)

    def _strings_of(self, name: str, piece: Piece) -> Strings:
        data = self._read(piece)
        with damage_in(f"{self.prefix}: {name}", Rule.DAMAGED_TENSOR):
            strings = decode_strings(data, prod(slices.shape_of(piece.box)))
        self._expect(name, piece, strings.crc)
        return strings

    def _shard_of(self, piece: Piece) -> Location:
        return self.entries.files[piece.shard]

    def _read(self, piece: Piece) -> bytes:
        return self._shard_of(piece).read(piece.offset, piece.size) if piece.size else b""

    # Integrity

    def _expect(self, name: str, piece: Piece, crc: int) -> None:
        if crc != piece.crc:
            where = self._shard_of(piece) if piece.size else self.prefix
            raise DamagedError(f"{name} fails its checksum", Rule.DAMAGED_TENSOR, where=where, hint=COPY_AGAIN)

    def checksums_of(self, name: str) -> tuple[int, ...]:
        return () if name in self.unreadable else tuple(piece.crc for piece in self.index.pieces(name))

    def matches_checksum(self, row: int, data: bytes) -> bool:
        return masked_crc(data) == self.index.crcs[row]

    def check_opaque(self, name: str) -> None:
        self.require_readable(name)
        for piece in self.index.pieces(name):
            self._check_piece(name, piece)

    def _check_piece(self, name: str, piece: Piece) -> None:
        for _ in self.stored_chunks(name, piece):
            pass

    def check_layout(self) -> Iterator[Problem]:
        yield from super().check_layout()
        for shard, size, end in zip(self.entries.files, self._shard_sizes, self.index.shard_ends, strict=True):
            if size > end:
                message = f"{shard} is {size - end:,} bytes longer than its index says."
                yield Problem(Rule.EXTRA_BYTES, message, fix="Check that both come from the same save.")

    def diagnose(self, damaged: Mapping[str, str]) -> Iterator[Problem]:
        shards_by_name = {name: self._damaged_shards(name) for name in damaged}
        yield from explain_damage(self.entries, shards_by_name, self.unreadable)
        yield from super().diagnose({name: damaged[name] for name, shards in shards_by_name.items() if not shards})

    def _damaged_shards(self, name: str) -> set[int]:
        """Those in which a tensor that failed to read is damaged."""
        pieces = [piece for piece in self.index.pieces(name) if piece.size]
        shards = {piece.shard for piece in pieces}
        if len(shards) == 1:
            return shards
        damaged = set()
        for piece in pieces:
            try:
                self._check_piece(name, piece)
            except DamagedError:
                damaged.add(piece.shard)
        return damaged
