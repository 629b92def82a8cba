"""A place that holds a file or a folder, on this machine or elsewhere."""

from __future__ import annotations

import io
import os
import re
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from ckptinspect.errors import AccessError, CkptError, NotFoundError, TransferError

CHUNK_BYTES = 1 << 20
PathLike = str | os.PathLike[str]


class Info(NamedTuple):
    size: int
    is_dir: bool = False
    modified: float | None = None


class Location(ABC):
    """Holds no open handle, so it can be shared by threads and sent to other processes."""

    path: str
    remote = False

    def __str__(self) -> str:
        return self.path

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def parent(self) -> Location: ...

    @abstractmethod
    def child(self, name: str) -> Location: ...

    @abstractmethod
    def info(self) -> Info | None:
        """None if nothing is there."""

    @abstractmethod
    def listing(self) -> dict[str, Info]:
        """A folder's members. Empty if it is no folder, or the server cannot list."""

    @abstractmethod
    def stream(self, offset: int, size: int, chunk: int = CHUNK_BYTES) -> Iterator[bytes]:
        """Exactly `size` bytes, in pieces of `chunk` bytes and a last, shorter one."""

    @abstractmethod
    def open(self) -> IO[bytes]:
        """A seekable file, for libraries that want one."""

    def sibling(self, name: str) -> Location:
        return self.parent.child(name)

    def with_suffix(self, suffix: str) -> Location:
        return self.sibling(self.name + suffix)

    def is_file(self) -> bool:
        info = self.info()
        return info is not None and not info.is_dir

    def is_dir(self) -> bool:
        info = self.info()
        return info is not None and info.is_dir

    def is_pipe(self) -> bool:
        return False

    def confirm_absent(self) -> None:
        """Raises if the file is not absent but forbidden, which a server can say of either."""
        return

    def is_forbidden(self) -> bool:
        try:
            self.info()
            self.confirm_absent()
        except AccessError:
            return True
        return False

    @property
    def identity(self) -> str:
        """The same for every spelling of one place."""
        return self.path

    def is_same(self, other: Location) -> bool:
        return self.identity == other.identity

    @property
    def size(self) -> int:
        info = self.info()
        if info is None:
            self.confirm_absent()
            raise NotFoundError(f"{self}: no such file. Check the path.")
        return info.size

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        """Up to `size` bytes; fewer at the end of the file."""
        left = max(self.size - offset, 0)
        size = left if size is None else min(size, left)
        return b"".join(self.stream(offset, size, max(size, 1)))

    def walk(self) -> Iterator[tuple[Location, dict[str, Info]]]:
        """Every folder from here down, with its members. A caller may delete members to skip them."""
        pending, seen = [self], set()
        while pending:
            folder = pending.pop()
            if (identity := folder.identity) not in seen:
                seen.add(identity)
                members = folder.listing()
                yield folder, members
                pending += [folder.child(n) for n in sorted(members, reverse=True) if members[n].is_dir]


class LocalPath(Location):
    def __init__(self, path: str, start: str = "") -> None:
        """A relative path leads from `start`, or else from the current folder."""
        self.path = path.removesuffix("/.").rstrip("/" + os.sep) or path or "."
        self._start, self._full = start, os.path.join(start, self.path) if start else self.path
        self._stat: os.stat_result | None = None

    def __reduce__(self) -> Any:
        """A worker has a current folder of its own."""
        return LocalPath, (self.path, self._start or os.getcwd())

    @property
    def identity(self) -> str:
        return os.path.realpath(self._full)

    @property
    def name(self) -> str:
        return os.path.basename(os.path.abspath(self._full))

    @property
    def parent(self) -> LocalPath:
        folder, name = os.path.split(self.path)
        return LocalPath(os.path.dirname(os.path.abspath(self._full)) if name in (".", "..") else folder, self._start)

    def child(self, name: str) -> LocalPath:
        return LocalPath(name if self.path == "." else os.path.join(self.path, name), self._start)

    def info(self) -> Info | None:
        try:
            self._stat = self._stat or os.stat(self._full)
        except PermissionError as error:
            raise self._translate(error) from None
        except (OSError, ValueError):
            return None
        return _info(self._stat)

    def is_pipe(self) -> bool:
        return self.info() is not None and self._stat is not None and stat.S_ISFIFO(self._stat.st_mode)

    def listing(self) -> dict[str, Info]:
        members = {}
        try:
            for item in os.scandir(self._full):
                try:
                    if item.is_file() or item.is_dir():
                        members[item.name] = _info(item.stat())
                except OSError:
                    continue  # a link that loops, or a file deleted since the listing
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            raise self._translate(error) from None
        return members

    def stream(self, offset: int, size: int, chunk: int = CHUNK_BYTES) -> Iterator[bytes]:
        with self._translating(), open(self._full, "rb", buffering=0) as file:
            file.seek(offset)
            while size > 0:
                wanted = min(chunk, size)
                data = file.read(wanted)
                while len(data) < wanted and (more := file.read(wanted - len(data))):
                    data += more
                size -= wanted
                if len(data) < wanted or (not size and self._differs(os.fstat(file.fileno()))):
                    raise TransferError(f"{self}: changed while it was being read. Wait for the save to end.")
                yield data

    def open(self) -> IO[bytes]:
        with self._translating():
            return open(self._full, "rb")

    def _differs(self, now: os.stat_result) -> bool:
        before = self._stat
        return before is not None and (before.st_size, before.st_mtime_ns) != (now.st_size, now.st_mtime_ns)

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._translate(error) from None

    def _translate(self, error: OSError) -> CkptError:
        if isinstance(error, PermissionError):
            return AccessError(f"{self}: permission denied. Ask its owner for read access.")
        if isinstance(error, FileNotFoundError):
            return NotFoundError(f"{self}: no such file. If it was deleted during the read, try again.")
        return TransferError(f"{self}: cannot be read: {error.strerror}. Check the disk and try again.")


def _info(found: os.stat_result) -> Info:
    return Info(found.st_size, stat.S_ISDIR(found.st_mode), found.st_mtime)


class RangeFile(io.RawIOBase):
    """A seekable file over `read(offset, size)`: a stored zip member read in place, or a remote file."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read, self._size, self._position = read, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        wanted = min(len(buffer), self._size - self._position)
        data = self._read(self._position, wanted) if wanted > 0 else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def location_of(path: PathLike | Location) -> Location:
    if isinstance(path, Location):
        return path
    text = os.fsdecode(path)
    if re.match(r"[A-Za-z][A-Za-z0-9+]+://", text) and not text.startswith("file://"):
        from ckptinspect.storage.remote import RemotePath

        return RemotePath.parse(text)
    return LocalPath(os.path.expanduser(text.removeprefix("file://")))
