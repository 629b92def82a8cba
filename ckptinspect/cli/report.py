from pathlib import Path
from typing import Any

import click

from ckptinspect.checks.policy import find_policy
from ckptinspect.cli import options
from ckptinspect.cli.output import progress_bar, warn
from ckptinspect.render.report import report
from ckptinspect.scanner import scan
from ckptinspect.text import printable


@click.command("report")
@options.path
@options.making("The HTML file to write.")
@options.policy
@options.quick
@options.opening
def command(path: str, policy: str | None, step: int | None, engine: str, **wanted: Any) -> None:
    """Write one offline HTML page with a treemap, estimates and findings.

    \b
    Example:
      ckptinspect report runs/bert -o report.html
    """
    checkpoint = scan(path, step=step, engine=engine)
    warn(checkpoint.warnings)
    with progress_bar("Auditing") as progress:
        written = report(checkpoint, policy=policy or find_policy(Path.cwd()), progress=progress, **wanted)
    click.echo(f"Wrote {printable(str(written))}.")
