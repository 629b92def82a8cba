"""What `verify` and `audit` share: their options, their executor and their output."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any

import click

from ckptinspect.checks.rules import Report
from ckptinspect.cli import options
from ckptinspect.cli.output import destination, emit, progress_bar, verdict, warn
from ckptinspect.errors import CkptError
from ckptinspect.render.findings import findings_view
from ckptinspect.storage.paths import location_of

shared_options = options.together(
    click.argument("paths", metavar="[PATH]...", type=options.ANY_PATH, nargs=-1),
    options.quick,
    click.option("-r", "--recursive", is_flag=True, help="Check every checkpoint under the folders."),
    click.option("-j", "--jobs", type=options.POSITIVE, metavar="N", help="Local processes; with -r, one per core."),
    click.option("--scheduler", metavar="ADDRESS", help="Do the work on this Dask cluster."),
    options.opening,
    options.printing("junit", "sarif"),
)


def check(
    call: Callable[..., Report],
    paths: tuple[str, ...],
    jobs: int | None,
    scheduler: str | None,
    form: str,
    out: str | None,
    force: bool,
    **wanted: Any,
) -> None:
    jobs = jobs or (os.cpu_count() if wanted["recursive"] else 1) or 1
    many = wanted["recursive"] or len(paths) > 1 or jobs > 1 or scheduler is not None
    with _executor(jobs, scheduler) as executor, progress_bar("Checking", in_bytes=not many) as progress:
        report = call(*paths, executor=executor, progress=progress, **wanted)
    warn(warning for result in report.results for warning in result.warnings)
    inputs = [location_of(file) for result in report.results for file in result.files] if out else []
    with verdict(report.ok):
        if form in ("junit", "sarif"):
            from ckptinspect.render.ci import WRITERS

            with destination(out, force, inputs) as file:
                WRITERS[form](report, file)
        else:
            emit(findings_view(report), form, out, force, inputs)
        unchecked = [r.checkpoint for r in report.results if any(f.rule == "unreadable" for f in r.findings)]
        # In a store, one checkpoint that cannot be read is a failed check. A path given by name is a mistake.
        if wanted["recursive"]:
            unchecked = [name for path in paths if (name := str(location_of(path))) in unchecked]
        if unchecked:
            raise CkptError(f"{unchecked[0]}: could not be checked. See its finding.")


@contextmanager
def _executor(jobs: int, scheduler: str | None) -> Iterator[Executor | None]:
    if scheduler:
        from ckptinspect.checks.executors import on_dask

        with on_dask(scheduler) as executor:
            yield executor
    elif jobs > 1:
        from ckptinspect.checks.executors import on_this_machine

        with on_this_machine(jobs) as executor:
            yield executor
    else:
        yield None
