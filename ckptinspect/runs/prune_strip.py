"""Taking the optimizer's state out of a checkpoint that stays where it is."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

from ckptinspect.checks.examine import Options, examine
from ckptinspect.discovery.opening import format_of, open_target, scan_target
from ckptinspect.errors import CkptError
from ckptinspect.formats.base import Rank, Target
from ckptinspect.formats.writers import NothingToDrop, Rewriter
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.disk import Part
from ckptinspect.model.dtypes import Kind
from ckptinspect.model.evidence import GUESSES
from ckptinspect.model.roles import INFERENCE_ROLES, OPTIMIZER_ROLES, Role
from ckptinspect.model.source import Source
from ckptinspect.rewrite.strip import StripOptions, Stripped, strip
from ckptinspect.runs.prune_journal import Job, Journal
from ckptinspect.runs.prune_members import Candidate, main_file_of, own_files, relative_path
from ckptinspect.storage.in_place import copy_access, stamp_of, sync_folder
from ckptinspect.storage.location import LocalPath, Location
from ckptinspect.text import plural


class Stripping(NamedTuple):
    """How one checkpoint loses its optimizer's state: by removing `files`, or else by a copy without `dropped`.

    With neither, it stays as it is. `spared` is what `strip` would drop and `prune` does not.
    """

    reason: str
    freed_bytes: int = 0
    files: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    spared: tuple[str, ...] = ()


def require_rewriter(target: Target) -> None:
    if target.format is not None and target.format.rewriter in (Rewriter, NothingToDrop):
        cause = f"--strip cannot rewrite the {target.format.name} format"
        raise CkptError(
            cause,
            where=target.location,
            hint="Nothing was changed. Without --strip, prune deletes checkpoints instead.",
        )


def plan_stripping(candidate: Candidate, folder: Location) -> Stripping:
    if candidate.roles.isdisjoint(OPTIMIZER_ROLES):
        return Stripping("it has no optimizer state")
    with scan_target(candidate.target) as checkpoint:
        files = checkpoint.source.optimizer_files()
        if files is not None:
            return _by_removing(checkpoint, files, folder)
        if format_of(checkpoint.source).rank is Rank.OLD_TRAINING:
            return Stripping("a stripped copy would be in a newer format")
        try:
            return _by_copying(checkpoint)
        except CkptError as error:
            return Stripping(f"it cannot be stripped: {error.cause}")


def _by_removing(checkpoint: Checkpoint, files: list[Location], folder: Location) -> Stripping:
    names = {file.name for file in files}
    for variable in checkpoint.with_role(Role.AVERAGE, *INFERENCE_ROLES):
        if variable.shard in names:
            return Stripping(f"{variable.name} may contain more than optimizer state")
    if not files:
        return Stripping("it has no optimizer state")
    paths = tuple(relative_path(file, folder) for file in files)
    return Stripping("no rule keeps it", sum(file.size for file in files), files=paths)


def _by_copying(checkpoint: Checkpoint) -> Stripping:
    state = checkpoint.with_role(*OPTIMIZER_ROLES)
    certain = {variable.name for variable in state if variable.evidence not in GUESSES}
    spared = tuple(name for name in _strip(checkpoint, None, ()).dropped if name not in certain)
    guessed = len(state) - len(certain)
    note = f"{plural(guessed, 'tensor')} identified as optimizer state only by name"
    trial = _strip(checkpoint, None, spared) if certain else None
    if trial is None or not trial.dropped or not certain.issuperset(trial.dropped):
        return Stripping(
            f"nothing can be removed: it keeps {note}" if guessed else "its optimizer state cannot be removed"
        )
    reason = f"no rule keeps it; it keeps {note}" if guessed else "no rule keeps it"
    return Stripping(reason, trial.disk_bytes - trial.out_bytes, dropped=tuple(trial.dropped), spared=spared)


def _strip(checkpoint: Checkpoint, out: Path | None, spared: tuple[str, ...]) -> Stripped:
    options = StripOptions(ema=None, exclude=(), keep=spared, rename=())
    return strip(checkpoint, out, options, dry_run=out is None, force=False, progress=None)


def stripping_job(candidate: Candidate, stripping: Stripping, journal: Journal, folder: Location) -> Job:
    """Write and verify the copy, if one is needed. The original is not touched."""
    if stripping.files:
        return Job(candidate.name, candidate.step, False, {path: candidate.files[path] for path in stripping.files}, {})
    out = journal.arriving / relative_path(candidate.target.location, folder)
    with scan_target(candidate.target) as checkpoint:
        _strip(checkpoint, out, stripping.spared)
        source = checkpoint.source
        target = Target(format_of(source), LocalPath(str(out)))
        with open_target(target) as copy:
            fault = _fault_in(copy, target, checkpoint, stripping)
            new_paths = [relative_path(file, LocalPath(str(journal.arriving))) for file in _rewritten(copy, target)]
        old = {relative_path(file, folder) for file in _rewritten(source, candidate.target)}
    in_the_way = [path for path in new_paths if path not in old and os.path.lexists(journal.folder / path)]
    if fault or in_the_way:
        cause = f"its stripped copy {fault or f'would replace {in_the_way[0]}'}"
        raise CkptError(cause, where=candidate.target.location, hint="It was not changed. Use --keep to skip it.")

    original = (journal.folder / next(iter(candidate.files))).stat()
    new = {}
    for path in new_paths:
        file = journal.arriving / path
        # Scripts find the latest checkpoint by its date.
        os.utime(file, ns=(original.st_atime_ns, original.st_mtime_ns))
        copy_access(original, file)
        sync_folder(file.parent)
        if stamp := stamp_of(file):
            new[path] = stamp
    return Job(candidate.name, candidate.step, False, {p: s for p, s in candidate.files.items() if p in old}, new)


def _rewritten(source: Source, target: Target) -> list[Location]:
    """Assets and other files stay where they are."""
    untouched = {file.location.path for file in source.files if file.part in (Part.ASSETS, Part.OTHER)}
    return [file for file in own_files(source, main_file_of(target)) if file.path not in untouched]


def _fault_in(copy: Source, target: Target, original: Checkpoint, stripping: Stripping) -> str | None:
    if not examine(target, Options(None)).ok:
        return "fails `verify`"
    dropped = set(stripping.dropped)
    for variable in original.variables:
        name = variable.name
        # The format's own records describe the tensors, and so change with them.
        if name in dropped or variable.role is Role.METADATA:
            continue
        if name not in copy.entries or _content(copy, name) != _content(original.source, name):
            return f"differs in {name}"
    return None


def _content(source: Source, name: str) -> tuple[object, ...]:
    entry = source.entries[name]
    if entry.dtype.kind is Kind.STRING:
        return entry.shape, source.strings(name)
    if not entry.dtype.block_bytes:
        return entry.shape, source.raw_bytes(name)
    digest = hashlib.sha256()
    for chunk in source.chunks(name):
        digest.update(chunk)
    return entry.shape, entry.dtype, digest.digest()
