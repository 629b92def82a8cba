"""NumPy's `.npy` files, alone or zipped into an `.npz`."""

from __future__ import annotations

import io
import sys
import zipfile
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from tokenize import TokenError
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from ckptinspect.errors import CkptError, DamagedError, LimitError, damage_in
from ckptinspect.formats.archive import Archive
from ckptinspect.formats.shards import shard_problem
from ckptinspect.model import dtypes, limits
from ckptinspect.model.disk import Part
from ckptinspect.model.dtypes import DType, Kind, Shape
from ckptinspect.model.problem import Problem
from ckptinspect.model.source import Source
from ckptinspect.model.table import Entry
from ckptinspect.rules import Rule
from ckptinspect.storage.location import CHUNK_BYTES, Location

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array

# NumPy's own limit.
_LARGEST_HEADER_BYTES = 10_000
# The magic string, the version and the header's length, which is two bytes in version 1 and four after it.
_LEAD_BYTES = 12
_MAJOR_VERSION = slice(6, 7)
_SHORT_LENGTH = slice(8, 10)
_LONG_LENGTH = slice(8, 12)


class _Header(NamedTuple):
    member: str
    shape: Shape
    stored_type: np.dtype[Any]
    is_column_major: bool
    # Where the values start.
    size: int


def _read_header(member: str, file: IO[bytes]) -> _Header:
    lead = file.read(_LEAD_BYTES)
    is_version_1 = lead[_MAJOR_VERSION] == b"\1"
    length = int.from_bytes(lead[_SHORT_LENGTH if is_version_1 else _LONG_LENGTH], "little")
    head = io.BytesIO(lead + file.read(min(length, _LARGEST_HEADER_BYTES)))
    try:
        read = npy.read_array_header_1_0 if npy.read_magic(head) == (1, 0) else npy.read_array_header_2_0
        shape, is_fortran, stored_type = read(head)
    except (ValueError, SyntaxError, TokenError, TypeError, IndexError, MemoryError, RecursionError):
        raise DamagedError(f"the header of {member} is truncated or malformed") from None
    return _Header(member, shape, stored_type, is_fortran and len(shape) > 1, head.tell())


def _dtype_of(stored_type: np.dtype[Any]) -> DType:
    if stored_type.kind in "SU":
        return dtypes.STRING
    if stored_type.hasobject:
        return dtypes.unknown("pickle")
    return dtypes.BY_NAME.get(stored_type.name) or dtypes.unknown(stored_type.name)


class NumpySource(Source):
    """What the two have in common: members that are each a header and then values."""

    loader = "numpy.load"

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self.add_file(location, Part.DATA)
        self._headers: dict[str, _Header] = {}

    @abstractmethod
    def _open(self, member: str) -> AbstractContextManager[IO[bytes]]: ...

    def _add(self, member: str, member_bytes: int, compressed_bytes: int | None = None) -> None:
        name = member.removesuffix(".npy")
        with damage_in(self.location, Rule.DAMAGED_INDEX):
            with self._open(member) as file:
                header = _read_header(member, file)
            tensor_type = self.entries.type_of(_dtype_of(header.stored_type), header.shape)
            present = member_bytes - header.size
            size = present if header.stored_type.hasobject else tensor_type.elements * header.stored_type.itemsize
            stored_bytes = size if compressed_bytes is None else compressed_bytes
            self.entries.add(name, tensor_type, size=size, stored_bytes=stored_bytes)
        self._headers[name] = header
        if present < size:
            self.add_loss(shard_problem(self.location, self.location.size + size - present, [name]))

    def _whole_array(self, name: str) -> Array:
        with self._open(self._headers[name].member) as file:
            try:
                return npy.read_array(file, allow_pickle=False)
            except (ValueError, TypeError) as error:
                raise self._damaged(name, f"NumPy cannot load it ({error})") from None

    def _damaged(self, name: str, cause: str) -> DamagedError:
        return DamagedError(cause, Rule.DAMAGED_TENSOR, where=f"{self.location}: {name}")

    def header_bytes(self, name: str) -> int:
        return self._headers[name].size

    def is_big_endian(self, name: str) -> bool:
        return self._headers[name].stored_type.byteorder == ">"

    def member_chunks(self, name: str) -> Iterator[bytes]:
        """A tensor's header and values, as they are stored."""
        self.require_readable(name)
        with self._open(self._headers[name].member) as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk

    def read_elements(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        header = self._headers[entry.name]
        if header.is_column_major:
            little_endian = self._whole_array(entry.name).astype(header.stored_type.newbyteorder("<"))
            yield little_endian.ravel()[start:stop].tobytes()
            return
        width = entry.dtype.width
        with self._open(header.member) as file:
            # From Python 3.12 on, seeking in a zip member switches off the check of its CRC.
            file.read(header.size)
            if start:
                file.seek(header.size + start * width)
            for position in range(start * width, stop * width, CHUNK_BYTES):
                wanted = min(CHUNK_BYTES, stop * width - position)
                data = file.read(wanted)
                if len(data) < wanted:
                    raise CkptError(
                        f"the data of {entry.name} is truncated", where=self.location, hint="Copy the file again."
                    )
                yield entry.dtype.swap_bytes(data) if header.stored_type.byteorder == ">" else data

    def read_strings(self, entry: Entry) -> list[bytes]:
        if entry.elements > limits.ENTRIES:
            raise LimitError(f"{entry.name} exceeds the limit of {limits.ENTRIES:,} strings", where=self.location)
        values = self._whole_array(entry.name).ravel()
        if values.dtype.kind == "S":
            return [bytes(value) for value in values]
        code_points = np.frombuffer(values.tobytes(), f"{values.dtype.byteorder}u4")
        if code_points.max(initial=0) > sys.maxunicode:
            raise self._damaged(entry.name, "its text is not valid Unicode")
        return [value.encode(errors="replace") for value in values]


class NpySource(NumpySource):
    """One array, which is called after its file."""

    format = "npy"
    description = "NumPy array"

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._add(location.name, location.size)

    def _open(self, member: str) -> AbstractContextManager[IO[bytes]]:
        return self.location.open()


class NpzSource(NumpySource):
    """Values are read through the zip, which checks each member's CRC."""

    format = "npz"
    description = "NumPy archive"
    checksums = "zip CRC32"

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self.archive = Archive(location)
        for member, info in sorted(self.archive.members.items()):
            self._add(member, info.file_size, info.compress_size if info.compress_type else None)

    def _open(self, member: str) -> AbstractContextManager[IO[bytes]]:
        return self.archive.open(member)

    def member_info(self, name: str) -> zipfile.ZipInfo:
        return self.archive.members[self._headers[name].member]

    def check_container(self) -> Iterator[Problem]:
        unread = [name for name in self.entries if self.entries.dtype(name).kind is Kind.UNKNOWN]
        return self.archive.check(self._headers[name].member for name in unread)

    def release(self) -> None:
        self.archive.close()
