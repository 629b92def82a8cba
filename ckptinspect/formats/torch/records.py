"""The runs of bytes in a container: storages, and a zip's other members."""

import struct
import zlib
from collections.abc import Iterator
from functools import cached_property
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipInfo

from ckptinspect.errors import COPY_AGAIN, DamagedError
from ckptinspect.rules import Rule
from ckptinspect.storage.location import CHUNK_BYTES, Location

# A member's own header: its mark, and at the end the lengths of the name and the extra field that follow it.
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_LOCAL_MARK = b"PK\x03\x04"


class Record:
    """`size` uncompressed bytes, starting at `start`. `crc` is None if they have no checksum."""

    def __init__(self, file: Location, name: str, size: int, position: int, crc: int | None = None) -> None:
        self.file = file
        self.name = name
        self.size = size
        # What it takes in the file.
        self.stored_size = size
        self.crc = crc
        self._position = position
        # Where it ends, if that is known without a read. In a file that is cut short, this can be past the end.
        self.end: int | None = position + size

    @cached_property
    def start(self) -> int:
        return self._position

    def stream(self, offset: int, size: int) -> Iterator[bytes]:
        """In pieces of `CHUNK_BYTES` and a last, shorter one. Reading all of it checks its CRC."""
        pieces = self._pieces(offset, size)
        if self.crc is None or size != self.size:
            yield from pieces
            return
        crc = done = 0
        for piece in pieces:
            crc = zlib.crc32(piece, crc)
            done += len(piece)
            # Before the last piece is handed out, as a caller need not ask for more.
            if done == size and crc != self.crc:
                raise self.damage("fails its CRC-32 check", Rule.DAMAGED_TENSOR)
            yield piece

    def read(self) -> bytes:
        return b"".join(self.stream(0, self.size))

    def damage(self, fault: str, rule: Rule = Rule.DAMAGED_FILE) -> DamagedError:
        return DamagedError(f"its record {self.name} {fault}", rule, where=self.file, hint=COPY_AGAIN)

    def _pieces(self, offset: int, size: int) -> Iterator[bytes]:
        return self.file.stream(self.start + offset, size)


class ZipRecord(Record):
    """A member of a zip. `zipfile` does not read it, because that refuses the files that were saved without CRCs."""

    def __init__(self, file: Location, name: str, info: ZipInfo, *, has_crc: bool) -> None:
        super().__init__(file, name, info.file_size, info.header_offset, info.CRC if has_crc else None)
        self.stored_size = info.compress_size
        self.end = None
        self._method = info.compress_type
        is_plain = self._method == ZIP_STORED and self.stored_size == self.size
        if not is_plain and self._method != ZIP_DEFLATED:
            raise self.damage("is packed in a way that PyTorch cannot read")
        if not 0 <= self._position <= file.size - _LOCAL_HEADER.size - self.stored_size:
            raise self.damage("is outside the bounds of the file")

    @cached_property
    def start(self) -> int:
        """Only the member's own header shows the padding. A listing does not ask, which saves a request for each."""
        mark, name_length, extra_length = _LOCAL_HEADER.unpack(self.file.read(self._position, _LOCAL_HEADER.size))
        start: int = self._position + _LOCAL_HEADER.size + name_length + extra_length
        if mark != _LOCAL_MARK or start + self.stored_size > self.file.size:
            raise self.damage("has a damaged header")
        return start

    def _pieces(self, offset: int, size: int) -> Iterator[bytes]:
        if self._method == ZIP_STORED:
            return super()._pieces(offset, size)
        return self._inflated_range(offset, size)

    def _inflated_range(self, offset: int, size: int) -> Iterator[bytes]:
        """`torch.save` compresses nothing, but `torch.load` takes a file that was zipped again."""
        inflated = self._inflated()
        held = bytearray()
        while size:
            wanted = min(offset or size, CHUNK_BYTES)
            while len(held) < wanted:
                held += next(inflated)
            if offset:
                offset -= wanted
            else:
                size -= wanted
                yield bytes(held[:wanted])
            del held[:wanted]

    def _inflated(self) -> Iterator[bytes]:
        """Raises if it is asked for more than there is."""
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        try:
            for packed in self.file.stream(self.start, self.stored_size):
                data = inflater.decompress(packed, CHUNK_BYTES)
                while data:
                    yield data
                    data = inflater.decompress(inflater.unconsumed_tail, CHUNK_BYTES)
                if inflater.eof:
                    break
        except zlib.error:
            raise self.damage("cannot be unpacked") from None
        raise self.damage("is truncated")
