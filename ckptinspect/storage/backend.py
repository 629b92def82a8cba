"""What every kind of remote storage provides."""

from abc import ABC, abstractmethod
from importlib.util import find_spec
from typing import ClassVar

from ckptinspect.errors import missing_extra
from ckptinspect.storage.location import Info
from ckptinspect.storage.retry import DENIED, NOT_FOUND, REPLACED, Failure, RequestError, connection_failure

TIMEOUT_SECONDS = 30
# In an `Info`, for an answer that does not give the size of the whole file.
UNKNOWN_SIZE = -1


def require_same_version(known: Info, current: Info) -> None:
    """Compare the fields that both responses have. Mirrors can differ in their times, so the version comes first."""
    has_both_sizes = UNKNOWN_SIZE not in (known.size, current.size)
    if has_both_sizes and current.size != known.size:
        raise RequestError(REPLACED)
    if known.version and current.version:
        if current.version != known.version:
            raise RequestError(REPLACED)
    # A listing can give fractions of a second, which a header cannot.
    elif known.modified and current.modified and int(current.modified) != int(known.modified):
        raise RequestError(REPLACED)


def version_from_etag(etag: str | None) -> str | None:
    """Without the quotes and the mark of a weak tag, which vary between answers about one version."""
    return etag.removeprefix("W/").strip('"') if etag else None


class Backend(ABC):
    """A client for one kind of server. Threads may share it.

    Each request is a single attempt, and raises the client library's own errors, which `classify` interprets.
    `with_retries` repeats it, so the library's own retries must be off.
    """

    # The client libraries. Each has the same name for pip as for `import`.
    modules: ClassVar[tuple[str, ...]]
    extra: ClassVar[str]

    def __init__(self, scheme: str) -> None:
        if not all(map(find_spec, self.modules)):
            raise missing_extra(f"{scheme}://", self.extra, *self.modules)

    @abstractmethod
    def info(self, url: str) -> Info:
        """The size and kind of what is at `url`."""

    @abstractmethod
    def listing(self, url: str) -> dict[str, Info]:
        """A folder's members by name. Empty if the server cannot list."""

    @abstractmethod
    def read(self, url: str, start: int, stop: int, known: Info) -> bytes:
        """The bytes from `start` up to, but not including, `stop`. Fails unless the file is `known`."""

    def confirm(self, url: str, known: Info) -> None:
        """Ask the server again, and fail if the file is not `known`."""
        require_same_version(known, self.info(url))

    def forget(self) -> None:
        """Drop what the client library has cached about files."""
        return

    def classify(self, error: Exception) -> Failure:
        """What an error from a request means. Subclasses add the errors of their own library."""
        if isinstance(error, FileNotFoundError):
            return NOT_FOUND
        if isinstance(error, PermissionError):
            return DENIED
        return connection_failure(error)
