"""The CRC-32 of a long run of bytes, from the parts of it that were read for another purpose."""

import zlib
from collections.abc import Iterator
from functools import lru_cache

from ckptinspect.storage.byte_range import ByteRange
from ckptinspect.storage.location import CHUNK_BYTES, Location

# CRC-32 works on polynomials whose lowest power is in the highest bit.
_POLYNOMIAL = 0xEDB88320
_ONE = 1 << 31
_X_TO_THE_8 = _ONE >> 8


class CrcRecorder(ByteRange):
    """A whole file that notes the CRC-32 of each chunk that is read from it, in any order and on any thread."""

    def __init__(self, file: Location) -> None:
        super().__init__(file, 0, file.size)
        self.path = file.path
        # By the start and the stop of the chunk.
        self._crcs: dict[tuple[int, int], int] = {}

    def stream(self, offset: int, size: int, chunk: int = CHUNK_BYTES) -> Iterator[bytes]:
        for data in self.file.stream(offset, size, chunk):
            self._crcs[offset, offset + len(data)] = zlib.crc32(data)
            offset += len(data)
            yield data

    def crc_of(self, offset: int, size: int) -> int:
        """Reads only the bytes that no noted chunk covers."""
        end = offset + size
        crc = 0
        for (start, stop), chunk_crc in sorted(self._crcs.items()):
            if offset <= start and stop <= end:
                crc = self._extended(crc, offset, start)
                crc = _multiply(crc, _shift_by(stop - start)) ^ chunk_crc
                offset = stop
        return self._extended(crc, offset, end)

    def _extended(self, crc: int, start: int, stop: int) -> int:
        for data in self.file.stream(start, stop - start):
            crc = zlib.crc32(data, crc)
        return crc


def _multiply(first: int, second: int) -> int:
    """The product of two polynomials, modulo that of CRC-32."""
    product = 0
    for power in range(32):
        if first & (_ONE >> power):
            product ^= second
        second = (second >> 1) ^ _POLYNOMIAL if second & 1 else second >> 1
    return product


@lru_cache(1024)
def _shift_by(size: int) -> int:
    """What a CRC is multiplied by when `size` more bytes follow: x to the power of their bits."""
    if size == 0:
        return _ONE
    half = _shift_by(size // 2)
    square = _multiply(half, half)
    return _multiply(square, _X_TO_THE_8) if size % 2 else square
