"""What every kind of remote storage provides."""

from abc import ABC, abstractmethod
from typing import ClassVar

from ckptinspect.errors import CkptError
from ckptinspect.storage.location import Info
from ckptinspect.storage.retry import DENIED, NOT_FOUND, REPLACED, Failure, broken_connection

TIMEOUT_SECONDS = 30
# In an `Info`, for an answer that does not give the size of the whole file.
UNKNOWN_SIZE = -1


class ReplacedError(Exception):
    """The server now has another version of the file."""


def require_same_version(known: Info, current: Info) -> None:
    """Compare whatever both answers tell. Mirrors can give one version different times, so its name comes first."""
    has_both_sizes = UNKNOWN_SIZE not in (known.size, current.size)
    if has_both_sizes and current.size != known.size:
        raise ReplacedError
    if known.version and current.version:
        if current.version != known.version:
            raise ReplacedError
    # A listing can give fractions of a second, which a header cannot.
    elif known.modified and current.modified and int(current.modified) != int(known.modified):
        raise ReplacedError


def version_from_etag(etag: str | None) -> str | None:
    """Without the quotes and the mark of a weak tag, which vary between answers about one version."""
    return etag.removeprefix("W/").strip('"') if etag else None


class Backend(ABC):
    """A client for one kind of server, built on an fsspec file system.

    Each request is a single attempt that raises the client library's own errors, which `classify` interprets.
    """

    # The optional dependency group that installs the client library.
    extra: ClassVar[str]
    filesystem_options: ClassVar[dict[str, object]] = {}

    def __init__(self, scheme: str) -> None:
        try:
            import fsspec

            self.filesystem = fsspec.filesystem(scheme, skip_instance_cache=True, **self.filesystem_options)
        except (ImportError, ValueError):
            raise CkptError(
                f"{scheme}:// needs a package that is not installed",
                hint=f"Run: pip install 'ckptinspect[{self.extra}]'",
            ) from None

    @abstractmethod
    def info(self, url: str) -> Info:
        """The size and kind of what is at `url`."""

    @abstractmethod
    def listing(self, url: str) -> dict[str, Info]:
        """A folder's members by name. Empty if the server cannot list."""

    @abstractmethod
    def read(self, url: str, start: int, stop: int, known: Info) -> bytes:
        """The bytes from `start` up to, but not including, `stop`. Raises `ReplacedError` unless it is `known`."""

    def confirm(self, url: str, known: Info) -> None:
        """Ask the server again, and raise `ReplacedError` if the file is not `known`."""
        require_same_version(known, self.info(url))

    def classify(self, error: Exception) -> Failure:
        """What an error from a request means. Subclasses add the errors of their own library."""
        if isinstance(error, ReplacedError):
            return REPLACED
        if isinstance(error, FileNotFoundError):
            return NOT_FOUND
        if isinstance(error, PermissionError):
            return DENIED
        return broken_connection(error)
