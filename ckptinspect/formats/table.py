"""The sorted table of `.index` and V1 files: LevelDB's layout (tensorflow/tsl/lib/io/table_format.txt)."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from ckptinspect.errors import DamagedError
from ckptinspect.formats.checksum import masked_crc, read_varint, varint
from ckptinspect.model import limits

MAGIC = bytes.fromhex("57fb808b247547db")
FOOTER_BYTES = 48
TRAILER_BYTES = 5
_BLOCK_TARGET = 256 << 10
_PLAIN, _SNAPPY = 0, 1

Record = tuple[bytes, bytes]
Handle = tuple[int, int]


class Table:
    """Reads through `read(offset, size)`, and checks every block against its checksum."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read, self._size = read, size
        if size == 0:
            raise DamagedError("the file is empty")
        footer = read(max(size - FOOTER_BYTES, 0), FOOTER_BYTES)
        if len(footer) < FOOTER_BYTES or not footer.endswith(MAGIC):
            raise DamagedError("it has no table footer, so it was cut short or is another kind of file")
        metaindex, position = _handle(footer, 0)
        index, position = _handle(footer, position)
        if any(footer[position : -len(MAGIC)]):
            raise DamagedError("its footer is damaged")
        self.block(metaindex)
        self.blocks = [(key, _handle(value, 0)[0]) for key, value in self.block(index)]
        end = 0
        for _, (offset, length) in self.blocks:
            if offset < end:
                raise DamagedError("its blocks overlap")
            end = offset + length + TRAILER_BYTES

    def records(self) -> Iterator[Record]:
        """Every record. Damage is raised at the end, so that all bad blocks are counted."""
        faults = []
        for _, handle in self.blocks:
            try:
                yield from self.block(handle)
            except DamagedError as error:
                faults.append(str(error))
        if faults:
            others = f" (and {len(faults) - 1} more of {len(self.blocks)} blocks)" if faults[1:] else ""
            raise DamagedError(faults[0] + others)

    def block_of(self, key: bytes) -> Handle | None:
        """The only block that can hold `key`."""
        position = bisect_left(self.blocks, key, key=lambda block: block[0])
        return self.blocks[position][1] if position < len(self.blocks) else None

    def block(self, handle: Handle) -> list[Record]:
        offset, size = handle
        if offset + size + TRAILER_BYTES > self._size:
            raise DamagedError(f"the block at byte {offset} runs past the end of the file")
        stored = self._read(offset, size + TRAILER_BYTES)
        if masked_crc(stored[:-4]) != int.from_bytes(stored[-4:], "little"):
            raise DamagedError(f"the block at byte {offset} fails its checksum")
        if stored[size] not in (_PLAIN, _SNAPPY):
            raise DamagedError(f"the block at byte {offset} has the unknown compression {stored[size]}")
        return _records(_unsnap(stored[:size]) if stored[size] == _SNAPPY else stored[:size])


def _handle(data: bytes, position: int) -> tuple[Handle, int]:
    offset, position = read_varint(data, position)
    size, position = read_varint(data, position)
    return (offset, size), position


def _unsnap(data: bytes) -> bytes:
    import cramjam

    # One snappy tag of 3 bytes copies at most 64, so a longer claim is a lie.
    if read_varint(data, 0)[0] > min(len(data) * 32, limits.DECOMPRESSED_BYTES):
        raise DamagedError("a compressed block claims more bytes than the limit")
    try:
        return bytes(cramjam.snappy.decompress_raw(data))
    except cramjam.DecompressionError:
        raise DamagedError("a compressed block does not decompress") from None


def _records(block: bytes) -> list[Record]:
    end = len(block) - 4 - 4 * int.from_bytes(block[-4:], "little")
    records, key, position, text_budget = [], b"", 0, len(block) * limits.EXPANSION
    while position < end:
        shared, unshared, length = block[position : position + 3]
        if (shared | unshared | length) < 0x80:
            position += 3
        else:
            shared, position = read_varint(block, position)
            unshared, position = read_varint(block, position)
            length, position = read_varint(block, position)
            text_budget -= shared
            if shared + unshared > limits.NAME_BYTES or text_budget < 0:
                raise DamagedError(f"its names pass the limit of {limits.NAME_BYTES:,} bytes")
        if shared > len(key):
            raise DamagedError("a record's name builds on bytes that are not there")
        start = position + unshared
        key = key[:shared] + block[position:start]
        position = start + length
        records.append((key, block[start:position]))
    if position != end:
        raise DamagedError("a record runs past the end of its block")
    return records


def write_table(file: IO[bytes], records: Iterable[Record]) -> None:
    """Write `records`, which must ascend by key."""
    index, pending, size = [], [], 0
    for record in records:
        pending.append(record)
        size += len(record[0]) + len(record[1])
        if size >= _BLOCK_TARGET:
            index.append((record[0], _write_block(file, pending, 16)))
            pending, size = [], 0
    if pending:
        index.append((pending[-1][0], _write_block(file, pending, 16)))
    handles = _write_block(file, [], 1) + _write_block(file, index, 1)
    file.write(handles.ljust(FOOTER_BYTES - len(MAGIC), b"\0") + MAGIC)


def _write_block(file: IO[bytes], records: list[Record], restart_every: int) -> bytes:
    from os.path import commonprefix

    body, restarts, previous = bytearray(), [], b""
    for number, (key, value) in enumerate(records):
        if number % restart_every == 0:
            restarts.append(len(body))
            previous = b""
        shared = len(commonprefix([previous, key])) if previous else 0  # noqa: RUF071 - keys are no paths
        body += varint(shared) + varint(len(key) - shared) + varint(len(value)) + key[shared:] + value
        previous = key
    restarts = restarts or [0]
    body += b"".join(number.to_bytes(4, "little") for number in (*restarts, len(restarts)))
    handle = varint(file.tell()) + varint(len(body))
    body.append(_PLAIN)
    file.write(body + masked_crc(bytes(body)).to_bytes(4, "little"))
    return handle
