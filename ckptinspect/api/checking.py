"""The calls that pass or fail checkpoints."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ckptinspect.api.arguments import CheckpointOrPath, refuse_step, require_choice
from ckptinspect.choices import Engine
from ckptinspect.errors import CkptError
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.progress import Progress
from ckptinspect.storage.location import PathLike

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from ckptinspect.analysis.growth import Release
    from ckptinspect.api.results import Report
    from ckptinspect.checks.policy import Policy


def verify(
    *paths: CheckpointOrPath,
    quick: bool = False,
    recursive: bool = False,
    step: int | None = None,
    engine: Engine = "native",
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Report:
    """Check that the bytes are intact.

    Args:
        paths: Paths or `Checkpoint`s. Default: the current folder.
        quick: Read no values, and so check no checksums.
        recursive: Check every checkpoint under the folders.
        step: The step to take from each run.
        engine: `"tensorflow"` reads the values with TensorFlow's own reader.
        executor: A `concurrent.futures` executor to do the work on.
        progress: Called with the amount done and the total: bytes for one checkpoint, and otherwise checkpoints.

    Returns:
        A `Report`, which is true only if every checkpoint passed. Damage is a finding, and not an error.

    Raises:
        CkptError: One path was given, and it cannot be checked at all. Among several, such a path is a failed
            result, and the report's `complete` is false.

    Example:
        assert verify("fixtures/run")
    """
    from ckptinspect.checks.batch import check_all
    from ckptinspect.checks.examine import Options

    _check_arguments(paths, step, engine)
    options = Options(None, quick, engine)
    return check_all(paths or ["."], options, recursive=recursive, step=step, executor=executor, progress=progress)


def audit(
    *paths: CheckpointOrPath,
    policy: Mapping[str, Any] | PathLike | None = None,
    strict: bool = False,
    baseline: CheckpointOrPath | None = None,
    max_growth: str | int | None = None,
    scope_growth: Mapping[str, str | int] | None = None,
    quick: bool = False,
    recursive: bool = False,
    step: int | None = None,
    engine: Engine = "native",
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Report:
    """Check that checkpoints are ready to release: all of `verify`, and the rules on values, size, graphs and code.

    Args:
        paths: Paths or `Checkpoint`s. Default: the current folder.
        policy: A TOML file, or its settings as a dict. Unlike the command, the call does not search for a file.
        strict: Fail on warnings and on skipped rules too.
        baseline: The last release, or its saved `ls --format json`. Each checkpoint is compared with it.
        max_growth: How much the inference size may grow from the baseline's, such as `"5%"` or `"20MB"`.
        scope_growth: The same limit, by scope. This, `max_growth` and `baseline` override the policy's settings.
        quick: Read no values, and skip the rules that need them.
        recursive: Check every checkpoint under the folders.
        step: The step to take from each run. It does not apply to `baseline`.
        engine: `"tensorflow"` reads the values with TensorFlow's own reader.
        executor: A `concurrent.futures` executor to do the work on.
        progress: Called with the amount done and the total: bytes for one checkpoint, and otherwise checkpoints.

    Returns:
        A `Report`, which is true only if every checkpoint passed.

    Raises:
        CkptError: The policy or a limit is invalid, the baseline cannot be used, or as for `verify`.

    Example:
        assert audit("fixtures/lookup", policy={"max-bytes": "500MB"}, strict=True)
    """
    from ckptinspect.checks.batch import check_all
    from ckptinspect.checks.examine import Options
    from ckptinspect.checks.policy import growth_limit
    from ckptinspect.checks.policy_files import policy_of

    _check_arguments(paths, step, engine)
    settings = policy_of(policy)
    given = [] if max_growth is None else [growth_limit("", max_growth)]
    given += [growth_limit(scope, limit) for scope, limit in (scope_growth or {}).items()]
    limits = {limit.scope: limit for limit in (*settings.growth_limits, *given)}
    settings = settings._replace(strict=strict or settings.strict, growth_limits=tuple(limits.values()))
    options = Options(settings, quick, engine, _baseline(settings.baseline if baseline is None else baseline, settings))
    return check_all(paths or ["."], options, recursive=recursive, step=step, executor=executor, progress=progress)


def _baseline(given: CheckpointOrPath | None, policy: Policy) -> Release | None:
    from ckptinspect.checks.baseline import open_baseline

    if given == "":
        raise CkptError("The baseline's path is empty", hint="Name the last release, or its saved listing.")
    if given is None and policy.growth_limits:
        raise CkptError("max-growth needs a baseline", hint="Pass --baseline, or set `baseline` in the policy.")
    return None if given is None else open_baseline(given)


def _check_arguments(paths: tuple[CheckpointOrPath, ...], step: int | None, engine: str) -> None:
    require_choice(engine, Engine, "engine")
    if any(isinstance(path, Checkpoint) for path in paths):
        refuse_step(step)
