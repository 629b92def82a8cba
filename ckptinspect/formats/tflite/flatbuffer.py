"""The tables of a FlatBuffer, read from a file as they are needed, with every position checked.

The flatbuffers package needs the whole file in memory, and checks nothing.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

from ckptinspect.errors import DamagedError, LimitError
from ckptinspect.model import limits
from ckptinspect.text import decode_name

_OFFSET_BYTES = 4
# Tables share their layouts, so even a valid file has bytes that are read many times. A reference loop never ends.
_READS_OF_EACH_BYTE = 16
# More than any schema has. Later fields are never asked for.
_MOST_FIELDS = 32
_LONGEST_LIST = 1 << 20


class Span(NamedTuple):
    """A run of bytes in the file."""

    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.offset + self.size


NO_BYTES = Span(0, 0)


class FlatBuffer:
    """An open file of `size` bytes."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file = file
        self._size = size
        self._allowance = _READS_OF_EACH_BYTE * size

    def root(self) -> Table:
        return Table(self, self.follow(0))

    def require(self, offset: int, size: int) -> None:
        if offset < 0 or offset + size > self._size:
            raise DamagedError(f"is truncated or damaged: it refers to byte {offset + size:,} of {self._size:,}")

    def read(self, offset: int, size: int) -> bytes:
        self.require(offset, size)
        self._allowance -= size
        if self._allowance < 0:
            raise LimitError("the number of references between its tables exceeds the limit")
        self._file.seek(offset)
        return self._file.read(size)

    def numbers(self, offset: int, code: str, count: int = 1) -> tuple[int, ...]:
        """`code` is an integer's letter in the `struct` module."""
        layout = f"<{count}{code}"
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    def follow(self, offset: int) -> int:
        """Where the reference at this position leads."""
        return offset + self.numbers(offset, "I")[0]


class Table:
    """A record whose fields go by number. An absent field is zero, empty or None."""

    def __init__(self, buffer: FlatBuffer, start: int) -> None:
        self._buffer = buffer
        self._start = start
        layout = start - buffer.numbers(start, "i")[0]
        layout_bytes, table_bytes = buffer.numbers(layout, "H", 2)
        if layout_bytes < 4:
            raise DamagedError(f"the table at byte {start:,} is malformed")
        buffer.require(start, table_bytes)
        self._distances = buffer.numbers(layout + 4, "H", min(layout_bytes // 2 - 2, _MOST_FIELDS))

    def has(self, field: int) -> bool:
        return field < len(self._distances) and self._distances[field] != 0

    def _position(self, field: int) -> int:
        return self._start + self._distances[field]

    def number(self, field: int, code: str) -> int:
        return self._buffer.numbers(self._position(field), code)[0] if self.has(field) else 0

    def table(self, field: int) -> Table | None:
        return Table(self._buffer, self._buffer.follow(self._position(field))) if self.has(field) else None

    def span(self, field: int, element_bytes: int = 1) -> Span:
        """Where a vector's elements lie. They are not read."""
        if not self.has(field):
            return NO_BYTES
        start = self._buffer.follow(self._position(field))
        span = Span(start + _OFFSET_BYTES, self._buffer.numbers(start, "I")[0] * element_bytes)
        self._buffer.require(*span)
        return span

    def integers(self, field: int) -> tuple[int, ...]:
        """A short vector of int32."""
        offset, size = self.span(field, 4)
        if size // 4 > _LONGEST_LIST:
            raise LimitError(f"it has a list of more than {_LONGEST_LIST:,} numbers")
        return self._buffer.numbers(offset, "i", size // 4)

    def text(self, field: int) -> str:
        """Cut to the longest name that we keep. The converter joins the names of fused ops without any bound."""
        offset, size = self.span(field)
        return decode_name(self._buffer.read(offset, min(size, limits.NAME_BYTES)))

    def tables(self, field: int) -> Iterator[Table]:
        span = self.span(field, _OFFSET_BYTES)
        if span.size // _OFFSET_BYTES > limits.ENTRIES:
            raise LimitError(f"it has a list of more than {limits.ENTRIES:,} tables")
        for position in range(span.offset, span.end, _OFFSET_BYTES):
            yield Table(self._buffer, self._buffer.follow(position))
