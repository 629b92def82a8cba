"""Every failure that we report derives from `CkptError`."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ckptinspect.rules import Rule

COPY_AGAIN = "Copy or download it again."


class CkptError(Exception):
    """The base class of every error that a call raises. Its message reads `where: cause. hint`.

    Attributes:
        where: The file or variable that it is about, or None.
        cause: What went wrong, without a final full stop. Given alone, it is the whole message, exactly as written.
        hint: What to do next, in whole sentences, or None.
    """

    def __init__(self, cause: str = "", *, where: object = None, hint: str | None = None) -> None:
        self.where = None if where is None else str(where)
        self.cause = cause
        self.hint = hint or None
        super().__init__(self._whole_text())

    def reword(self, change: Callable[[str], str]) -> None:
        """Apply `change` to the cause and the hint, and so to the message."""
        self.cause = change(self.cause)
        self.hint = self.hint and change(self.hint)
        self.args = (self._whole_text(),)

    def _whole_text(self) -> str:
        if self.where is None and self.hint is None:
            return self.cause
        sentence = f"{self.cause}." if self.where is None else f"{self.where}: {self.cause}."
        return f"{sentence} {self.hint}" if self.hint else sentence


class NotFoundError(CkptError):
    """A path, step, variable or node does not exist."""


class AccessError(CkptError):
    """Permission to read a file was denied."""


class TransferError(CkptError):
    """A read failed or was interrupted. The checkpoint itself may be intact."""


class DamagedError(CkptError):
    """A file is truncated or corrupt. `rule` is the id that `verify` reports it under."""

    def __init__(
        self, cause: str = "", rule: Rule = Rule.DAMAGED_FILE, *, where: object = None, hint: str | None = None
    ) -> None:
        super().__init__(cause, where=where, hint=hint)
        self.rule = rule


class LimitError(CkptError):
    """A file exceeds one of our own limits. It may be intact, so it is never reported as damaged."""


class ForeignError(CkptError):
    """A file is in an unsupported format. `framework` is set if it is another tool's model."""

    def __init__(
        self, cause: str = "", framework: str | None = None, *, where: object = None, hint: str | None = None
    ) -> None:
        super().__init__(cause, where=where, hint=hint)
        self.framework = framework


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)


@contextmanager
def damage_in(where: object, rule: Rule | None = None) -> Iterator[None]:
    """Add the file and the next step to an error of a decoder, which sees only bytes."""
    try:
        yield
    except LimitError as error:
        raise LimitError(error.cause, where=error.where or where, hint=error.hint) from None
    except DamagedError as error:
        if error.where is not None:
            raise
        raise DamagedError(error.cause, rule or error.rule, where=where, hint=error.hint or COPY_AGAIN) from None


def missing_extra(job: str, extra: str, *packages: str) -> CkptError:
    """The hint names the packages, since ckptinspect itself may have been installed from a clone."""
    names = " ".join(packages)
    hint = f"Run `pip install {names}`, or with pipx, `pipx inject ckptinspect {names}`."
    return CkptError(f"{job} needs the extra ckptinspect[{extra}], which is not installed", hint=hint)
