"""What `verify` and `audit` return."""

from typing import NamedTuple

from ckptinspect.discovery.passed_over import NotChecked
from ckptinspect.errors import CkptError, DamagedError
from ckptinspect.rules import Rule, Severity


class Finding(NamedTuple):
    """One rule that a checkpoint breaks. `variables` are the variables, nodes or layers that it is about."""

    rule: Rule
    severity: Severity
    message: str
    variables: tuple[str, ...]
    fix: str


class Skipped(NamedTuple):
    """A rule that could not be checked, or not in full."""

    rule: Rule
    reason: str


class Result(NamedTuple):
    """The verdict on one checkpoint. It is true only if it is `ok`."""

    checkpoint: str
    ok: bool
    findings: list[Finding]
    skipped: list[Skipped]
    files: list[str]
    tensors: int = 0
    bytes_read: int = 0
    checksums: str | None = None
    ignored: int = 0
    warnings: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.ok

    @property
    def was_checked(self) -> bool:
        """False if it could not be read at all, which says nothing of its bytes."""
        return all(finding.rule is not Rule.UNREADABLE for finding in self.findings)


class Report(NamedTuple):
    """The result of `verify` and `audit`. It is true only if it is `ok`, so `assert audit(path)` is a check."""

    ok: bool
    strict: bool
    results: list[Result]
    # Of a recursive check: the files that may hold a model, and that it did not check.
    not_checked: tuple[NotChecked, ...] = ()

    def __bool__(self) -> bool:
        return self.ok

    @property
    def complete(self) -> bool:
        """Whether every checkpoint could be checked."""
        return all(result.was_checked for result in self.results)


def with_fix(finding: Finding) -> str:
    return f"{finding.message} Fix: {finding.fix}" if finding.fix else finding.message


def failure(path: str, error: BaseException) -> Result:
    """The result for a checkpoint whose check ended in an error."""
    rule = error.rule if isinstance(error, DamagedError) else Rule.UNREADABLE
    message = str(error) if isinstance(error, CkptError) else f"{path}: its check broke off ({type(error).__name__})."
    return Result(path, False, [Finding(rule, Severity.ERROR, message, (), "")], [], [path])
