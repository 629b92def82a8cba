"""Checking HDF5's global heaps, which hold its strings, just before the library parses them.

The library steps from one object of a heap to the next by the size in its header. On a step of zero it loops for ever,
where no signal handler can run. It reads through us, so we see each heap first and never have to search for them.
"""

from collections.abc import Callable

_SIGNATURE = b"GCOL\x01"
# The header of a heap and that of an object are equally long, and each has its size in the same place.
_HEADER_BYTES = 16
_SIZE_OFFSET = 8
_INDEX_BYTES = 2
_FREE_SPACE_INDEX = 0
_ALIGNMENT = 8
_WINDOW_BYTES = 4096


class HeapCheck:
    """Wraps the `read(offset, size)` of an HDF5 file, and raises `ValueError` in place of returning a broken heap.

    Attributes:
        trusted: Offsets that need no check: heaps that have passed, and values, which may begin with any bytes.
    """

    def __init__(self, read: Callable[[int, int], bytes], file_bytes: int, length_bytes: int) -> None:
        self.trusted: set[int] = set()
        self._read = read
        self._file_bytes = file_bytes
        self._length_bytes = length_bytes

    def read(self, offset: int, size: int) -> bytes:
        data = self._read(offset, size)
        if data.startswith(_SIGNATURE) and offset not in self.trusted:
            self._check(offset, data)
            self.trusted.add(offset)
        return data

    def _check(self, start: int, window: bytes) -> None:
        end = start + self._size_in(window)
        if end > self._file_bytes:
            return  # the library refuses this itself
        window_start = start
        position = start + _HEADER_BYTES
        while position + _HEADER_BYTES <= end:
            if position + _HEADER_BYTES > window_start + len(window):
                window_start = position
                window = self._read(position, min(_WINDOW_BYTES, end - position))
            within = position - window_start
            step = self._step(window[within : within + _HEADER_BYTES])
            if not 0 < step <= end - position:
                raise ValueError(f"the string heap at byte {start:,} has an entry with an invalid size")
            position += step

    def _step(self, header: bytes) -> int:
        size = self._size_in(header)
        if int.from_bytes(header[:_INDEX_BYTES], "little") == _FREE_SPACE_INDEX:
            return size  # which includes the header
        padding = -size % _ALIGNMENT
        return _HEADER_BYTES + size + padding

    def _size_in(self, header: bytes) -> int:
        return int.from_bytes(header[_SIZE_OFFSET : _SIZE_OFFSET + self._length_bytes], "little")
