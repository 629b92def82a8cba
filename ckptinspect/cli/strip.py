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
@options.making("The new prefix, folder or file.", required=False)
@options.ema
@options.exclude
@click.option("--keep", multiple=True, metavar="GLOB", help="Keep keys or labels that match, whatever their role.")
@options.rename
@click.option("--dry-run", is_flag=True, help="Say what would go, and write nothing.")
@options.opening
@options.form()
@tensorflow_logs_hidden()
def command(path: str, step: int | None, engine: Engine, form: str, **arguments: Any) -> None:
    """Write a copy without the optimizer's state.

    The copy is the same kind of file, and loads the same way.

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
