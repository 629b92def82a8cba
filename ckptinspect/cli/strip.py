from typing import Any

import click

from ckptinspect.api.opening import scan
from ckptinspect.api.shipping import strip
from ckptinspect.choices import Engine
from ckptinspect.cli import options
from ckptinspect.cli.output import emit, progress_bar, warn
from ckptinspect.runtime import tensorflow_logs_hidden


@click.command("strip")
@options.path
@options.making("The checkpoint prefix, folder or file to write.", required=False)
@options.ema
@options.exclude
@click.option(
    "--keep",
    multiple=True,
    metavar="GLOB",
    help="Keep variables whose key or label matches, whatever their role. Can be repeated.",
)
@options.rename
@click.option("--dry-run", is_flag=True, help="Show what would be removed, without writing anything.")
@options.opening
@options.form()
@tensorflow_logs_hidden()
def command(path: str, step: int | None, engine: Engine, form: str, **arguments: Any) -> None:
    """Write a copy without the optimizer's state.

    The copy has the same format as the original, and loads in the same way.

    \b
    Examples:
      ckptinspect strip runs/bert -o release/model.ckpt
      ckptinspect strip model.keras -o small.keras --ema use
    """
    from ckptinspect.render.rewritten import stripped_view

    checkpoint = scan(path, step=step, engine=engine)
    warn(checkpoint.warnings)
    with progress_bar("Copying") as progress:
        result = strip(checkpoint, progress=progress, **arguments)
    warn(warning for warning in result.warnings if warning not in checkpoint.warnings)
    emit(stripped_view(result), form)
