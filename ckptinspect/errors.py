"""Every failure that we report derives from `CkptError`."""

from collections.abc import Iterator
from contextlib import contextmanager

COPY_AGAIN = "Copy or download it again."


class CkptError(Exception):
    """A job that could not be done. The message names the file, the cause and the next step."""


class NotFoundError(CkptError):
    """A path, variable or node that is not there."""


class AccessError(CkptError):
    """A file that we may not read."""


class TransferError(CkptError):
    """A read that broke off, which says nothing about the checkpoint itself."""


class DamagedError(CkptError):
    """Bytes that are not what their format demands. `rule` is the id that `verify` reports it under."""

    def __init__(self, message: str, rule: str = "damaged-file") -> None:
        super().__init__(message)
        self.rule = rule


class ForeignError(CkptError):
    """A sound file of a kind that we do not read. `framework` is set if it is another tool's model."""

    def __init__(self, message: str, framework: str | None = None) -> None:
        super().__init__(message)
        self.framework = framework


@contextmanager
def blaming(file: object, rule: str | None = None) -> Iterator[None]:
    """Add the file and the next step to damage met by a decoder, which sees only bytes."""
    try:
        yield
    except DamagedError as error:
        if str(error).endswith("."):
            raise
        raise DamagedError(f"{file}: {error}. {COPY_AGAIN}", rule or error.rule) from None
