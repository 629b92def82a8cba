"""`verify` and `audit`, for one checkpoint or for a whole store."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from queue import SimpleQueue
from typing import Any

from ckptinspect.checks.examine import Orders, Parts, examine, failure, sweep_part
from ckptinspect.checks.policy import policy_of
from ckptinspect.checks.rules import Report, Result
from ckptinspect.checks.store import everything_under
from ckptinspect.checks.sweep import Facts
from ckptinspect.errors import CkptError
from ckptinspect.progress import Meter, Progress
from ckptinspect.readers.folder import Target
from ckptinspect.readers.locate import locate
from ckptinspect.storage.location import PathLike
from ckptinspect.storage.paths import location_of

SPREAD_BYTES = 4 << 30


def verify(
    *paths: PathLike,
    quick: bool = False,
    recursive: bool = False,
    step: int | None = None,
    engine: str = "native",
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Report:
    """Check that the bytes are intact. Damage is a finding; one path with nothing to check is an error."""
    return _check(paths, Orders(None, quick, engine), recursive, step, executor, progress)


def audit(
    *paths: PathLike,
    policy: Mapping[str, Any] | PathLike | None = None,
    strict: bool = False,
    quick: bool = False,
    recursive: bool = False,
    step: int | None = None,
    engine: str = "native",
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Report:
    """`verify`, and every rule on whether it should ship. `policy` is a TOML file, or its settings."""
    limits = policy_of(policy)
    orders = Orders(limits._replace(strict=strict or limits.strict), quick, engine)
    return _check(paths, orders, recursive, step, executor, progress)


def _check(
    paths: Sequence[PathLike],
    orders: Orders,
    recursive: bool,
    step: int | None,
    executor: Executor | None,
    progress: Progress | None,
) -> Report:
    paths = paths or ["."]
    found = everything_under(paths, step) if recursive else [_located(path, step) for path in paths]
    targets = [item for item in found if isinstance(item, Target)]
    many = recursive or len(found) > 1 or executor is not None
    meter, results = Meter(progress if many else None, len(targets)), []
    if executor:
        results = _distribute(targets, orders._replace(spread_bytes=SPREAD_BYTES), executor, meter)
    for target in () if executor else targets:
        result = examine(target, orders, progress=None if many else progress)
        assert isinstance(result, Result)
        results.append(result)
        meter.add(1)
    pending = iter(results)
    results = [next(pending) if isinstance(item, Target) else item for item in found]
    report = Report(all(result.ok for result in results), bool(orders.policy and orders.policy.strict), results)
    if not recursive and len(results) == 1 and not report.complete:
        raise CkptError(results[0].findings[0].message)
    return report


def _located(path: PathLike, step: int | None) -> Target | Result:
    location = location_of(path)
    try:
        return locate(location, step)
    except CkptError as error:
        return failure(str(location), error)


def _distribute(targets: Sequence[Target], orders: Orders, executor: Executor, meter: Meter) -> list[Result]:
    """A large checkpoint comes back in parts, which are swept apart and then judged together."""
    results: dict[int, Result] = {}
    facts: dict[int, dict[str, Facts]] = {}
    awaited: dict[int, int] = {}
    jobs: dict[Future[Any], int] = {}
    finished: SimpleQueue[Future[Any]] = SimpleQueue()

    def submit(number: int, work: Callable[..., Any], *arguments: Any) -> None:
        try:
            job = executor.submit(work, targets[number], orders, *arguments)
        except BrokenExecutor as error:
            job = Future()
            job.set_exception(error)
        jobs[job] = number
        job.add_done_callback(finished.put)

    try:
        for number in range(len(targets)):
            submit(number, examine)
        while jobs:
            number = jobs.pop(job := finished.get())
            error = CancelledError() if job.cancelled() else job.exception()
            outcome = failure(str(targets[number].location), error) if error else job.result()
            if isinstance(outcome, Result):
                meter.add(number not in results)
                results.setdefault(number, outcome)
            elif isinstance(outcome, Parts):
                facts[number], awaited[number] = {}, len(outcome.names)
                for names in outcome.names:
                    submit(number, sweep_part, names)
            else:
                facts[number] |= outcome
                awaited[number] -= 1
                if not awaited[number]:
                    submit(number, examine, facts.pop(number))
    finally:
        for job in jobs:
            job.cancel()
    return [results[number] for number in range(len(targets))]
