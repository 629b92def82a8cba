"""Plain collections of arrays: safetensors, `.npz` and `.npy`. No pickle is ever loaded."""

import io
from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import IO, Any

from ckptinspect.errors import CkptError, DamagedError, damage_in
from ckptinspect.formats import dtypes, safetensors
from ckptinspect.model import Entry, Problem
from ckptinspect.readers.archive import Archive
from ckptinspect.readers.shard_index import read_shard_index
from ckptinspect.readers.source import DATA, Source, refuse_lfs_pointer, shard_problem
from ckptinspect.rules import Rule
from ckptinspect.storage.location import CHUNK_BYTES, Location

_HEADER_LIMIT = 10_000  # NumPy's own, for .npy


class SafetensorsSource(Source):
    format = "safetensors"
    description = "safetensors"
    loader = "safetensors.safe_open"

    def __init__(self, location: Location, sharded: bool = False) -> None:
        super().__init__(location)
        self._places: dict[str, tuple[Location, int]] = {}
        if sharded:
            self.description = "safetensors, sharded"
        for shard in read_shard_index(self) if sharded else [location]:
            self.add_file(shard, DATA)
            refuse_lfs_pointer(shard)
            with damage_in(shard, Rule.DAMAGED_INDEX):
                self._read_header(shard)
        self.entries = dict(sorted(self.entries.items()))

    def _read_header(self, shard: Location) -> None:
        length = int.from_bytes(shard.read(0, 8), "little")
        tensors = safetensors.decode_header(shard.read(8, min(length, safetensors.HEADER_LIMIT)))
        for name, dtype, shape, offset, size in tensors:
            nbytes = dtypes.byte_size(dtype, shape, size)
            if nbytes != size or name in self.entries:
                raise DamagedError(f"{name} is listed twice, or with a size that does not fit its shape")
            self.entries[name] = Entry(name, dtype, shape, nbytes, size, shard.name)
            self._places[name] = shard, 8 + length + offset
        if lost := [t.name for t in tensors if 8 + length + t.offset + t.size > shard.size]:
            self.problems.append(shard_problem(shard, 8 + length + max(t.offset + t.size for t in tensors), lost))

    def _chunks(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        self.refuse_if_lost(entry.name)
        (shard, offset), width = self._places[entry.name], dtypes.width(entry.dtype)
        yield from shard.stream(offset + start * width, (stop - start) * width)

    def check_layout(self) -> Iterator[Problem]:
        runs = sorted((s.name, at, name) for name, (s, at) in self._places.items() if self.entries[name].bytes)
        for (shard, offset, name), (next_shard, next_offset, other) in pairwise(runs):
            if shard == next_shard and offset + (self.entries[name].bytes or 0) > next_offset:
                yield Problem(Rule.BAD_ENTRY, f"{shard}: {name} and {other} claim the same bytes.", (name, other))


class NumpySource(Source):
    loader = "numpy.load"

    def __init__(self, location: Location, archive: Archive | None = None) -> None:
        super().__init__(location)
        self._archive = archive
        self.format, self.description = ("npz", "NumPy archive") if archive else ("npy", "NumPy array")
        self.checksums = "zip CRC32" if archive else None
        self.add_file(location, DATA)
        self._headers: dict[str, tuple[str, int, Any, bool]] = {}
        for member in sorted(archive.members) if archive else [location.name]:
            with damage_in(location, Rule.DAMAGED_INDEX):
                self._read_header(member)

    def _open(self, member: str) -> AbstractContextManager[IO[bytes]]:
        return self._archive.open(member) if self._archive else self.location.open()

    def _read_header(self, member: str) -> None:
        from tokenize import TokenError

        from numpy.lib import format as npy

        with self._open(member) as file:
            lead = file.read(12)
            length = int.from_bytes(lead[8 : 10 if lead[6:7] == b"\1" else 12], "little")
            head = io.BytesIO(lead + file.read(min(length, _HEADER_LIMIT)))
            try:
                read = npy.read_array_header_1_0 if npy.read_magic(head) == (1, 0) else npy.read_array_header_2_0
                shape, fortran, stored_type = read(head)
            except (ValueError, SyntaxError, TokenError, TypeError, MemoryError, RecursionError):
                raise DamagedError(f"the header of {member} is cut short or malformed") from None
            start = head.tell()
        name = member.removesuffix(".npy")
        dtype = "string" if stored_type.kind in "SU" else stored_type.name
        dtype = dtype if dtype in dtypes.BY_NAME else f"unknown({'pickle' if stored_type.hasobject else dtype})"
        info = self._archive.members[member] if self._archive else None
        held = (info.file_size if info else self.location.size) - start
        needed = held if stored_type.hasobject else (dtypes.byte_size("int8", shape) or 0) * stored_type.itemsize
        self.entries[name] = Entry(
            name, dtype, shape, needed, info.compress_size if info and info.compress_type else needed
        )
        self._headers[name] = member, start, stored_type, fortran and len(shape) > 1
        if held < needed:
            self.problems.append(shard_problem(self.location, self.location.size + needed - held, [name]))

    def _array(self, name: str) -> Any:
        import numpy as np

        self.refuse_if_lost(name)
        with self._open(self._headers[name][0]) as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    def _chunks(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        self.refuse_if_lost(entry.name)
        (member, offset, stored_type, fortran), width = self._headers[entry.name], dtypes.width(entry.dtype)
        if fortran:
            yield self._array(entry.name).astype(stored_type.newbyteorder("<")).ravel()[start:stop].tobytes()
            return
        with self._open(member) as file:
            # From Python 3.12 on, seeking in a zip member switches off the check of its CRC.
            file.read(offset)
            if start:
                file.seek(offset + start * width)
            for position in range(start * width, stop * width, CHUNK_BYTES):
                wanted = min(CHUNK_BYTES, stop * width - position)
                if len(data := file.read(wanted)) < wanted:
                    raise CkptError(f"{self.location}: {entry.name} ends early. Copy the file again.")
                yield dtypes.swap_bytes(data, entry.dtype) if stored_type.byteorder == ">" else data

    def strings(self, name: str) -> list[bytes]:
        return [v.encode(errors="replace") if isinstance(v, str) else bytes(v) for v in self._array(name).flat]

    def check_container(self) -> Iterator[Problem]:
        return self._archive.check() if self._archive else iter(())
