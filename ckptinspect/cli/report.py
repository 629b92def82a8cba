from pathlib import Path
from typing import Any

import click

from ckptinspect.api.opening import scan
from ckptinspect.api.reporting import report
from ckptinspect.choices import Engine
from ckptinspect.cli import options
from ckptinspect.cli.output import progress_bar, warn
from ckptinspect.text import printable


@click.command("report")
@options.path
@options.making("The HTML file to write.")
@options.policy
@options.quick
@options.opening
def command(path: str, policy: str | None, step: int | None, engine: Engine, **arguments: Any) -> None:
    """Write one offline HTML page with a treemap, estimates and findings.

    \b
    Example:
      ckptinspect report runs/bert -o report.html
    """
    from ckptinspect.checks.policy_files import find_policy

    checkpoint = scan(path, step=step, engine=engine)
    warn(checkpoint.warnings)
    with progress_bar("Auditing") as progress:
        written = report(checkpoint, policy=policy or find_policy(Path.cwd()), progress=progress, **arguments)
    click.echo(f"Wrote {printable(str(written))}.")
