"""What `verify` and `audit` return."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ckptinspect.discovery.passed_over import NotChecked
from ckptinspect.errors import CkptError, DamagedError
from ckptinspect.model.displayable import Displayable
from ckptinspect.rules import Rule, Severity
from ckptinspect.text import some_of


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


class _ResultFields(NamedTuple):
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


class Result(Displayable, _ResultFields):
    """The verdict on one checkpoint. It is true only if it is `ok`."""

    def __bool__(self) -> bool:
        return self.ok

    def _main_facts(self) -> Mapping[str, object]:
        return {"ok": self.ok, "checkpoint": self.checkpoint, **_rules_by_severity(self.findings)}

    @property
    def was_checked(self) -> bool:
        """False if it could not be read at all, which says nothing of its bytes."""
        return all(finding.rule is not Rule.UNREADABLE for finding in self.findings)


class _ReportFields(NamedTuple):
    ok: bool
    strict: bool
    results: list[Result]
    # Of a recursive check: the files that may hold a model, and that it did not check.
    not_checked: tuple[NotChecked, ...] = ()


class Report(Displayable, _ReportFields):
    """The result of `verify` and `audit`. It is true only if it is `ok`, so `assert audit(path)` is a check."""

    def __bool__(self) -> bool:
        return self.ok

    def _main_facts(self) -> Mapping[str, object]:
        findings = (finding for result in self.results for finding in result.findings)
        paths = [result.checkpoint for result in self.results]
        return {"ok": self.ok, "checkpoints": paths, **_rules_by_severity(findings)}

    @property
    def complete(self) -> bool:
        """Whether every checkpoint could be checked."""
        return all(result.was_checked for result in self.results)


def _rules_by_severity(findings: Iterable[Finding]) -> dict[str, str]:
    rules: dict[str, set[str]] = {}
    for finding in findings:
        rules.setdefault(f"{finding.severity}s", set()).add(finding.rule)
    return {severity: some_of(sorted(ids)) for severity, ids in sorted(rules.items())}


def with_fix(finding: Finding) -> str:
    return f"{finding.message} Fix: {finding.fix}" if finding.fix else finding.message


def failure(path: str, error: BaseException) -> Result:
    """The result for a checkpoint whose check ended in an error."""
    rule = error.rule if isinstance(error, DamagedError) else Rule.UNREADABLE
    message = str(error)
    if not isinstance(error, CkptError):
        message = f"{path}: the check stopped with an unexpected error ({type(error).__name__})."
    return Result(path, False, [Finding(rule, Severity.ERROR, message, (), "")], [], [path])
