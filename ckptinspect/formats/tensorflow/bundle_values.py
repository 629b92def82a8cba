"""How a bundle lays out strings and variants (tensorflow/core/util/tensor_bundle/tensor_bundle.cc)."""

from collections.abc import Sequence
from typing import NamedTuple

from ckptinspect.errors import DamagedError
from ckptinspect.formats.tensorflow.checksum import extend, mask
from ckptinspect.protos.varints import read_varint, varint

_CRC_BYTES = 4


class Strings(NamedTuple):
    """A tensor of strings: its elements, its bytes in a shard, and the checksum that its entry holds."""

    values: list[bytes]
    data: bytes
    crc: int


def decode_strings(data: bytes, count: int) -> Strings:
    """The lengths come first, then their checksum, and then the strings."""
    if count > len(data):
        raise DamagedError("it has too few bytes for its number of strings")
    lengths = []
    position = 0
    for _ in range(count):
        length, position = read_varint(data, position)
        lengths.append(length)
    if position + _CRC_BYTES + sum(lengths) != len(data):
        raise DamagedError("its string lengths do not add up")
    crc = extend(_lengths_crc(lengths), data[position:])
    position += _CRC_BYTES
    values = []
    for length in lengths:
        values.append(data[position : position + length])
        position += length
    return Strings(values, data, mask(crc))


def encode_strings(values: Sequence[bytes]) -> Strings:
    lengths = [len(value) for value in values]
    crc = _lengths_crc(lengths)
    rest = mask(crc).to_bytes(_CRC_BYTES, "little") + b"".join(values)
    return Strings(list(values), b"".join(map(varint, lengths)) + rest, mask(extend(crc, rest)))


def _lengths_crc(lengths: Sequence[int]) -> int:
    return extend(0, b"".join(length.to_bytes(4 if length < 2**32 else 8, "little") for length in lengths))


def variants_crc(data: bytes, count: int) -> int:
    """Each variant is its length, its bytes and a checksum."""
    crc = 0
    position = 0
    for _ in range(count):
        length, start = read_varint(data, position)
        position = start + length + _CRC_BYTES
        if position > len(data):
            raise DamagedError("a variant goes past the end of the tensor")
        crc = extend(crc, length.to_bytes(8, "little") + data[start:position])
    if position != len(data):
        raise DamagedError("its variant lengths do not add up")
    return mask(crc)
