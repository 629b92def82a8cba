"""A place that holds a file or a folder, and its implementation for the local disk."""

from __future__ import annotations

import io
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, NamedTuple

from ckptinspect.errors import AccessError, CkptError, NotFoundError, TransferError
from ckptinspect.storage.changes import CheckedFile, changed_error, deleted_error, is_same_version

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

CHUNK_BYTES = 1 << 20
PathLike = str | os.PathLike[str]


class Info(NamedTuple):
    """What is known of a file or folder without reading it. `modified` is in seconds since the epoch."""

    size: int
    is_dir: bool = False
    modified: float | None = None
    # A server's name for these contents, such as an ETag or a generation.
    version: str | None = None


class Location(ABC):
    """A local or remote path. It holds no open handle, so threads can share it and other processes can receive it."""

    path: str
    remote = False

    def __str__(self) -> str:
        return self.path

    @property
    @abstractmethod
    def name(self) -> str:
        """The last part of the path."""

    @property
    @abstractmethod
    def parent(self) -> Location:
        """The folder that holds this path."""

    @abstractmethod
    def child(self, name: str) -> Location:
        """The path of `name` inside this folder."""

    @abstractmethod
    def info(self) -> Info | None:
        """None if nothing is there."""

    @abstractmethod
    def listing(self) -> dict[str, Info]:
        """A folder's members by name. Empty if this is not a folder, or if the server cannot list."""

    @abstractmethod
    def stream(self, offset: int, size: int, chunk: int = CHUNK_BYTES) -> Iterator[bytes]:
        """Exactly `size` bytes, in pieces of `chunk` bytes and a last, shorter one."""

    @abstractmethod
    def open(self) -> IO[bytes]:
        """A seekable file, for libraries that want one."""

    @abstractmethod
    def confirm_unchanged(self) -> None:
        """Raise `TransferError` if the file is no longer the one that this object first found. Reads do so too."""

    def sibling(self, name: str) -> Location:
        return self.parent.child(name)

    def with_suffix(self, suffix: str) -> Location:
        """This path with `suffix` appended. Unlike pathlib's method, it does not replace an extension."""
        return self.sibling(self.name + suffix)

    def path_below(self, folder: Location) -> str:
        """This path as seen from a folder that it was reached from, through `child`."""
        if folder.path == ".":
            return self.path
        return self.path.removeprefix(folder.path).lstrip("/\\")

    def is_file(self) -> bool:
        info = self.info()
        return info is not None and not info.is_dir

    def is_dir(self) -> bool:
        info = self.info()
        return info is not None and info.is_dir

    def is_pipe(self) -> bool:
        return False

    def confirm_absent(self) -> None:
        """If `info` found nothing because a server denied access, or has no such repository, raise that."""
        return

    def is_forbidden(self) -> bool:
        """Whether we are not allowed to look at this path."""
        try:
            self.info()
            self.confirm_absent()
        except AccessError:
            return True
        except NotFoundError:
            pass
        return False

    @property
    def identity(self) -> str:
        """The same string for every spelling of one place."""
        return self.path

    def is_same(self, other: Location) -> bool:
        return self.identity == other.identity

    @property
    def size(self) -> int:
        """The size in bytes. Raises if the file is missing or forbidden."""
        info = self.info()
        if info is None:
            self.confirm_absent()
            raise NotFoundError("no such file", where=self, hint="Check the path.")
        return info.size

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        """Up to `size` bytes; fewer at the end of the file."""
        available = max(self.size - offset, 0)
        size = available if size is None else min(size, available)
        return b"".join(self.stream(offset, size, chunk=max(size, 1)))

    def walk(self) -> Iterator[tuple[Location, dict[str, Info]]]:
        """Every folder from here down, with its members. A caller may delete members to skip them."""
        pending = [self]
        visited: set[str] = set()
        while pending:
            folder = pending.pop()
            identity = folder.identity
            if identity in visited:  # reached again through a link
                continue
            visited.add(identity)
            members = folder.listing()
            yield folder, members
            subfolders = [name for name, info in members.items() if info.is_dir]
            pending += [folder.child(name) for name in sorted(subfolders, reverse=True)]


