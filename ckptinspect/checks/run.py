"""`verify` and `audit`, for one checkpoint or for a whole store."""

from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from typing import Any

from ckptinspect.checks.examine import Orders, Parts, examine, failure, sweep_part
from ckptinspect.checks.policy import policy_of
from ckptinspect.checks.rules import Report, Result
from ckptinspect.checks.sweep import Facts
from ckptinspect.errors import CkptError, ForeignError, NotFoundError
from ckptinspect.formats.state import STATE_NAME
from ckptinspect.progress import Meter, Progress
from ckptinspect.readers.detect import detect
from ckptinspect.readers.folder import Target
from ckptinspect.readers.locate import follow_state, locate
from ckptinspect.readers.registry import open_target
from ckptinspect.readers.search import all_targets, search
from ckptinspect.storage.location import PathLike, location_of
from ckptinspect.text import some_of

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
    found = _everything_under(paths, step) if recursive else [_located(path, step) for path in paths]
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


def _everything_under(paths: Sequence[PathLike], step: int | None) -> list[Target | Result]:
    folders = list(search(paths))
    for folder in folders:
        state = folder.location.child(STATE_NAME)
        if STATE_NAME in folder.members and (saved := [t for t in folder.targets if t.kind in ("bundle", "v1")]):
            named, problems = follow_state(state, saved)
            holder = next((t for t in saved if named and t.location.name == named.location.name), saved[-1])
            folder.targets[folder.targets.index(holder)] = holder._replace(problems=problems)
    targets = [t for t in all_targets(folders) if (step is None or t.step == step) and not _is_foreign(t)]
    if not targets:
        raise NotFoundError(f"{some_of(str(location_of(path)) for path in paths)}: no checkpoint lies under it.")
    return [*targets, *(failure(str(folder.location), folder.error) for folder in folders if folder.error)]


def _is_foreign(target: Target) -> bool:
    """Another framework's model, or a zip or HDF5 file of something else, is no fault in a store."""
    try:
        if (
            target.kind == "file"
            and detect(target.location) in ("zip", "hdf5")
            and not target.location.name.endswith(".keras")
        ):
            open_target(target)
    except CkptError as error:
        return isinstance(error, ForeignError) and (bool(error.framework) or target.location.size > 0)
    return False


def _distribute(targets: Sequence[Target], orders: Orders, executor: Executor, meter: Meter) -> list[Result]:
    """A large checkpoint comes back in parts, which are swept apart and then judged together."""
    results: dict[int, Result] = {}
    facts: dict[int, dict[str, Facts]] = {}
    awaited: dict[int, int] = {}
    jobs: dict[Future[Any], int] = {executor.submit(examine, t, orders): n for n, t in enumerate(targets)}
    try:
        while jobs:
            for job in wait(jobs, return_when=FIRST_COMPLETED).done:
                number = jobs.pop(job)
                target, error = targets[number], job.exception()
                outcome = failure(str(target.location), error) if error else job.result()
                if isinstance(outcome, Result):
                    meter.add(number not in results)
                    results.setdefault(number, outcome)
                elif isinstance(outcome, Parts):
                    facts[number], awaited[number] = {}, len(outcome.names)
                    jobs |= {executor.submit(sweep_part, target, orders, names): number for names in outcome.names}
                else:
                    facts[number] |= outcome
                    awaited[number] -= 1
                    if not awaited[number]:
                        jobs[executor.submit(examine, target, orders, facts.pop(number))] = number
    finally:
        for job in jobs:
            job.cancel()
    return [results[number] for number in range(len(targets))]
