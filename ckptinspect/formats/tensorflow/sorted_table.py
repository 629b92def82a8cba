"""The sorted table of `.index` and V1 files: LevelDB's layout (tensorflow/tsl/lib/io/table_format.txt)."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from typing import IO, NamedTuple

from ckptinspect.errors import DamagedError, LimitError
from ckptinspect.model import limits
from ckptinspect.protos.varints import read_varint, varint

MAGIC = bytes.fromhex("57fb808b247547db")
FOOTER_BYTES = 48
# After each block come its kind of compression and its checksum.
TRAILER_BYTES = 5
_PLAIN = 0
_SNAPPY = 1
# One snappy tag of 3 bytes copies at most 64, so no block can grow by more than this.
_MOST_SNAPPY_GROWTH = 32
_BLOCK_TARGET_BYTES = 256 << 10
# Every so many records, a key is written in full and not as its difference from the one before.
_RESTART_INTERVAL = 16

# A key and its value.
Record = tuple[bytes, bytes]


class Handle(NamedTuple):
    """Where a block lies, without its trailer."""

    offset: int
    size: int


class Table:
    """Reads through `read(offset, size)`, and checks every block against its checksum."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read = read
        self._size = size
        if size == 0:
            raise DamagedError("the file is empty")
        footer = read(max(size - FOOTER_BYTES, 0), FOOTER_BYTES)
        if len(footer) < FOOTER_BYTES or not footer.endswith(MAGIC):
            raise DamagedError("it has no table footer, so it is truncated or is another kind of file")
        metaindex, position = _read_handle(footer, 0)
        index, position = _read_handle(footer, position)
        if any(footer[position : -len(MAGIC)]):
            raise DamagedError("its footer is damaged")
        self.block(metaindex)
        self.handles: list[Handle] = []
        # For each block, a key that none of its own comes after.
        self._last_keys: list[bytes] = []
        end = 0
        for key, value in self.block(index):
            handle, _ = _read_handle(value, 0)
            if handle.offset < end:
                raise DamagedError("its blocks overlap")
            end = handle.offset + handle.size + TRAILER_BYTES
            self.handles.append(handle)
            self._last_keys.append(key)

    def records(self) -> Iterator[Record]:
        """Every record. Damage is raised at the end, so that all bad blocks are counted."""
        faults = []
        for handle in self.handles:
            try:
                yield from self.block(handle)
            except DamagedError as error:
                faults.append(error.cause)
        if len(faults) > 1:
            raise DamagedError(f"{faults[0]} (and {len(faults) - 1} more of {len(self.handles)} blocks)")
        if faults:
            raise DamagedError(faults[0])

    def block_of(self, key: bytes) -> Handle | None:
        """The only block that can hold `key`."""
        position = bisect_left(self._last_keys, key)
        return self.handles[position] if position < len(self.handles) else None

    def block(self, handle: Handle) -> list[Record]:
        offset, size = handle
        if offset + size + TRAILER_BYTES > self._size:
            raise DamagedError(f"the block at byte {offset} goes past the end of the file")
        stored = self._read(offset, size + TRAILER_BYTES)
        if _checksum(stored[:-4]) != int.from_bytes(stored[-4:], "little"):
            raise DamagedError(f"the block at byte {offset} fails its checksum")
        compression = stored[size]
        if compression == _PLAIN:
            return _records(stored[:size])
        if compression == _SNAPPY:
            return _records(_decompress(stored[:size]))
        raise DamagedError(f"the block at byte {offset} has unknown compression type {compression}")


def _checksum(data: bytes) -> int:
    # Every command imports this module for its magic number, and most have no use for the C library.
    from ckptinspect.formats.tensorflow.checksum import masked_crc

    return masked_crc(data)


def _read_handle(data: bytes, position: int) -> tuple[Handle, int]:
    offset, position = read_varint(data, position)
    size, position = read_varint(data, position)
    return Handle(offset, size), position


