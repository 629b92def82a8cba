"""One `torch.save` file inside a data file."""

from collections.abc import Iterator

from ckptinspect.storage.byte_range import ByteRange
from ckptinspect.storage.location import CHUNK_BYTES, Location

_END_BYTES = 8 << 10


class InnerFile(ByteRange):
    """Opening a zip takes many small reads at its two ends. Those are read once, as each can be a request."""

    def __init__(self, file: Location, offset: int, size: int) -> None:
        super().__init__(file, offset, size)
        if size <= 2 * _END_BYTES:
            self._ends = {0: file.read(offset, size)}
        else:
            self._ends = {start: file.read(offset + start, _END_BYTES) for start in (0, size - _END_BYTES)}

    def stream(self, offset: int, size: int, chunk: int = CHUNK_BYTES) -> Iterator[bytes]:
        for start, data in self._ends.items():
            if start <= offset and offset + size <= start + len(data):
                wanted = data[offset - start : offset - start + size]
                return (wanted[first : first + chunk] for first in range(0, size, chunk))
        return super().stream(offset, size, chunk)
