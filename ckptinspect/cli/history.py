import os

import click

from ckptinspect.api.history import history
from ckptinspect.cli import options
from ckptinspect.cli.output import destination, emit, progress_bar, verdict, warn


@click.command("history")
@click.argument("run", type=options.ANY_PATH, default=".")
@click.option("--by-scope", is_flag=True, help="Show how much each layer changed, and which layers never changed.")
@click.option(
    "--html", type=options.ANY_PATH, metavar="FILE", help="Also write an offline HTML page with curves and a heat map."
)
@options.printing()
def command(run: str, by_scope: bool, html: str | None, form: str, out: str | None, force: bool) -> None:
    """Find a run's last good checkpoint, and what went wrong first.

    Reads the values of every step. The exit code is 1 if any step is not ok. CSV output has one row per step and
    weight, or per step and scope with --by-scope. --force also overwrites the --html file.

    \b
    Examples:
      ckptinspect history runs/bert
      ckptinspect history runs/bert --by-scope --html history.html
    """
    from ckptinspect.discovery.protected import protected_files
    from ckptinspect.render.history import history_view

    if html == "-":
        raise click.UsageError("--html needs the name of a file.")
    if html is not None and out is not None and os.path.realpath(html) == os.path.realpath(out):
        raise click.UsageError("--html and --out are the same file. Use a different file for each.")
    with progress_bar("Reading") as progress:
        result = history(run, progress=progress)
    warn(result.warnings)
    paths = [run, result.run, *(step.checkpoint for step in result.steps)]
    if html is not None:
        from ckptinspect.render.history_page import history_page

        with destination(html, force, protected_files(html, paths)) as file:
            file.write(history_page(result))
    with verdict(result.ok):
        emit(history_view(result, by_scope), form, out, force, protected_files(out, paths))
