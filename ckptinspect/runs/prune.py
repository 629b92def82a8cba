"""Deleting or stripping the checkpoints that a run no longer needs, one at a time."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from ckptinspect.errors import CkptError, NotFoundError, is_disk_full
from ckptinspect.progress import Meter, Progress
from ckptinspect.runs.prune_files import carry_out, changed_file
from ckptinspect.runs.prune_indexes import Indexes
from ckptinspect.runs.prune_journal import Job, Journal
from ckptinspect.runs.prune_members import Candidate
from ckptinspect.runs.prune_plan import Plan, Planned, make_plan
from ckptinspect.runs.prune_results import Action, Decision, Pruned
from ckptinspect.runs.prune_rules import KeepRules
from ckptinspect.runs.prune_strip import stripping_job
from ckptinspect.storage.in_place import bytes_held_by, entries_below, held_alone, stamp_of
from ckptinspect.storage.location import Location


def prune(folder: Location, rules: KeepRules, *, strip: bool, apply: bool, progress: Progress | None) -> Pruned:
    if folder.remote:
        raise CkptError("prune works on local folders only", where=folder, hint="Use the storage service's own tools.")
    if not folder.is_dir():
        raise NotFoundError("is not a folder", where=folder, hint="Use the folder that contains the run.")
    root = Path(folder.identity)
    journal = Journal(root)
    with _explaining_failure(folder), held_alone(root) if apply else nullcontext(True) as is_alone:
        warnings = (
            []
            if is_alone
            else ["This file system does not support locks, so make sure that no other prune is running."]
        )
        begun = journal.unfinished()
        if begun is not None and not begun.new and (path := changed_file(root, begun)):
            warnings.append(f"An interrupted prune is not continued, since {path} has been written again.")
            begun = None
        indexes = Indexes(root)
        plan = make_plan(folder, rules, strip, indexes, begun, progress)
        actions = [_decision(item) for item in plan.items]
        if begun is not None:
            actions.insert(0, _finishing(begun, folder))
            if not apply:
                warnings.append(f"A prune was interrupted at {begun.name}. --apply finishes it, using {journal.work}.")
        if apply:
            freed = _apply(plan, begun, journal, indexes, folder, progress)
        else:
            freed = _expected_bytes(plan, begun, journal, indexes)
    return Pruned(str(folder), warnings + indexes.warnings + plan.warnings, actions, freed, apply)


def _size(candidate: Candidate) -> int:
    return sum(max(stamp.size, 0) for stamp in candidate.files.values())


def _decision(item: Planned) -> Decision:
    candidate = item.candidate
    path = str(candidate.target.location)
    return Decision(path, candidate.step, item.action, item.reason, item.status, _size(candidate))


def _finishing(job: Job, folder: Location) -> Decision:
    action = Action.DELETE if job.deletes else Action.STRIP
    size = sum(stamp.size for stamp in job.old.values())
    return Decision(
        str(folder.child(job.name)), job.step, action, "an interrupted prune had started to change it", None, size
    )


def _expected_bytes(plan: Plan, begun: Job | None, journal: Journal, indexes: Indexes) -> int:
    files = [journal.folder / path for item in plan.items for path in item.leaving]
    files += entries_below(journal.work)
    freed = sum(item.stripping.freed_bytes for item in plan.items if item.stripping)
    if begun is not None:
        files += [journal.folder / path for path in (*begun.old, *begun.new)]
        freed -= sum(stamp.size for stamp in begun.new.values())
    deleted = {item.candidate.name for item in plan.items if item.action is Action.DELETE}
    return freed + bytes_held_by(files) + indexes.bytes_freed_without(deleted)


def _apply(
    plan: Plan, begun: Job | None, journal: Journal, indexes: Indexes, folder: Location, progress: Progress | None
) -> int:
    """Returns the bytes freed."""
    root = journal.folder
    items = [item for item in plan.items if item.action is not Action.KEEP]
    paths = {path for item in items for path in item.candidate.files}
    if begun is not None:
        paths.update(begun.old, begun.new)
    before = bytes_held_by([*(root / path for path in paths), *indexes.files, *entries_below(journal.work)])
    meter = Meter(progress, sum(_size(item.candidate) for item in items))
    try:
        if begun is not None:
            carry_out(journal, begun)
        for item in items:
            paths.update(_change(item, plan.fallbacks, journal, indexes, folder).new)
            meter.add(_size(item.candidate))
        journal.clear()
    except BaseException:
        with suppress(OSError, CkptError):
            if journal.unfinished() is None:
                journal.clear()
        raise
    return before - bytes_held_by([*(root / path for path in paths), *indexes.files])


def _change(item: Planned, fallbacks: Sequence[Candidate], journal: Journal, indexes: Indexes, folder: Location) -> Job:
    candidate = item.candidate
    journal.prepare()
    if item.stripping is not None:
        job = stripping_job(candidate, item.stripping, journal, folder)
    else:
        job = Job(candidate.name, candidate.step, True, {path: candidate.files[path] for path in item.leaving}, {})
    for fallback in fallbacks:
        _require_unchanged(fallback, list(fallback.files), journal.folder)
    _require_unchanged(candidate, list(job.old), journal.folder)
    journal.write(job)
    if job.deletes:
        indexes.drop(job.name, journal.work)
    carry_out(journal, job)
    return job


def _require_unchanged(candidate: Candidate, paths: Sequence[str], root: Path) -> None:
    for path in paths:
        stamp = stamp_of(root / path)
        if stamp != candidate.files[path]:
            cause = "was deleted" if stamp is None else "changed"
            hint = "The plan may no longer be safe, so prune has stopped. Run it again."
            raise CkptError(f"{cause} after it was checked", where=root / path, hint=hint)


@contextmanager
def _explaining_failure(folder: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        remedy = "Free some disk space" if is_disk_full(error) else "Fix this problem"
        hint = f"The kept checkpoints are intact. {remedy}, and run the same command to finish."
        raise CkptError(f"prune has stopped: {reason}", where=error.filename or folder, hint=hint) from None