def _decompress(data: bytes) -> bytes:
    import cramjam

    claimed_size, _ = read_varint(data, 0)
    if claimed_size > len(data) * _MOST_SNAPPY_GROWTH:
        raise DamagedError("a compressed block claims more bytes than it can hold")
    if claimed_size > limits.DECOMPRESSED_BYTES:
        raise LimitError(f"a block unpacks to more than the limit of {limits.DECOMPRESSED_BYTES >> 20} MiB")
    try:
        return bytes(cramjam.snappy.decompress_raw(data))
    except cramjam.DecompressionError:
        raise DamagedError("a compressed block cannot be decompressed") from None


def _records(block: bytes) -> list[Record]:
    """Each record says how much of the previous key it shares, and the lengths of the rest and of its value."""
    restart_count = int.from_bytes(block[-4:], "little")
    end = len(block) - 4 - 4 * restart_count
    key_bytes_left = len(block) * limits.EXPANSION
    records = []
    key = b""
    position = 0
    while position < end:
        shared, unshared, length = block[position], block[position + 1], block[position + 2]
        if (shared | unshared | length) < 0x80:
            # All three varints are single bytes, as they nearly always are.
            position += 3
        else:
            shared, position = read_varint(block, position)
            unshared, position = read_varint(block, position)
            length, position = read_varint(block, position)
            key_bytes_left -= shared
            is_well_formed = shared <= len(key) and position + unshared + length <= end
            if is_well_formed and (shared + unshared > limits.NAME_BYTES or key_bytes_left < 0):
                raise LimitError(f"its names exceed the limit of {limits.NAME_BYTES:,} bytes")
        if shared > len(key):
            raise DamagedError("a record's name reuses more bytes than the previous name has")
        value_start = position + unshared
        key = key[:shared] + block[position:value_start]
        position = value_start + length
        records.append((key, block[value_start:position]))
    if position != end:
        raise DamagedError("a record goes past the end of its block")
    return records


def write_table(file: IO[bytes], records: Iterable[Record]) -> None:
    """Write `records`, which must ascend by key."""
    index = []
    for block in _in_blocks(records):
        last_key, _ = block[-1]
        index.append((last_key, _write_block(file, block, _RESTART_INTERVAL)))
    metaindex_handle = _write_block(file, [], 1)
    index_handle = _write_block(file, index, 1)
    file.write((metaindex_handle + index_handle).ljust(FOOTER_BYTES - len(MAGIC), b"\0") + MAGIC)


def _in_blocks(records: Iterable[Record]) -> Iterator[list[Record]]:
    block: list[Record] = []
    size = 0
    for key, value in records:
        block.append((key, value))
        size += len(key) + len(value)
        if size >= _BLOCK_TARGET_BYTES:
            yield block
            block = []
            size = 0
    if block:
        yield block


def _shared_length(one: bytes, other: bytes) -> int:
    """How many bytes both start with. Read as numbers, they first differ at the top bit of their XOR."""
    length = min(len(one), len(other))
    differing = int.from_bytes(one[:length]) ^ int.from_bytes(other[:length])
    return length - (differing.bit_length() + 7) // 8


def _write_block(file: IO[bytes], records: list[Record], restart_interval: int) -> bytes:
    """Returns the block's handle, encoded."""
    body = bytearray()
    restarts = [0]
    previous = b""
    for number, (key, value) in enumerate(records):
        if number and number % restart_interval == 0:
            restarts.append(len(body))
            previous = b""
        shared = _shared_length(previous, key)
        lengths = (shared, len(key) - shared, len(value))
        # A varint below 128 is just that byte.
        body += bytes(lengths) if max(lengths) < 0x80 else b"".join(map(varint, lengths))
        body += key[shared:] + value
        previous = key
    for number in (*restarts, len(restarts)):
        body += number.to_bytes(4, "little")
    handle = varint(file.tell()) + varint(len(body))
    body.append(_PLAIN)
    file.write(body + _checksum(bytes(body)).to_bytes(4, "little"))
    return handle
