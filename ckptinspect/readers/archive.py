"""Zip files, read in place: `.keras` and `.npz`."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from ckptinspect.errors import COPY_AGAIN, DamagedError
from ckptinspect.model import Problem, limits
from ckptinspect.storage.location import CHUNK_BYTES, Location

_LOCAL_HEADER_BYTES = 30


class Archive:
    def __init__(self, location: Location) -> None:
        self.location = location
        with self._translating("the zip is cut short or damaged"):
            self._zip = zipfile.ZipFile(location.open())
        self.members = {info.filename: info for info in self._zip.infolist() if not info.is_dir()}

    def __del__(self) -> None:
        if hasattr(self, "_zip") and self._zip.fp:
            self._zip.fp.close()

    @contextmanager
    def _translating(self, fault: str) -> Iterator[None]:
        try:
            yield
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError) as error:
            raise DamagedError(f"{self.location}: {fault} ({error}). {COPY_AGAIN}") from None

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        """A member, whose CRC is checked when it is read to its end."""
        with self._translating(f"its member {name} is damaged"), self._zip.open(self.members[name]) as file:
            yield file

    def read(self, name: str) -> bytes:
        if self.members[name].file_size > limits.DECOMPRESSED_BYTES:
            limit = f"{limits.DECOMPRESSED_BYTES >> 20} MiB"
            raise DamagedError(f"{self.location}: {name} unpacks to more than the limit of {limit}. Unzip it first.")
        with self.open(name) as file:
            return file.read()

    def offset_of(self, name: str) -> int | None:
        """Where a member's bytes start in the file, unless it is compressed."""
        info = self.members[name]
        if info.compress_type != zipfile.ZIP_STORED:
            return None
        with self.open(name):
            header = self.location.read(info.header_offset, _LOCAL_HEADER_BYTES)
        name_size, extra_size = (int.from_bytes(header[at : at + 2], "little") for at in (26, 28))
        return info.header_offset + _LOCAL_HEADER_BYTES + name_size + extra_size

    def check(self) -> Iterator[Problem]:
        for name in self.members:
            try:
                with self.open(name) as file:
                    while file.read(CHUNK_BYTES):
                        pass
            except DamagedError as error:
                yield Problem(error.rule, str(error))
