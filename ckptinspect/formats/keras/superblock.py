"""The few fields that we read ourselves from the start of an HDF5 file."""

from typing import NamedTuple

HEAD_BYTES = 64
_VERSION_OFFSET = 8
_USUAL_WIDTH = 8


class _Layout(NamedTuple):
    """Offsets of the fields. The offset of the file size is valid only for addresses of the usual width."""

    address_width: int
    length_width: int
    file_size: int


_LAYOUT_BY_VERSION = {0: _Layout(13, 14, 40), 1: _Layout(13, 14, 44), 2: _Layout(9, 10, 28), 3: _Layout(9, 10, 28)}


class Superblock(NamedTuple):
    """The expected size of the file (0 if unknown), and the width in bytes of its length fields."""

    file_bytes: int = 0
    length_bytes: int = _USUAL_WIDTH


def read_superblock(head: bytes) -> Superblock:
    head = head.ljust(HEAD_BYTES, b"\0")
    layout = _LAYOUT_BY_VERSION.get(head[_VERSION_OFFSET])
    if layout is None:
        return Superblock()
    file_bytes = 0
    if head[layout.address_width] == _USUAL_WIDTH:
        file_bytes = int.from_bytes(head[layout.file_size : layout.file_size + _USUAL_WIDTH], "little")
    return Superblock(file_bytes, min(head[layout.length_width], _USUAL_WIDTH))
