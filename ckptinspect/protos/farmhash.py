"""FarmHash's Fingerprint64, by which TensorFlow fingerprints a SavedModel. Its results are fixed for good."""

import struct

_MASK = (1 << 64) - 1
_K0 = 0xC3A5C85C97CB3127
_K1 = 0xB492B66FBE98F273
_K2 = 0x9AE16A3B2F90404F
_SEED = 81
_BLOCK = struct.Struct("<8Q")
# Shorter data is hashed in other ways, which no graph needs.
SHORTEST_BYTES = _BLOCK.size + 1


def fingerprint64(data: bytes) -> int:
    """For data of at least `SHORTEST_BYTES`. The letters are those of the algorithm's description."""
    whole_blocks = (len(data) - 1) // _BLOCK.size * _BLOCK.size
    x = (_SEED * _K2 + int.from_bytes(data[:8], "little")) & _MASK
    y = (_SEED * _K1 + 113) & _MASK
    z = _shift_mix(y * _K2 + 113) * _K2 & _MASK
    v = w = (0, 0)
    for words in _BLOCK.iter_unpack(memoryview(data)[:whole_blocks]):
        x = (_rotate(x + y + v[0] + words[1], 37) * _K1 & _MASK) ^ w[1]
        y = (_rotate(y + v[1] + words[6], 42) * _K1 + v[0] + words[5]) & _MASK
        z = _rotate(z + w[0], 33) * _K1 & _MASK
        v = _mix_half(words[:4], v[1] * _K1, x + w[0])
        w = _mix_half(words[4:], z + w[1], y + words[2])
        x, z = z, x

    # The last block overlaps the one before it.
    words = _BLOCK.unpack(data[-_BLOCK.size :])
    factor = _K1 + (z & 0xFF) * 2
    w = (w[0] + (len(data) - 1) % _BLOCK.size, w[1])
    v = (v[0] + w[0], v[1])
    w = (w[0] + v[0], w[1])
    x = (_rotate(x + y + v[0] + words[1], 37) * factor ^ w[1] * 9) & _MASK
    y = (_rotate(y + v[1] + words[6], 42) * factor + v[0] * 9 + words[5]) & _MASK
    z = _rotate(z + w[0], 33) * factor & _MASK
    v = _mix_half(words[:4], v[1] * factor, x + w[0])
    w = _mix_half(words[4:], z + w[1], y + words[2])
    first = _mix_pair(v[0], w[0], factor) + _shift_mix(y) * _K0 + x
    return _mix_pair(first, _mix_pair(v[1], w[1], factor) + z, factor)


def _rotate(value: int, bits: int) -> int:
    value &= _MASK
    return (value >> bits | value << 64 - bits) & _MASK


def _shift_mix(value: int) -> int:
    value &= _MASK
    return value ^ value >> 47


def _mix_half(words: tuple[int, ...], a: int, b: int) -> tuple[int, int]:
    start = a + words[0]
    total = start + words[1] + words[2]
    b = _rotate(b + start + words[3], 21) + _rotate(total, 44)
    return (total + words[3]) & _MASK, (b + start) & _MASK


def _mix_pair(first: int, second: int, factor: int) -> int:
    mixed = _shift_mix((first ^ second) * factor)
    return _shift_mix((second ^ mixed) * factor) * factor & _MASK
