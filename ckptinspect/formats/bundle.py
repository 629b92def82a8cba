"""Names and layouts of a V2 bundle (tensorflow/core/util/tensor_bundle/tensor_bundle.cc)."""

import re
from collections.abc import Sequence

from ckptinspect.errors import DamagedError
from ckptinspect.formats.checksum import extend, mask, read_varint, varint

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
VALUE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
SHARD_NAME = re.compile(r"(.*)\.data-[0-9]{5}-of-[0-9]{5}", re.DOTALL)
MEMBER_ENDING = re.compile(r"(?<=.)\.(?:index|meta|data-[0-9]{5}-of-[0-9]{5})$")
V1_SHARD_NAME = re.compile(r"(.*)-(?:[0-9]{5}|\?{5})-of-([0-9]{5})", re.DOTALL)


def shard_suffix(number: int, count: int) -> str:
    return f".data-{number:05d}-of-{count:05d}"


def _lengths_crc(lengths: Sequence[int]) -> int:
    return extend(0, b"".join(n.to_bytes(4 if n < 2**32 else 8, "little") for n in lengths))


def decode_strings(data: bytes, count: int) -> tuple[list[bytes], int]:
    """The elements, and the checksum that their entry should hold."""
    if count > len(data):
        raise DamagedError("it has fewer bytes than strings")
    lengths, position = [], 0
    for _ in range(count):
        length, position = read_varint(data, position)
        lengths.append(length)
    if position + 4 + sum(lengths) != len(data):
        raise DamagedError("its string lengths do not add up")
    crc, values = extend(_lengths_crc(lengths), data[position:]), []
    position += 4
    for length in lengths:
        values.append(data[position : position + length])
        position += length
    return values, mask(crc)


def encode_strings(values: Sequence[bytes]) -> tuple[bytes, int]:
    lengths = [len(value) for value in values]
    crc = _lengths_crc(lengths)
    rest = mask(crc).to_bytes(4, "little") + b"".join(values)
    return b"".join(map(varint, lengths)) + rest, mask(extend(crc, rest))


def variants_crc(data: bytes, count: int) -> int:
    crc = position = 0
    for _ in range(count):
        length, position = read_varint(data, position)
        end = position + length + 4
        if end > len(data):
            raise DamagedError("a variant runs past its end")
        crc, position = extend(crc, length.to_bytes(8, "little") + data[position:end]), end
    if position != len(data):
        raise DamagedError("its variant lengths do not add up")
    return mask(crc)
