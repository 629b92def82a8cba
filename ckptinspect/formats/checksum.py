"""Masked CRC32C (tensorflow/tsl/lib/hash/crc32c.h) and the varint, which every layout here shares."""

from collections.abc import Callable

import google_crc32c

from ckptinspect.errors import DamagedError

extend: Callable[[int, bytes], int] = google_crc32c.extend


def mask(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def masked_crc(data: bytes) -> int:
    return mask(extend(0, data))


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    """The value, and the position after it."""
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise DamagedError("a length runs past the end of its record")


def varint(value: int) -> bytes:
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)
