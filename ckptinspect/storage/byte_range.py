"""A file that is stored inside another."""

import io
from collections.abc import Iterator
from typing import IO

from ckptinspect.errors import COPY_AGAIN, DamagedError
from ckptinspect.rules import Rule
from ckptinspect.storage.location import CHUNK_BYTES, Info, Location, RangeFile


class ByteRange(Location):
    """Some bytes of a file, which any reader can take for a whole file. Raises `DamagedError` if they are not there."""

    def __init__(self, file: Location, offset: int, size: int) -> None:
        if offset < 0 or size < 0 or offset + size > file.size:
            cause = f"has {file.size:,} bytes, but should contain {size:,} bytes starting at byte {offset:,}"
            raise DamagedError(cause, Rule.SHORT_SHARD, where=file, hint=COPY_AGAIN)
        self.file = file
        self.offset = offset
        self._size = size
        self.path = f"{file} (from byte {offset:,})"
        self.remote = file.remote

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def parent(self) -> Location:
        return self.file.parent

    def child(self, name: str) -> Location:
        return self.file.child(name)

    def info(self) -> Info:
        return Info(self._size)

    def listing(self) -> dict[str, Info]:
        return {}

    def stream(self, offset: int, size: int, chunk: int = CHUNK_BYTES) -> Iterator[bytes]:
        return self.file.stream(self.offset + offset, size, chunk)

    def open(self) -> IO[bytes]:
        return io.BufferedReader(RangeFile(self.read, self._size))

    def confirm_unchanged(self) -> None:
        self.file.confirm_unchanged()
