"""What becomes of each checkpoint in a folder. Planning changes nothing."""

import glob
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ckptinspect.discovery.folder import everything_in, rank_of
from ckptinspect.discovery.runs import Run, runs_in
from ckptinspect.discovery.steps import place_of, step_of
from ckptinspect.errors import CkptError, NotFoundError
from ckptinspect.formats.base import Rank, Target
from ckptinspect.progress import Progress
from ckptinspect.runs.history import history_of
from ckptinspect.runs.prune_indexes import Indexes
from ckptinspect.runs.prune_journal import Job
from ckptinspect.runs.prune_members import Candidate, link_targets, link_to, relative_path, survey
from ckptinspect.runs.prune_results import Action
from ckptinspect.runs.prune_rules import Facts, KeepRules, matches, reasons_to_keep, resumable
from ckptinspect.runs.prune_strip import Stripping, plan_stripping, require_rewriter
from ckptinspect.runs.results import Status, Step
from ckptinspect.storage.location import Location
from ckptinspect.text import command_line, some_of, suggestion

_UNCHANGED = "Nothing was changed."


class Planned(NamedTuple):
    """`leaving` has the files that a deletion removes."""

    candidate: Candidate
    status: Status | None
    action: Action
    reason: str
    leaving: tuple[str, ...] = ()
    stripping: Stripping | None = None


class Plan(NamedTuple):
    """`fallbacks` has the checkpoint that each run would resume from. The plan is void if one of them changes."""

    items: list[Planned]
    fallbacks: list[Candidate]
    warnings: list[str]


def make_plan(
    folder: Location, rules: KeepRules, strip: bool, indexes: Indexes, begun: Job | None, progress: Progress | None
) -> Plan:
    """`begun` is the job that an earlier call left unfinished. What remains of its checkpoint is not judged."""
    runs = _runs_to_prune(folder, begun)
    if strip:
        for target in (target for run in runs for target in run.steps):
            require_rewriter(target)
    candidates = _candidates(folder, runs, begun)
    rules = rules._replace(globs=[_checked_glob(pattern, candidates, folder, begun) for pattern in rules.globs])

    plan = Plan([], [], [])
    statuses: dict[str, Status] = {}
    in_runs = {target.location.path for run in runs for target in run.steps}
    reasons = {c.name: "it has no step" for path, c in candidates.items() if path not in in_runs}
    for run in runs:
        history = history_of(run, progress)
        plan.warnings.extend(f"Step {save.step} is not changed. {save.error}" for save in run.unfinished)
        if _look_unrelated(history.steps):
            plan.warnings.append(
                f"{run.path}: the weights of each step are very different from those of the previous step. If "
                "these are separate models, such as an ensemble, do not prune them."
            )
        members = [candidates[target.location.path] for target in run.steps + run.others]
        statuses |= {member.name: step.status for member, step in zip(members, history.steps, strict=True)}
        facts = [Facts(c.name, c.step, statuses[c.name] is Status.OK, c.roles, c.best) for c in members]
        if not any(fact.is_ok for fact in facts):
            hint = f"{_UNCHANGED} `{command_line('history', run.path)}` shows what is wrong."
            raise CkptError("no checkpoint of this run is ok", where=run.path, hint=hint)
        newest_good = {fact.name for fact in resumable(facts)[-1:]}
        plan.fallbacks.extend(member for member in members if member.name in newest_good)
        reasons |= reasons_to_keep(facts, rules)
        if run.index is not None and (named := run.index.follow(run.steps).target):
            reasons.setdefault(place_of(named).name, f"{run.index.file.name} lists it as the latest")

    root = Path(folder.identity)
    links = link_targets(root)
    for candidate in candidates.values():
        if candidate.name not in reasons and (reason := _protection(candidate, root, links, indexes)):
            reasons[candidate.name] = reason
    everyone = list(candidates.values())
    if strip:
        users = Counter(path for candidate in everyone for path in candidate.files)
        plan.items.extend(_stripped(c, statuses.get(c.name), reasons, users, folder) for c in everyone)
    else:
        in_use = _files_in_use(everyone, reasons, root)
        plan.items.extend(_deleted(c, statuses.get(c.name), reasons, in_use, root) for c in everyone)
    return plan


def _look_unrelated(steps: Sequence[Step]) -> bool:
    """Two independent sets of weights differ by about 1.4 times their norm, and two steps by much less."""
    moves = [step.moved for step in steps if step.status is Status.OK and step.moved is not None]
    return bool(moves) and min(moves) > 1


def _is_part_of(target: Target, job: Job | None, folder: Location) -> bool:
    """A shard that has lost its index can pass for a checkpoint."""
    return job is not None and relative_path(place_of(target), folder) in (job.name, *job.old, *job.new)


