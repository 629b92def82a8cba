"""Checking several checkpoints, one after another or on an executor."""

from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from queue import SimpleQueue
from typing import Any

from ckptinspect.checks.examine import (
    Checkable,
    Options,
    Shards,
    examine,
    examine_alone,
    examine_or_split,
    path_of,
    sweep_shard,
)
from ckptinspect.checks.findings import Report, Result, failure
from ckptinspect.checks.recursive import everything_under
from ckptinspect.discovery.locate import locate
from ckptinspect.discovery.passed_over import NotChecked
from ckptinspect.errors import CkptError
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.progress import Meter, Progress
from ckptinspect.storage.location import PathLike
from ckptinspect.storage.paths import location_of
from ckptinspect.values.sweep import Swept

# On an executor, the shards of a checkpoint larger than this are read by several workers.
SPLIT_BYTES = 4 << 30


def check_all(
    given: Sequence[Checkpoint | PathLike],
    options: Options,
    *,
    recursive: bool,
    step: int | None,
    executor: Executor | None,
    progress: Progress | None,
) -> Report:
    """Damage is reported as a finding. If the only path has no checkpoint, an error is raised."""
    found: list[Checkable | Result]
    not_checked: list[NotChecked] = []
    if recursive:
        found = [item for item in given if isinstance(item, Checkpoint)]
        paths = [item for item in given if not isinstance(item, Checkpoint)]
        if paths:
            below, not_checked = everything_under(paths, step)
            found += below
    else:
        found = [item if isinstance(item, Checkpoint) else _located(item, step) for item in given]
    items = [item for item in found if not isinstance(item, Result)]
    if executor is not None:
        results = _Distribution(items, options, executor, Meter(progress, len(items))).run()
    elif recursive or len(found) > 1:
        results = []
        meter = Meter(progress, len(items))
        for item in items:
            results.append(examine(item, options))
            meter.add(1)
    else:
        results = [examine_alone(item, options, progress) for item in items]
    pending = iter(results)
    results = [item if isinstance(item, Result) else next(pending) for item in found]
    is_strict = options.policy is not None and options.policy.strict
    report = Report(all(results), is_strict, results, tuple(not_checked))
    if not recursive and len(results) == 1 and not report.complete:
        raise CkptError(results[0].findings[0].message)
    return report


def _located(path: PathLike, step: int | None) -> Checkable | Result:
    location = location_of(path)
    try:
        return locate(location, step)
    except CkptError as error:
        return failure(str(location), error)


class _Distribution:
    """A large checkpoint is split into shards, which are read separately and then checked together."""

    def __init__(self, items: Sequence[Checkable], options: Options, executor: Executor, meter: Meter) -> None:
        self._items = items
        self._options = options
        self._executor = executor
        self._meter = meter
        # Checkpoints are identified by their index in `items`.
        self._results: dict[int, Result] = {}
        self._swept: dict[int, Swept[Any]] = {}
        self._shards_left: dict[int, int] = {}
        self._jobs: dict[Future[Any], int] = {}
        self._finished: SimpleQueue[Future[Any]] = SimpleQueue()

    def run(self) -> list[Result]:
        try:
            for place in range(len(self._items)):
                self._submit(place, examine_or_split, SPLIT_BYTES)
            while self._jobs:
                job = self._finished.get()
                self._take(self._jobs.pop(job), job)
        finally:
            for job in self._jobs:
                job.cancel()
        return [self._results[place] for place in range(len(self._items))]

    def _submit(self, place: int, work: Callable[..., Any], argument: object) -> None:
        try:
            job = self._executor.submit(work, self._items[place], self._options, argument)
        except BrokenExecutor as error:
            job = Future()
            job.set_exception(error)
        self._jobs[job] = place
        job.add_done_callback(self._finished.put)

    def _take(self, place: int, job: Future[Any]) -> None:
        error = CancelledError() if job.cancelled() else job.exception()
        outcome = job.result() if error is None else failure(path_of(self._items[place]), error)
        if isinstance(outcome, Result):
            # Several shards of one checkpoint can fail.
            if place not in self._results:
                self._results[place] = outcome
                self._meter.add(1)
        elif isinstance(outcome, Shards):
            self._swept[place] = Swept()
            self._shards_left[place] = len(outcome.names)
            for names in outcome.names:
                self._submit(place, sweep_shard, names)
        else:
            self._swept[place].add(outcome)
            self._shards_left[place] -= 1
            if not self._shards_left[place]:
                self._submit(place, examine, self._swept.pop(place))
