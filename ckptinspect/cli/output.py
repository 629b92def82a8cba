"""Results to stdout or `--out`; warnings, errors and progress to stderr."""

from __future__ import annotations

import io
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING

import click

from ckptinspect.progress import Progress
from ckptinspect.render.view import View
from ckptinspect.storage.changes import confirm_unchanged
from ckptinspect.storage.location import Location
from ckptinspect.text import printable

if TYPE_CHECKING:
    import rich.progress

CHECK_FAILED = 1
# The key under which a command leaves its exit code, in case the reader closes the pipe.
EXIT_STATUS = "ckptinspect.status"
NOTHING_PASSES = "No variable passes the filters."
# The key under which a command's warnings are kept, because Markdown repeats them.
_WARNINGS = "ckptinspect.warnings"
_QUIET_SECONDS = 0.3


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        _print_to_stderr("warning: ", "yellow", warning)
        _warnings_so_far().append(warning)


def _warnings_so_far() -> list[str]:
    context = click.get_current_context(silent=True)
    return context.meta.setdefault(_WARNINGS, []) if context else []


def print_error(message: str) -> None:
    _print_to_stderr("error: ", "red", message)


def _print_to_stderr(label: str, colour: str, message: str) -> None:
    text = printable(message)
    # A command stays on one line, so that it can be copied.
    if sys.stderr is not None and sys.stderr.isatty() and "`" not in text and "ckptinspect " not in text:
        import shutil
        import textwrap

        width = shutil.get_terminal_size().columns
        indent = " " * len(label)
        text = textwrap.fill(text, width, initial_indent=indent, break_long_words=False, break_on_hyphens=False)
        text = text.removeprefix(indent)
    click.echo(click.style(label, fg=None if os.environ.get("NO_COLOR") else colour) + text, err=True)


@contextmanager
def destination(out: str | None, force: bool, inputs: Iterable[Location] = ()) -> Iterator[IO[str]]:
    if out is None or out == "-":
        # A remote file would cost one more request, which only the commands that read values make.
        confirm_unchanged(file for file in inputs if not file.remote)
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
        if isinstance(file, io.TextIOWrapper):
            file.reconfigure(encoding="utf-8")
        if form == "markdown":
            from ckptinspect.render.markdown import write_markdown

            write_markdown(view, _warnings_so_far(), file)
            return
        from ckptinspect.render.data import write_csv, write_json

        if form == "json":
            write_json(view.document(), file)
        else:
            write_csv(view.fields, view.rows(), file)


@contextmanager
def verdict(ok: bool) -> Iterator[None]:
    """Exit 1 after printing, even if the reader closes the pipe first."""
    context = click.get_current_context()
    status = 0 if ok else CHECK_FAILED
    context.meta[EXIT_STATUS] = status
    yield
    context.exit(status)


@contextmanager
def progress_bar(title: str, *, in_bytes: bool = True) -> Iterator[Progress | None]:
    """On a terminal only, and only once the job has proved slow."""
    bar = _LateBar(title, in_bytes)
    try:
        yield bar.update if sys.stderr.isatty() else None
    finally:
        bar.stop()


class _LateBar:
    """A progress bar that appears after a moment, so that a quick job does not even import it."""

    def __init__(self, title: str, in_bytes: bool) -> None:
        self._title = title
        self._in_bytes = in_bytes
        self._started = time.monotonic()
        self._display: rich.progress.Progress | None = None

    def update(self, done: int, total: int) -> None:
        if self._display is None and time.monotonic() - self._started > _QUIET_SECONDS:
            self._display = self._start()
        if self._display is not None:
            self._display.update(self._display.task_ids[0], completed=done, total=total)

    def stop(self) -> None:
        if self._display is not None:
            self._display.stop()

    def _start(self) -> rich.progress.Progress:
        from rich import progress
        from rich.console import Console

        amounts: list[progress.ProgressColumn] = [progress.MofNCompleteColumn()]
        if self._in_bytes:
            amounts = [progress.DownloadColumn(binary_units=True), progress.TransferSpeedColumn()]
        display = progress.Progress(
            "{task.description}",
            progress.BarColumn(),
            *amounts,
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        display.add_task(self._title)
        display.start()
        return display
