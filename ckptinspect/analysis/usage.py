"""What the checkpoints under some folders take on disk."""

import shlex
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from ckptinspect.analysis.groups import Group, total
from ckptinspect.analysis.leftovers import Notice, leftovers_in
from ckptinspect.discovery.grouping import group
from ckptinspect.discovery.opening import classified, open_target
from ckptinspect.discovery.search import Folder, all_targets, search
from ckptinspect.discovery.steps import base_name, is_chosen_copy, place_of, step_of
from ckptinspect.errors import CkptError, ForeignError
from ckptinspect.formats.base import Target
from ckptinspect.formats.finder import Finder, NoticeKind
from ckptinspect.formats.writers import Rewriter
from ckptinspect.model.disk import Part
from ckptinspect.model.displayable import Displayable
from ckptinspect.model.roles import INFERENCE_ROLES, OPTIMIZER_ROLES
from ckptinspect.model.source import Source
from ckptinspect.model.table import TensorTable
from ckptinspect.progress import Meter, Progress
from ckptinspect.rules import VALUES_MISSING
from ckptinspect.storage.location import Location, PathLike
from ckptinspect.text import format_bytes, natural_key, plural

# Node names and timestamps move a graph's size by a few bytes. Added ops move it by hundreds.
_GROWTH_BYTES = 256


class Stored(NamedTuple):
    """One checkpoint. `error` says why it cannot be read, or why some of its values cannot."""

    checkpoint: str
    run: str
    step: int | None
    modified: str | None
    format: str | None
    disk_bytes: int
    weight_bytes: int | None
    optimizer_bytes: int | None
    error: str | None


class Run(NamedTuple):
    """The totals of one run. `reclaimable_bytes` is the optimizer state of all its readable steps but one."""

    run: str
    checkpoints: int
    disk_bytes: int
    weight_bytes: int
    optimizer_bytes: int
    reclaimable_bytes: int


class FolderUsage(NamedTuple):
    """The totals of the runs in one folder, without those in its subfolders.

    `prune_command` prints a plan for freeing space there. It is None where no run has a step to spare.
    """

    folder: str
    checkpoints: int
    disk_bytes: int
    weight_bytes: int
    optimizer_bytes: int
    reclaimable_bytes: int
    prune_command: str | None


class _UsageFields(NamedTuple):
    disk_bytes: int
    reclaimable_bytes: int
    checkpoints: list[Stored]
    runs: list[Run]
    notices: list[Notice]
    folders: Sequence[FolderUsage] = ()


class Usage(Displayable, _UsageFields):
    """The result of `du`. The fields are the keys of `du --format json`."""


class _Member(NamedTuple):
    """A checkpoint with its place in a run."""

    target: Target
    run: str
    step: int | None


class _Classified(NamedTuple):
    """The totals of the last checkpoint that was classified, with what they rest on."""

    run: str
    parts: set[str]
    table: TensorTable
    totals: Group


def disk_usage(roots: Iterable[PathLike | Location], progress: Progress | None) -> Usage:
    folders = list(search(roots))
    targets = all_targets(folders)
    survey = _Survey(folders)
    meter = Meter(progress, len(targets))
    members_by_run: dict[str, list[_Member]] = defaultdict(list)
    for member in _members_of_runs(targets):
        members_by_run[member.run].append(member)
    rows = []
    runs = []
    runs_by_folder: dict[str, list[Run]] = defaultdict(list)
    prunable: dict[str, list[Target]] = defaultdict(list)
    for name in sorted(members_by_run, key=natural_key):
        members = members_by_run[name]
        steps = []
        for member in members:
            if (row := survey.measure(member)) is not None:
                steps.append(row)
            meter.add(1)
        if not steps:
            continue
        rows += steps
        runs.append(_run_totals(name, steps))
        survey.check_graph_growth(name, [row for row in steps if row.step is not None])
        folder = place_of(members[0].target).parent
        runs_by_folder[str(folder)].append(runs[-1])
        if not folder.remote and sum(row.step is not None and row.error is None for row in steps) > 1:
            prunable[str(folder)] += [member.target for member in members if member.step is not None]
    return Usage(
        disk_bytes=sum(run.disk_bytes for run in runs),
        reclaimable_bytes=sum(run.reclaimable_bytes for run in runs),
        checkpoints=rows,
        runs=runs,
        notices=survey.notices + [notice for folder in folders for notice in leftovers_in(folder, survey.claimed)],
        folders=[
            _folder_totals(name, runs_by_folder[name], prunable[name])
            for name in sorted(runs_by_folder, key=natural_key)
        ],
    )


def _members_of_runs(targets: Iterable[Target]) -> Iterator[_Member]:
    """In step order, and then those without a step. A checkpoint that belongs to no run is a run of its own."""
    by_folder: dict[str, list[Target]] = defaultdict(list)
    for target in targets:
        by_folder[place_of(target).parent.path].append(target)
    for beside in by_folder.values():
        folder = place_of(beside[0]).parent
        runs, stepless = group(beside)
        paths = [str(folder.child(name) if name else folder) for name in runs]
        for path, steps in zip(paths, runs.values(), strict=True):
            yield from (_Member(target, path, step_of(target)) for target in steps)
        for target in stepless:
            is_in_the_run = len(paths) == 1 and is_chosen_copy(target)
            yield _Member(target, paths[0] if is_in_the_run else str(target.location.sibling(base_name(target))), None)


