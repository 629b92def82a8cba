"""A GGUF file's header: pairs of keys and values, then the list of tensors. See docs/gguf.md in ggml."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from ckptinspect.errors import DamagedError, ForeignError, LimitError
from ckptinspect.model import limits
from ckptinspect.model.dtypes import Shape
from ckptinspect.storage.location import CHUNK_BYTES, Location
from ckptinspect.text import decode_name

_VERSIONS = (2, 3)
_DEFAULT_ALIGNMENT = 32
# The types of a pair's value, by number.
_STRING = 8
_ARRAY = 9
_VALUE_BYTES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
_INTEGERS = frozenset({0, 1, 2, 3, 4, 5, 10, 11})
_USED_KEYS = frozenset({"general.alignment", "split.no", "split.count", "split.tensors.count"})
_LENGTH = struct.Struct("<Q")
_LEAST_PAIR_BYTES = 13
_LEAST_TENSOR_BYTES = 24
_FIRST_READ_BYTES = 64 << 10
_LONGEST_READ_BYTES = 4 * CHUNK_BYTES


class TensorInfo(NamedTuple):
    """`shape` is in NumPy's order, and `offset` counts from the start of the data."""

    name: str
    shape: Shape
    type_number: int
    offset: int


class Split(NamedTuple):
    """What a file says of its place in a set. `number` counts from 1, and `tensors` is for the whole set."""

    number: int
    total: int
    tensors: int | None


class Header(NamedTuple):
    """A file that is not split is part 1 of 1."""

    tensors: list[TensorInfo]
    alignment: int
    data_start: int
    split: Split


class _Cursor:
    """Moves forward through a file, and holds a bounded window of it."""

    def __init__(self, file: Location) -> None:
        self.position = 0
        self._file = file
        self._size = file.size
        self._window = b""
        self._window_start = 0
        self._read_bytes = _FIRST_READ_BYTES

    def require(self, size: int) -> None:
        if self.position + size > self._size:
            raise DamagedError("its GGUF header is truncated, or contains a length that goes past the end of the file")

    def skip(self, size: int) -> None:
        self.require(size)
        self.position += size

    def _load(self, size: int) -> int:
        """Bring the next `size` bytes into the window. Returns where they start in it."""
        self.require(size)
        if self.position + size > self._window_start + len(self._window):
            self._window = self._file.read(self.position, max(size, self._read_bytes))
            self._window_start = self.position
            # A short header costs one small read, and a long one few requests.
            self._read_bytes = min(4 * self._read_bytes, _LONGEST_READ_BYTES)
        return self.position - self._window_start

    def take(self, size: int) -> bytes:
        start = self._load(size)
        self.position += size
        return self._window[start : start + size]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def name(self) -> str:
        length = self.number(8)
        self.require(length)
        if length > limits.NAME_BYTES:
            raise LimitError(f"has a name of {length:,} bytes, but the limit is {limits.NAME_BYTES:,}")
        return decode_name(self.take(length))

    def skip_strings(self, count: int) -> None:
        """A vocabulary is most of a header, so the inner loop does nothing but add up lengths."""
        self.require(count * _LENGTH.size)
        unpack = _LENGTH.unpack_from
        while count:
            place = self._load(_LENGTH.size)
            window = self._window
            last_place = len(window) - _LENGTH.size
            while count and place <= last_place:
                place += 8 + unpack(window, place)[0]
                count -= 1
            self.skip(self._window_start + place - self.position)


def read_header(file: Location) -> Header:
    cursor = _Cursor(file)
    if cursor.take(4) != b"GGUF":
        raise DamagedError("does not start with a GGUF header")
    _check_version(file, cursor.take(4))
    tensor_count = cursor.number(8)
    pair_count = cursor.number(8)
    cursor.require(tensor_count * _LEAST_TENSOR_BYTES + pair_count * _LEAST_PAIR_BYTES)
    if max(tensor_count, pair_count) > limits.ENTRIES:
        raise LimitError(f"exceeds the limit of {limits.ENTRIES:,} entries")
    settings = _read_settings(cursor, pair_count)
    tensors = [_read_tensor_info(cursor) for _ in range(tensor_count)]
    alignment = settings.get("general.alignment", _DEFAULT_ALIGNMENT)
    if alignment.bit_count() != 1:
        raise DamagedError(f"its alignment is {alignment}, which is not a power of two")
    # Merging a set leaves a count of 0.
    total = settings.get("split.count") or 1
    split = Split(settings.get("split.no", 0) + 1, total, settings.get("split.tensors.count"))
    return Header(tensors, alignment, cursor.position + -cursor.position % alignment, split)


def read_texts(file: Location) -> Iterator[tuple[str, str]]:
    """The keys whose value is one string, with that string. Arrays, such as the vocabulary, are passed over."""
    cursor = _Cursor(file)
    # The mark, the version and the count of tensors.
    cursor.skip(16)
    for _ in range(cursor.number(8)):
        key = cursor.name()
        value_type = cursor.number(4)
        if value_type != _STRING:
            _skip_values(cursor, value_type, count=1, depth=0)
            continue
        length = cursor.number(8)
        start = cursor.take(min(length, _LONGEST_READ_BYTES))
        cursor.skip(length - len(start))
        yield key, decode_name(start)


def _check_version(file: Location, field: bytes) -> None:
    if int.from_bytes(field, "big") in _VERSIONS:
        hint = "Convert a copy with gguf-convert-endian, from the gguf package."
        raise ForeignError("is a big-endian GGUF file, which is not supported", "GGUF", where=file, hint=hint)
    version = int.from_bytes(field, "little")
    if version not in _VERSIONS:
        cause = f"is GGUF version {version}, but only versions 2 and 3 are supported"
        raise ForeignError(cause, "GGUF", where=file, hint="Convert the model again.")


def _read_settings(cursor: _Cursor, pair_count: int) -> dict[str, int]:
    """Read only the few values that are needed to locate the tensors."""
    settings = {}
    for _ in range(pair_count):
        key = cursor.name()
        value_type = cursor.number(4)
        if key not in _USED_KEYS:
            _skip_values(cursor, value_type, count=1, depth=0)
        elif value_type in _INTEGERS:
            settings[key] = cursor.number(_VALUE_BYTES[value_type])
        else:
            raise DamagedError(f"its {key} is not an integer")
    return settings


def _skip_values(cursor: _Cursor, value_type: int, count: int, depth: int) -> None:
    if value_type in _VALUE_BYTES:
        cursor.skip(count * _VALUE_BYTES[value_type])
    elif value_type == _STRING:
        cursor.skip_strings(count)
    elif value_type != _ARRAY:
        raise DamagedError(f"its GGUF header has a value of unknown type {value_type}")
    elif depth >= limits.NESTING:
        raise LimitError(f"has arrays nested deeper than the limit of {limits.NESTING} levels")
    else:
        for _ in range(count):
            element_type = cursor.number(4)
            length = cursor.number(8)
            _skip_values(cursor, element_type, length, depth + 1)


def _read_tensor_info(cursor: _Cursor) -> TensorInfo:
    name = cursor.name()
    rank = cursor.number(4)
    if rank > limits.RANK:
        raise DamagedError(f"{name} has an invalid rank of {rank}")
    *dimensions, type_number, offset = struct.unpack(f"<{rank}QIQ", cursor.take(8 * rank + 12))
    return TensorInfo(name, tuple(reversed(dimensions)), type_number, offset)
