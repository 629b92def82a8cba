"""Fetching the structure of a remote HDF5 file ahead of h5py, which would ask for one scattered part at a time.

This follows the groups level by level, in the layout that Keras writes: version 1 headers and 8-byte addresses. It
only fills the cache, so what it misses or misreads costs time and changes no answer.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress

from ckptinspect.storage.location import Location
from ckptinspect.storage.range_cache import BLOCK_BYTES
from ckptinspect.storage.side_by_side import side_by_side

# More would push the first blocks out of the cache before h5py reads them.
_MOST_BLOCKS = 1024
_BLOCKS_PER_REQUEST = 128
_FEW_REQUESTS = 4
_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# The signature, the version, the size of an address, and the address of the root group's header.
_SUPERBLOCK = struct.Struct("<8sB4xB50xQ")
# The start of each structure. The fields are a count of entries, or a size and an address, or a size.
_TREE = struct.Struct("<6xH16x")
_SYMBOLS = struct.Struct("<6xH")
_HEAP = struct.Struct("<8xQ8xQ")
_OBJECT = struct.Struct("<8xI4x")
# Each has the address of a child.
_TREE_ENTRY = struct.Struct("<8xQ")
_SYMBOL_ENTRY = struct.Struct("<8xQ24x")
# An object's header is a list of messages, each with a type and a size.
_MESSAGE = struct.Struct("<HH4x")
_TWO_NUMBERS = struct.Struct("<QQ")
_CONTINUATION = 0x10
_SYMBOL_TABLE = 0x11

# An address, and the size of the messages there. A size of 0 stands for a structure that says what it is.
_Place = tuple[int, int]


def prefetch_structure(file: Location, start: int = 0, *, shards: int = 1) -> None:
    """`start` is where the HDF5 data begins in the file. `shards` is how many files share the cache."""
    if not file.remote:
        return
    head = file.read(start, _SUPERBLOCK.size)
    if len(head) < _SUPERBLOCK.size:
        return
    signature, version, address_bytes, root = _SUPERBLOCK.unpack(head)
    if (signature, version, address_bytes) != (_SIGNATURE, 0, 8):
        return
    level = {(root, 0)}
    seen: set[_Place] = set()
    fetched: set[int] = set()
    while level:
        seen |= level
        blocks = sorted({(start + address) // BLOCK_BYTES for address, _ in level} - fetched)
        room = _MOST_BLOCKS // shards - len(fetched)
        runs = _runs(blocks[:room])
        if len(runs) > _FEW_REQUESTS and file.size <= min(room, _BLOCKS_PER_REQUEST) * BLOCK_BYTES:
            file.read()  # the rest of a small file costs less than its scattered parts
            return
        side_by_side(lambda run: file.read(run[0] * BLOCK_BYTES, len(run) * BLOCK_BYTES), runs)
        if len(blocks) > room:
            return
        fetched.update(blocks)
        below: set[_Place] = set()
        for place in level:
            with suppress(struct.error):
                below.update(_places_below(file, start, place))
        level = below - seen


def _runs(blocks: list[int]) -> list[list[int]]:
    """Sorted block numbers, in runs without gaps."""
    runs: list[list[int]] = []
    for block in blocks:
        if runs and runs[-1][-1] == block - 1 and len(runs[-1]) < _BLOCKS_PER_REQUEST:
            runs[-1].append(block)
        else:
            runs.append([block])
    return runs


def _places_below(file: Location, start: int, place: _Place) -> Iterator[_Place]:
    address, message_bytes = place

    def read(offset: int, size: int) -> bytes:
        return file.read(start + address + offset, min(size, BLOCK_BYTES))

    if message_bytes:
        yield from _places_in_messages(read(0, message_bytes))
        return
    head = read(0, _HEAP.size)
    if head.startswith(b"TREE"):
        (count,) = _TREE.unpack_from(head)
        yield from ((child, 0) for (child,) in _TREE_ENTRY.iter_unpack(read(_TREE.size, count * _TREE_ENTRY.size)))
    elif head.startswith(b"SNOD"):
        (count,) = _SYMBOLS.unpack_from(head)
        entries = read(_SYMBOLS.size, count * _SYMBOL_ENTRY.size)
        yield from ((child, 0) for (child,) in _SYMBOL_ENTRY.iter_unpack(entries))
    elif head.startswith(b"HEAP"):
        _, names = _HEAP.unpack_from(head)
        yield names, 0
    elif head.startswith(b"\x01\x00"):
        (size,) = _OBJECT.unpack_from(head)
        yield from _places_in_messages(read(_OBJECT.size, size))


def _places_in_messages(messages: bytes) -> Iterator[_Place]:
    position = 0
    while position < len(messages):
        kind, size = _MESSAGE.unpack_from(messages, position)
        position += _MESSAGE.size
        if kind == _CONTINUATION:
            address, length = _TWO_NUMBERS.unpack_from(messages, position)
            yield address, length
        elif kind == _SYMBOL_TABLE:
            tree, heap = _TWO_NUMBERS.unpack_from(messages, position)
            yield from ((tree, 0), (heap, 0))
        position += size
