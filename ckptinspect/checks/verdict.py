"""Applying the policy to what the checks found, to get the result for a checkpoint."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from ckptinspect.checks.findings import Finding, Result, Skipped
from ckptinspect.checks.hits import Hit, Hits, Skip
from ckptinspect.checks.policy import Policy
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.source import Source
from ckptinspect.rules import INTEGRITY_RULES, STALE_STATE_PROBLEMS, Rule, Severity

# The problems that `audit` reports as findings, and so does not repeat as warnings.
_AUDITED_PROBLEMS = INTEGRITY_RULES | STALE_STATE_PROBLEMS | {Rule.OUTSIDE_REFERENCE, Rule.WRONG_SUFFIX}


def verdict(
    source: Source, outcomes: Iterable[tuple[Rule, Hits | Skip]], policy: Policy, audited: Checkpoint | None
) -> Result:
    """`audited` is None if only the bytes were checked."""
    findings = []
    skipped: dict[Skipped, None] = {}
    ignored = 0
    for rule, outcome in outcomes:
        is_silenced = policy.silences(rule)
        if isinstance(outcome, Skip):
            if not is_silenced:
                skipped[Skipped(rule, outcome.reason)] = None
            continue
        if not outcome.hits:
            continue
        kept = [] if is_silenced else _not_ignored(outcome.hits, policy.ignored_names(rule), audited)
        if kept:
            names = tuple(dict.fromkeys(hit.name for hit in kept if hit.name))
            findings.append(Finding(rule, policy.severity_of(rule), outcome.describe(kept), names, outcome.fix))
        else:
            ignored += 1
    findings.sort(key=lambda finding: list(Severity).index(finding.severity))
    has_failed = any(finding.severity.fails(strict=policy.strict) for finding in findings)
    reported = INTEGRITY_RULES if audited is None else _AUDITED_PROBLEMS
    return Result(
        checkpoint=str(source.location),
        ok=not has_failed and not (policy.strict and skipped),
        findings=findings,
        skipped=list(skipped),
        files=[str(file.location) for file in source.files] or [str(source.location)],
        tensors=len(source.entries),
        checksums=source.checksums,
        ignored=ignored,
        warnings=tuple(str(problem) for problem in source.problems if problem.rule not in reported),
    )


def _not_ignored(hits: Sequence[Hit], globs: list[str], checkpoint: Checkpoint | None) -> Sequence[Hit]:
    if not globs or checkpoint is None:
        return hits
    ignored_keys = {checkpoint.source.entries.names[row] for row in checkpoint.rows_under(globs)}

    def is_ignored(name: str) -> bool:
        # A hit can also name a node or a layer.
        return name in ignored_keys or (bool(name) and any(fnmatchcase(name, glob) for glob in globs))

    return [hit for hit in hits if not is_ignored(hit.name)]
