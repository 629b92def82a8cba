"""Walking the fields of a protobuf in a file, without reading those that are passed over."""

from collections.abc import Iterator
from typing import IO, NamedTuple

from ckptinspect.errors import DamagedError
from ckptinspect.protos.varints import read_varint, varint

# A tag is a field's number, followed by three bits for its wire type.
VARINT = 0
LENGTH_PREFIXED = 2
FIXED_BYTES = {1: 8, 5: 4}
_HEADER_BYTES = 20  # two varints at their longest
_WINDOW_BYTES = 8 << 10


class Field(NamedTuple):
    """Where a field's contents lie in the file, without its tag and length."""

    number: int
    wire_type: int
    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.offset + self.size


def field_header(number: int, size: int) -> bytes:
    """The tag and the length that come before a field's contents."""
    return varint(number << 3 | LENGTH_PREFIXED) + varint(size)


class WireFile:
    """A file that holds one message. `kind` names that message in errors."""

    def __init__(self, file: IO[bytes], size: int, kind: str) -> None:
        self.root = Field(0, LENGTH_PREFIXED, 0, size)
        self._file = file
        self._kind = kind
        # The bytes that were read last. Most fields are small, and the next one lies in them too.
        self._window = b""
        self._window_offset = 0

    def fields(self, message: Field) -> Iterator[Field]:
        """The fields of a message, in the order of the file."""
        if message.wire_type != LENGTH_PREFIXED:
            raise self._damage("it has a number where a message is expected")
        position = message.offset
        end = position + message.size
        while position < end:
            header = self.read(position, _HEADER_BYTES)
            tag, header_bytes = read_varint(header, 0)
            number, wire_type = divmod(tag, 8)
            if not number:
                raise self._damage("it has zeros where a field should start")
            if wire_type == LENGTH_PREFIXED:
                size, header_bytes = read_varint(header, header_bytes)
            elif wire_type == VARINT:
                size = read_varint(header, header_bytes)[1] - header_bytes
            elif wire_type in FIXED_BYTES:
                size = FIXED_BYTES[wire_type]
            else:
                raise self._damage(f"no field starts at byte {position:,}")
            offset = position + header_bytes
            position = offset + size
            if position > end:
                if message is self.root:
                    raise self._damage(f"it is truncated by at least {position - end:,} bytes")
                raise self._damage(f"the field at byte {offset:,} goes past the end of its message")
            yield Field(number, wire_type, offset, size)

    def read(self, offset: int, size: int) -> bytes:
        start = offset - self._window_offset
        if start < 0 or start + size > len(self._window):
            self._file.seek(offset)
            self._window = self._file.read(max(size, _WINDOW_BYTES))
            self._window_offset = offset
            start = 0
        return self._window[start : start + size]

    def contents(self, field: Field) -> bytes:
        return self.read(field.offset, field.size)

    def text(self, field: Field) -> str:
        return self.read(field.offset, field.size).decode(errors="backslashreplace")

    def integer(self, field: Field) -> int:
        """An int32 or int64."""
        value, _ = read_varint(self.read(field.offset, _HEADER_BYTES), 0)
        return _signed(value)

    def integers(self, field: Field) -> Iterator[int]:
        """The values of a repeated int64, packed or not."""
        position = field.offset
        while position < field.offset + field.size:
            value, length = read_varint(self.read(position, _HEADER_BYTES), 0)
            position += length
            yield _signed(value)

    def _damage(self, cause: str) -> DamagedError:
        return DamagedError(f"it cannot be parsed as {self._kind} protobuf: {cause}")


def _signed(value: int) -> int:
    return value - 2**64 if value >= 2**63 else value
