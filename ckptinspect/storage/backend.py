"""What every kind of remote storage provides."""

from abc import ABC, abstractmethod
from typing import ClassVar

from ckptinspect.errors import CkptError
from ckptinspect.storage.location import Info
from ckptinspect.storage.retry import DENIED, NOT_FOUND, Failure, broken_connection

TIMEOUT_SECONDS = 30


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
    def read(self, url: str, start: int, stop: int) -> bytes:
        """The bytes from `start` up to, but not including, `stop`."""

    def classify(self, error: Exception) -> Failure:
        """What an error from a request means. Subclasses add the errors of their own library."""
        if isinstance(error, FileNotFoundError):
            return NOT_FOUND
        if isinstance(error, PermissionError):
            return DENIED
        return broken_connection(error)
