"""What the checkpoints under some folders take on disk."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from ckptinspect.analysis.groups import Group, total
from ckptinspect.analysis.leftovers import Notice, leftovers_in
from ckptinspect.discovery.opening import classified, open_target
from ckptinspect.discovery.search import Folder, all_targets, search
from ckptinspect.discovery.steps import run_of, step_of
from ckptinspect.errors import CkptError, ForeignError
from ckptinspect.formats.base import Target
from ckptinspect.formats.finder import Finder, NoticeKind
from ckptinspect.model.disk import Part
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
    """The totals of one run. `reclaimable_bytes` is what stripping all but the latest step would free."""

    run: str
    checkpoints: int
    disk_bytes: int
    weight_bytes: int
    optimizer_bytes: int
    reclaimable_bytes: int


class Usage(NamedTuple):
    """The result of `du`. The fields are the keys of `du --format json`."""

    disk_bytes: int
    reclaimable_bytes: int
    checkpoints: list[Stored]
    runs: list[Run]
    notices: list[Notice]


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
    steps_by_run: dict[str, list[Stored]] = defaultdict(list)
    for target in targets:
        row = survey.measure(target)
        if row is not None:
            steps_by_run[row.run].append(row)
        meter.add(1)
    rows = []
    runs = []
    for name in sorted(steps_by_run, key=natural_key):
        steps = sorted(steps_by_run[name], key=lambda row: (row.step is None, row.step or 0, row.modified or ""))
        rows += steps
        runs.append(_run_totals(name, steps))
        survey.check_graph_growth(name, steps)
    return Usage(
        disk_bytes=sum(run.disk_bytes for run in runs),
        reclaimable_bytes=sum(run.reclaimable_bytes for run in runs),
        checkpoints=rows,
        runs=runs,
        notices=survey.notices + [notice for folder in folders for notice in leftovers_in(folder, survey.claimed)],
    )


def _run_totals(name: str, steps: list[Stored]) -> Run:
    sound = [row for row in steps if row.error is None]
    return Run(
        run=name,
        checkpoints=len(steps),
        disk_bytes=sum(row.disk_bytes for row in steps),
        weight_bytes=sum(row.weight_bytes or 0 for row in sound),
        optimizer_bytes=sum(row.optimizer_bytes or 0 for row in sound),
        reclaimable_bytes=sum(row.optimizer_bytes or 0 for row in sound[:-1]),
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

    def measure(self, target: Target) -> Stored | None:
        """None for a file that turns out not to be a model."""
        try:
            with open_target(target) as source:
                return self._measure_source(target, source)
        except CkptError as error:
            if isinstance(error, ForeignError) and not error.framework:
                return None
            finder = target.format.finder if target.format else Finder()
            beside = self._members.get(target.location.parent.path) or [target.location.name]
            files = [file for file in finder.files_of(target.location, beside) if file.is_file()]
            return self._row(target, files)._replace(error=str(error))

    def _row(self, target: Target, files: list[Location]) -> Stored:
        """What can be told without opening it."""
        self.claimed.update(file.path for file in files)
        place = target.location
        run = run_of(target)
        return Stored(
            checkpoint=str(place),
            run=str(place.sibling(run) if run else place.parent),
            step=step_of(target),
            modified=_last_change(files),
            format=None,
            disk_bytes=sum(file.size for file in files),
            weight_bytes=None,
            optimizer_bytes=None,
            error=None,
        )

    def _measure_source(self, target: Target, source: Source) -> Stored:
        # A model's other files can include a checkpoint that has its own row.
        own = [file for file in source.files if file.part is not Part.OTHER or file.location.path not in self._targets]
        row = self._row(target, [file.location for file in own])
        totals = self._totals(row.run, source)
        self._graph_bytes[row.checkpoint] = sum(file.size for file in source.files if file.part is Part.TRAINING_GRAPH)
        spare = [file.size for file in source.files if file.part is Part.LEFTOVER_SHARDS]
        if spare:
            message = f"{plural(len(spare), 'file')} in variables/ belong to no index ({format_bytes(sum(spare))})."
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
