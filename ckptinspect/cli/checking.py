"""What `verify` and `audit` share: their options, their executor and their output."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import click

from ckptinspect.cli import options
from ckptinspect.cli.output import destination, emit, progress_bar, verdict, warn
from ckptinspect.errors import CkptError
from ckptinspect.storage.location import Location, PathLike
from ckptinspect.storage.paths import location_of

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from ckptinspect.checks.findings import Report

shared_options = options.together(
    click.argument("paths", metavar="[PATH]...", type=options.ANY_PATH, nargs=-1),
    options.quick,
    click.option("-r", "--recursive", is_flag=True, help="Check every checkpoint in the folders and their subfolders."),
    click.option(
        "-j",
        "--jobs",
        type=options.POSITIVE,
        metavar="N",
        help="The number of local processes to use. Default: 1, or one per CPU core with -r.",
    ),
    click.option(
        "--scheduler", metavar="ADDRESS", help="Run the checks on the Dask cluster that has this scheduler address."
    ),
    options.opening,
    options.printing("junit", "sarif"),
)


def check(
    call: Callable[..., Report],
    *,
    paths: tuple[str, ...],
    recursive: bool,
    jobs: int | None,
    scheduler: str | None,
    form: str,
    out: str | None,
    force: bool,
    other_inputs: Sequence[PathLike] = (),
    **arguments: Any,
) -> None:
    if jobs is None:
        jobs = (os.cpu_count() or 1) if recursive else 1
    counts_checkpoints = recursive or len(paths) > 1 or jobs > 1 or scheduler is not None
    with _executor(jobs, scheduler) as executor, progress_bar("Checking", in_bytes=not counts_checkpoints) as progress:
        report = call(*paths, recursive=recursive, executor=executor, progress=progress, **arguments)
    warn(dict.fromkeys(warning for result in report.results for warning in result.warnings))
    if form == "csv":
        # Its rows are about checkpoints, each of which passed or failed.
        warn(f"{entry.path} was not checked. {entry.reason}" for entry in report.not_checked)
    with verdict(report.ok):
        _print(report, form, out, force, _inputs(report, [*paths, *other_inputs], out))
        unchecked = [result.checkpoint for result in report.results if not result.was_checked]
        # In a store, one checkpoint that cannot be read is a failed check. A path given by name is a mistake.
        if recursive:
            named = {str(location_of(path)) for path in paths}
            unchecked = [path for path in unchecked if path in named]
        if unchecked:
            raise CkptError(
                "the checkpoint could not be checked", where=unchecked[0], hint="The report gives the reason."
            )


def _inputs(report: Report, paths: Sequence[PathLike], out: str | None) -> list[Location]:
    if out is None:
        return []
    from ckptinspect.discovery.protected import protected_files

    inputs = protected_files(out, [*paths, *(result.checkpoint for result in report.results)])
    inputs += [location_of(file) for result in report.results for file in result.files]
    return inputs


def _print(report: Report, form: str, out: str | None, force: bool, inputs: list[Location]) -> None:
    if form in ("junit", "sarif"):
        from ckptinspect.render.ci import WRITERS

        with destination(out, force, inputs) as file:
            WRITERS[form](report, file)
    else:
        from ckptinspect.render.findings import findings_view

        emit(findings_view(report), form, out, force, inputs)


def _executor(jobs: int, scheduler: str | None) -> AbstractContextManager[Executor | None]:
    if not scheduler and jobs == 1:
        return nullcontext()
    from ckptinspect.checks.executors import on_dask, on_this_machine

    return on_dask(scheduler) if scheduler else on_this_machine(jobs)