def _runs_to_prune(folder: Location, begun: Job | None) -> list[Run]:
    runs = []
    for run in runs_in(folder):
        steps = [target for target in run.steps if not _is_part_of(target, begun, folder)]
        others = [target for target in run.others if not _is_part_of(target, begun, folder)]
        unfinished = [save for save in run.unfinished if begun is None or save.location.name != begun.name]
        if steps:
            runs.append(run._replace(steps=steps, others=others, unfinished=unfinished))
    if not runs:
        hint = "Use the folder that contains a run's steps, such as epoch_03.keras or checkpoint-500."
        raise NotFoundError("does not contain a run", where=folder, hint=hint)
    # Numbered arrays beside a model's run are more likely its data or its predictions.
    return [run for run in runs if rank_of(run.steps[-1]) is not Rank.ARRAYS] or runs


def _candidates(folder: Location, runs: Sequence[Run], begun: Job | None) -> dict[str, Candidate]:
    """By path. Those that are in no run are here too, since they may share a file with a step."""
    found = {t.location.path: survey(t, step_of(t), folder) for run in runs for t in run.steps}
    found |= {t.location.path: survey(t, None, folder) for run in runs for t in run.others}
    for target in everything_in(folder, folder.listing()):
        is_new = target.location.path not in found and not _is_part_of(target, begun, folder)
        if is_new and rank_of(target) is not Rank.ARRAYS:
            with suppress(CkptError):
                found[target.location.path] = survey(target, None, folder)
    return found


def _checked_glob(pattern: str, candidates: dict[str, Candidate], folder: Location, begun: Job | None) -> str:
    """A checkpoint's path, as the plan prints it, is accepted in place of its name."""
    names = [candidate.name for candidate in candidates.values()] + ([begun.name] if begun else [])
    if any(matches(name, pattern) for name in names):
        return pattern
    for path, candidate in candidates.items():
        if os.path.normpath(pattern) in (os.path.normpath(path), relative_path(candidate.target.location, folder)):
            return glob.escape(candidate.name)
    hint = suggestion(pattern, names).strip() or f"The names are {some_of(names)}."
    raise NotFoundError(f"--keep {pattern} does not match any checkpoint", where=folder, hint=f"{_UNCHANGED} {hint}")


def _protection(candidate: Candidate, root: Path, links: dict[Path, str], indexes: Indexes) -> str | None:
    if candidate.name in indexes.current:
        return f"{indexes.current[candidate.name]} lists it as the latest"
    if link := link_to(candidate, root, links):
        return f"the link {link} points to it"
    return candidate.doubt or (None if candidate.files else "it has no files of its own")


def _real_paths(candidate: Candidate, root: Path) -> set[Path]:
    return {Path(os.path.realpath(root / path)) for path in candidate.files}


def _files_in_use(candidates: Sequence[Candidate], reasons: dict[str, str], root: Path) -> set[Path]:
    """Those of the checkpoints that stay. One whose main file is among them joins `reasons`."""
    in_use = {path for c in candidates if c.name in reasons for path in _real_paths(c, root)}
    while tied := [c for c in candidates if c.name not in reasons and root / next(iter(c.files)) in in_use]:
        for candidate in tied:
            reasons[candidate.name] = "it is part of a checkpoint that is kept"
            in_use |= _real_paths(candidate, root)
    return in_use


def _deleted(
    candidate: Candidate, status: Status | None, reasons: dict[str, str], in_use: set[Path], root: Path
) -> Planned:
    if candidate.name in reasons:
        return Planned(candidate, status, Action.KEEP, reasons[candidate.name])
    shared = [path for path in candidate.files if root / path in in_use]
    reason = "no rule keeps it"
    if shared:
        reason += f"; files that a kept checkpoint uses are not deleted: {some_of(shared)}"
    if candidate.others:
        reason += f"; unrelated files are not deleted: {some_of(candidate.others)}"
    leaving = tuple(path for path in candidate.files if root / path not in in_use)
    return Planned(candidate, status, Action.DELETE, reason, leaving)


def _stripped(
    candidate: Candidate,
    status: Status | None,
    reasons: dict[str, str],
    users: Counter[str],
    folder: Location,
) -> Planned:
    """`users` counts the checkpoints that have each file."""
    reason = reasons.get(candidate.name)
    if reason is None and status is Status.DAMAGED:
        reason = "it is damaged, so it cannot be stripped"
    if reason is None and any(users[path] > 1 for path in candidate.files):
        reason = "it shares a file with another checkpoint"
    if reason is not None:
        return Planned(candidate, status, Action.KEEP, reason)
    stripping = plan_stripping(candidate, folder)
    if not stripping.files and not stripping.dropped:
        return Planned(candidate, status, Action.KEEP, stripping.reason)
    root = Path(folder.identity)
    if any((root / path).stat().st_nlink > 1 for path in stripping.files or candidate.files):
        return Planned(candidate, status, Action.KEEP, "it has a hard link, so stripping would free nothing")
    return Planned(candidate, status, Action.STRIP, stripping.reason, stripping=stripping)
