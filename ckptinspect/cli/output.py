"""Results to stdout or `--out`; warnings and progress to stderr."""

import io
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import click

from ckptinspect.progress import Progress
from ckptinspect.render.columns import View
from ckptinspect.storage.location import Location
from ckptinspect.text import printable

CHECK_FAILED = 1
_QUIET_SECONDS = 0.3


def warn(warnings: Iterable[str]) -> None:
    colour = None if os.environ.get("NO_COLOR") else "yellow"
    for warning in warnings:
        click.echo(click.style("warning: ", fg=colour) + printable(warning), err=True)


@contextmanager
def destination(out: str | None, force: bool, inputs: Iterable[Location] = ()) -> Iterator[IO[str]]:
    if out is None or out == "-":
        yield sys.stdout
        return
    from ckptinspect.storage.atomic import staged

    with staged(out, force=force, inputs=inputs) as path, path.open("w", encoding="utf-8", newline="") as file:
        yield file


def emit(view: View, form: str, out: str | None = None, force: bool = False, inputs: Iterable[Location] = ()) -> None:
    with destination(out, force, inputs) as file:
        if form == "table":
            from ckptinspect.render.screen import Screen

            view.draw(Screen(file))
            return
        from ckptinspect.render.data import write_csv, write_json

        if isinstance(file, io.TextIOWrapper):
            file.reconfigure(encoding="utf-8")
        if form == "json":
            write_json(view.document(), file)
        else:
            write_csv(view.fields, view.rows(), file)


@contextmanager
def verdict(ok: bool) -> Iterator[None]:
    """Exit 1 after printing, even if the reader closes the pipe first."""
    context = click.get_current_context()
    context.meta["status"] = status = 0 if ok else CHECK_FAILED
    yield
    context.exit(status)


@contextmanager
def progress_bar(title: str, *, in_bytes: bool = True) -> Iterator[Progress | None]:
    """On a terminal only, and only once the job has proved slow."""
    started, bars = time.monotonic(), list[Any]()

    def update(done: int, total: int) -> None:
        if not bars and time.monotonic() - started > _QUIET_SECONDS:
            bars.append(_bar(in_bytes))
            bars[0].add_task(title, total=total)
            bars[0].start()
        for bar in bars:
            bar.update(bar.task_ids[0], completed=done, total=total)

    try:
        yield update if sys.stderr.isatty() else None
    finally:
        for bar in bars:
            bar.stop()


def _bar(in_bytes: bool) -> Any:
    from rich import progress
    from rich.console import Console

    amounts = [progress.DownloadColumn(binary_units=True), progress.TransferSpeedColumn()]
    return progress.Progress(
        "{task.description}",
        progress.BarColumn(),
        *(amounts if in_bytes else [progress.MofNCompleteColumn()]),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
