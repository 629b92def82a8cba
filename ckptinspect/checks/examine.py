"""One checkpoint against the rules. These are the jobs that an executor's workers run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from importlib import import_module
from typing import NamedTuple

from ckptinspect.checks.integrity import integrity_problems
from ckptinspect.checks.limits import named
from ckptinspect.checks.policy import Policy
from ckptinspect.checks.rules import ERROR, INTEGRITY, RULES, SEVERITIES, WARNING, Finding, Result, Skipped
from ckptinspect.checks.subject import CannotRun, Hit, Hits, Subject
from ckptinspect.checks.sweep import Facts, readable, sweep
from ckptinspect.classify.inventory import classify
from ckptinspect.errors import CkptError, DamagedError
from ckptinspect.formats.bundle import OBJECT_GRAPH_KEY
from ckptinspect.model import Checkpoint, Problem
from ckptinspect.progress import Meter, Progress
from ckptinspect.readers.folder import Target
from ckptinspect.readers.registry import open_target
from ckptinspect.readers.source import Source
from ckptinspect.text import plural

# Each module has a table of `CHECKS`, and is imported only for files that it has something to say about.
RULE_MODULES: dict[str, Callable[[Source], object]] = {
    "weights": lambda source: True,
    "limits": lambda source: True,
    "graph": lambda source: source.graph_file or OBJECT_GRAPH_KEY in source.entries,
    "keras": lambda source: source.keras or source.format == "saved-model",
}


class Orders(NamedTuple):
    """Without a policy, only the bytes are checked."""

    policy: Policy | None
    quick: bool = False
    engine: str = "native"
    # A checkpoint with several shards and more bytes than this is handed back in parts.
    spread_bytes: int | None = None


class Parts(NamedTuple):
    """The tensors of a large checkpoint, shard by shard."""

    names: list[list[str]]


def examine(
    target: Target | Checkpoint,
    orders: Orders,
    facts: Mapping[str, Facts] | None = None,
    progress: Progress | None = None,
) -> Result | Parts:
    """`facts` are those that `sweep_part` has gathered elsewhere."""
    known = target if isinstance(target, Checkpoint) else None
    try:
        source = target.source if isinstance(target, Checkpoint) else open_target(target, orders.engine)
        if not source.has_values and orders.policy is None:
            raise source.no_values()
        names = readable(source) if source.has_values and not orders.quick else None
        size = sum([source.entries[name].bytes or 0 for name in names or ()])
        if names is not None and facts is None:
            if (
                orders.spread_bytes is not None
                and size > orders.spread_bytes
                and len(parts := _by_shard(source, names)) > 1
            ):
                return Parts(parts)
            facts = sweep(source, names, orders.policy is not None, Meter(progress, size))
        subject = Subject(known or classify(source), facts, orders.policy) if orders.policy else None
        return _judge(source, facts, subject)._replace(bytes_read=size)
    except CkptError as error:
        return failure(target.path if isinstance(target, Checkpoint) else str(target.location), error)


def sweep_part(target: Target, orders: Orders, names: Sequence[str]) -> dict[str, Facts]:
    return sweep(open_target(target, orders.engine), names, orders.policy is not None, Meter(None, 0))


def failure(path: str, error: BaseException) -> Result:
    rule = error.rule if isinstance(error, DamagedError) else "unreadable"
    message = str(error) if isinstance(error, CkptError) else f"{path}: its check broke off ({type(error).__name__})."
    return Result(path, False, [Finding(rule, ERROR, message, (), "")], [], [path])


def _by_shard(source: Source, names: Sequence[str]) -> list[list[str]]:
    shards: dict[str | None, list[str]] = {}
    for name in names:
        shards.setdefault(source.entries[name].shard, []).append(name)
    return list(shards.values())


def _judge(source: Source, facts: Mapping[str, Facts] | None, subject: Subject | None) -> Result:
    problems = integrity_problems(source, facts)
    found, skipped = [(str(problem.rule), _as_hits(problem)) for problem in _folded(problems)], []
    if source.checksums and facts is None:
        skipped.append(Skipped("damaged-tensor", "--quick reads no values."))
    elif not source.checksums and subject is None:
        skipped.append(Skipped("damaged-tensor", f"The {source.format} format has no checksum for its values."))
    skipped += [Skipped("damaged-graph", p.message) for p in source.problems if p.rule == "unseen-graph"]
    if subject:
        for rule, outcome in _apply(subject):
            if isinstance(outcome, str):
                skipped.append(Skipped(rule, outcome))
            elif outcome.hits:
                found.append((rule, outcome))
    policy, findings = subject.policy if subject else Policy(), []
    for rule, hits in found:
        globs = [ignore.glob for ignore in policy.ignore if ignore.rule in (rule, "*")]
        if kept := [] if None in globs else _not_ignored(subject, hits.hits, list(filter(None, globs))):
            names = tuple(dict.fromkeys(hit.subject for hit in kept if hit.subject))
            severity = policy.severity.get(rule, RULES[rule].severity)
            findings.append(Finding(rule, severity, hits.describe(kept), names, hits.fix))
    findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    silenced = {ignore.rule for ignore in policy.ignore if ignore.glob is None}
    skipped = [skip for skip in skipped if not silenced & {skip.rule, "*"}]
    failing = (ERROR, WARNING) if policy.strict else (ERROR,)
    reported = INTEGRITY.keys() | (
        {"stale-state", "later-step", "state-elsewhere", "outside-reference"} if subject else set()
    )
    return Result(
        checkpoint=str(source.location),
        ok=not any(finding.severity in failing for finding in findings) and not (policy.strict and skipped),
        findings=findings,
        skipped=skipped,
        files=[str(file.location) for file in source.files] or [str(source.location)],
        tensors=len(source.entries),
        checksums=source.checksums,
        ignored=len(found) - len(findings),
        warnings=tuple(str(problem) for problem in source.problems if problem.rule not in reported),
    )


def _apply(subject: Subject) -> Iterator[tuple[str, Hits | str]]:
    """Each rule's hits, and the reason where it could not see everything."""
    for module, applies in RULE_MODULES.items():
        checks = import_module(f"ckptinspect.checks.{module}").CHECKS if applies(subject.source) else {}
        for rule, check in checks.items():
            subject.incomplete = None
            try:
                for hits in check(subject):
                    yield rule, hits
            except CannotRun as reason:
                subject.incomplete = str(reason)
            if subject.incomplete:
                yield rule, subject.incomplete


def _folded(problems: Sequence[Problem]) -> list[Problem]:
    by_rule: dict[str, list[Problem]] = {}
    for problem in problems:
        by_rule.setdefault(problem.rule, []).append(problem)
    folded = []
    for alike in by_rule.values():
        if len(alike) > 4:
            more = f"{alike[0].message} Likewise in {plural(len(alike) - 1, 'more place')}."
            alike = [alike[0]._replace(message=more, variables=tuple(n for p in alike for n in p.variables))]
        folded += alike
    return folded


def _as_hits(problem: Problem) -> Hits:
    return Hits([Hit(name, "") for name in problem.variables or [""]], lambda _: problem.message, problem.fix)


def _not_ignored(subject: Subject | None, hits: Sequence[Hit], globs: list[str]) -> Sequence[Hit]:
    if not globs or subject is None:
        return hits
    ignored = {variable.name for variable in named(subject.checkpoint.variables, globs)}
    return [
        hit
        for hit in hits
        if hit.subject not in ignored and not (hit.subject and any(fnmatchcase(hit.subject, glob) for glob in globs))
    ]
