"""The variable-length integers of protobuf, which TensorFlow's own layouts use too."""

from ckptinspect.errors import DamagedError

_LONGEST_BYTES = 10


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    """The value, and the position after it."""
    value = 0
    for index, byte in enumerate(data[position : position + _LONGEST_BYTES]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise DamagedError("a length goes past the end of its record")


def varint(value: int) -> bytes:
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)