class LocalPath(Location):
    """A path on this machine. A relative one starts from the folder `start`, or else from the current folder."""

    def __init__(self, path: str, start: str = "") -> None:
        trimmed = path.removesuffix("/.").rstrip("/" + os.sep)
        self.path = trimmed or path or "."  # trimming leaves nothing of the root folder
        self._start = start
        self._full_path = os.path.join(start, self.path) if start else self.path
        self._stat: os.stat_result | None = None

    def __reduce__(self) -> tuple[type[LocalPath], tuple[str, str]]:
        """Send the current folder along, because a worker process has its own."""
        return LocalPath, (self.path, self._start or os.getcwd())

    @property
    def identity(self) -> str:
        return os.path.realpath(self._full_path)

    @property
    def full_path(self) -> str:
        """The path to give to the operating system."""
        return self._full_path

    @property
    def name(self) -> str:
        return os.path.basename(os.path.abspath(self._full_path))

    @property
    def parent(self) -> LocalPath:
        folder, name = os.path.split(self.path)
        if name in (".", ".."):
            folder = os.path.dirname(os.path.abspath(self._full_path))
        return LocalPath(folder, self._start)

    def child(self, name: str) -> LocalPath:
        path = name if self.path == "." else os.path.join(self.path, name)
        return LocalPath(path, self._start)

    def info(self) -> Info | None:
        status = self._cached_stat()
        return None if status is None else _info_from_stat(status)

    def is_pipe(self) -> bool:
        status = self._cached_stat()
        return status is not None and stat.S_ISFIFO(status.st_mode)

    def listing(self) -> dict[str, Info]:
        members = {}
        try:
            for entry in os.scandir(self._full_path):
                try:
                    if entry.is_file() or entry.is_dir():
                        members[entry.name] = _info_from_stat(entry.stat())
                except OSError:
                    continue  # a link that loops, or a file deleted since the listing
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            raise self._read_error(error) from None
        return members

    def stream(self, offset: int, size: int, chunk: int = CHUNK_BYTES) -> Iterator[bytes]:
        self._cached_stat()
        with self._reporting_read_errors(), open(self._full_path, "rb", buffering=0) as file:
            file.seek(offset)
            for position in range(0, size, chunk):
                wanted = min(chunk, size - position)
                data = _read_fully(file, wanted)
                if len(data) < wanted:
                    raise changed_error(self)
                self.confirm_unchanged()
                yield data

    def open(self) -> IO[bytes]:
        self._cached_stat()
        with self._reporting_read_errors():
            file = io.BufferedReader(CheckedFile(self._full_path, self._checking_a_read))
        try:
            self.confirm_unchanged()
        except CkptError:
            file.close()
            raise
        return file

    def confirm_unchanged(self) -> None:
        if self._stat is None or not stat.S_ISREG(self._stat.st_mode):
            return
        try:
            # By its path: an open handle would still show the old file after a rename.
            current = os.stat(self._full_path)
        except (FileNotFoundError, NotADirectoryError):
            raise deleted_error(self) from None
        except OSError as error:
            raise self._read_error(error) from None
        if not is_same_version(self._stat, current):
            raise changed_error(self)

    def _cached_stat(self) -> os.stat_result | None:
        """The status from the first time that the file was found, or None if nothing is there."""
        if self._stat is None:
            try:
                self._stat = os.stat(self._full_path)
            except PermissionError as error:
                raise self._read_error(error) from None
            except (OSError, ValueError):
                return None
            if not os.path.isabs(self._full_path):
                # It stays the same file if the program moves to another folder.
                self._full_path = os.path.join(os.getcwd(), self._full_path)
        return self._stat

    @contextmanager
    def _checking_a_read(self) -> Iterator[None]:
        with self._reporting_read_errors():
            yield
        self.confirm_unchanged()

    @contextmanager
    def _reporting_read_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._read_error(error) from None

    def _read_error(self, error: OSError) -> CkptError:
        """Our error for one that the operating system reported."""
        if isinstance(error, PermissionError):
            return AccessError("permission denied", where=self, hint="Ask its owner for read access.")
        if isinstance(error, FileNotFoundError):
            return NotFoundError("no such file", where=self, hint="If it was deleted during the read, try again.")
        return TransferError(f"cannot be read: {error.strerror}", where=self, hint="Check the disk and try again.")


def _info_from_stat(status: os.stat_result) -> Info:
    return Info(size=status.st_size, is_dir=stat.S_ISDIR(status.st_mode), modified=status.st_mtime)


def _read_fully(file: io.FileIO, size: int) -> bytes:
    """`size` bytes, unless the file ends first. One unbuffered read may return fewer."""
    data = file.read(size)
    while len(data) < size:
        more = file.read(size - len(data))
        if not more:
            break
        data += more
    return data


class RangeFile(io.RawIOBase):
    """A seekable file over `read(offset, size)`: a stored zip member read in place, or a remote file."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read = read
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_CUR:
            offset += self._position
        elif whence == os.SEEK_END:
            offset += self._size
        self._position = max(offset, 0)
        return self._position

    def readinto(self, buffer: WriteableBuffer) -> int:
        target = memoryview(buffer)
        wanted = min(len(target), self._size - self._position)
        if wanted <= 0:
            return 0
        data = self._read(self._position, wanted)
        target[: len(data)] = data
        self._position += len(data)
        return len(data)