def _folder_totals(folder: str, runs: list[Run], prunable: list[Target]) -> FolderUsage:
    reclaimable_bytes = sum(run.reclaimable_bytes for run in runs)
    command = None
    if prunable:
        can_strip = reclaimable_bytes and all(
            target.format and target.format.rewriter is not Rewriter for target in prunable
        )
        path = f"./{folder}" if folder.startswith("-") else folder
        command = f"ckptinspect prune {shlex.quote(path)} --keep-last 1{' --strip' if can_strip else ''}"
    return FolderUsage(
        folder=folder,
        checkpoints=sum(run.checkpoints for run in runs),
        disk_bytes=sum(run.disk_bytes for run in runs),
        weight_bytes=sum(run.weight_bytes for run in runs),
        optimizer_bytes=sum(run.optimizer_bytes for run in runs),
        reclaimable_bytes=reclaimable_bytes,
        prune_command=command,
    )


def _run_totals(name: str, steps: list[Stored]) -> Run:
    sound = [row for row in steps if row.error is None]
    # A copy such as `best.keras` is kept whole.
    in_order = [row for row in sound if row.step is not None or row.checkpoint == name]
    return Run(
        run=name,
        checkpoints=len(steps),
        disk_bytes=sum(row.disk_bytes for row in steps),
        weight_bytes=sum(row.weight_bytes or 0 for row in sound),
        optimizer_bytes=sum(row.optimizer_bytes or 0 for row in sound),
        reclaimable_bytes=sum(row.optimizer_bytes or 0 for row in in_order[:-1]),
    )


class _Survey:
    """Measures checkpoints one by one, and notes which files they account for."""

    def __init__(self, folders: Sequence[Folder]) -> None:
        self.notices: list[Notice] = []
        self.claimed: set[str] = set()
        self._members = {folder.location.path: folder.members for folder in folders}
        self._targets = {target.location.path for folder in folders for target in folder.targets}
        self._graph_bytes: dict[str, int] = {}
        self._last: _Classified | None = None

    def measure(self, member: _Member) -> Stored | None:
        """None for a file that turns out not to be a model."""
        target = member.target
        try:
            with open_target(target) as source:
                return self._measure_source(member, source)
        except CkptError as error:
            if isinstance(error, ForeignError) and not error.framework:
                return None
            finder = target.format.finder if target.format else Finder()
            beside = self._members.get(target.location.parent.path) or [target.location.name]
            files = [file for file in finder.files_of(target.location, beside) if file.is_file()]
            return self._row(member, files)._replace(error=str(error))

    def _row(self, member: _Member, files: list[Location]) -> Stored:
        """What can be told without opening it."""
        self.claimed.update(file.path for file in files)
        return Stored(
            checkpoint=str(member.target.location),
            run=member.run,
            step=member.step,
            modified=_last_change(files),
            format=None,
            disk_bytes=sum(file.size for file in files),
            weight_bytes=None,
            optimizer_bytes=None,
            error=None,
        )

    def _measure_source(self, member: _Member, source: Source) -> Stored:
        # A model's other files can include a checkpoint that has its own row.
        own = [file for file in source.files if file.part is not Part.OTHER or file.location.path not in self._targets]
        row = self._row(member, [file.location for file in own])
        totals = self._totals(row.run, source)
        self._graph_bytes[row.checkpoint] = sum(file.size for file in source.files if file.part is Part.TRAINING_GRAPH)
        spare = [file.size for file in source.files if file.part is Part.LEFTOVER_SHARDS]
        if spare:
            message = f"{plural(len(spare), 'file')} in variables/ not used by any index ({format_bytes(sum(spare))})."
            self.notices.append(Notice(NoticeKind.ORPHANED_SHARD, row.checkpoint, sum(spare), message))
        return row._replace(
            format=source.format,
            weight_bytes=totals.bytes_of(INFERENCE_ROLES),
            optimizer_bytes=totals.bytes_of(OPTIMIZER_ROLES),
            error=next((problem.message for problem in source.problems if problem.rule in VALUES_MISSING), None),
        )

    def _totals(self, run: str, source: Source) -> Group:
        """The steps of a run hold the same variables, so one reading of their graph serves them all."""
        parts: set[str] = {file.part for file in source.files}
        last = self._last
        if last is None or last.run != run or last.parts != parts or not last.table.has_same_tensors(source.entries):
            totals = total(classified(source), run, range(len(source.entries)))
            last = self._last = _Classified(run, parts, source.entries, totals)
        return last.totals

    def check_graph_growth(self, run: str, steps: list[Stored]) -> None:
        sizes = [self._graph_bytes[row.checkpoint] for row in steps if self._graph_bytes.get(row.checkpoint)]
        never_shrinks = all(later >= earlier for earlier, later in pairwise(sizes))
        if sizes and never_shrinks and sizes[-1] - sizes[0] > _GROWTH_BYTES:
            message = (
                f"The .meta grows from {format_bytes(sizes[0])} to {format_bytes(sizes[-1])} over "
                f"{len(sizes)} steps: the training loop adds ops. Call graph.finalize() to find where."
            )
            self.notices.append(Notice(NoticeKind.GROWING_META, run, sum(sizes) - sizes[0] * len(sizes), message))


def _last_change(files: list[Location]) -> str | None:
    infos = [file.info() for file in files]
    times = [info.modified for info in infos if info is not None and info.modified is not None]
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(max(times))) if times else None
