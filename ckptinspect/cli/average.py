from typing import Any

import click

from ckptinspect.api.averaging import average
from ckptinspect.cli import options
from ckptinspect.cli.output import emit, progress_bar, warn
from ckptinspect.runtime import tensorflow_logs_hidden


@click.command("average")
@click.argument("paths", nargs=-1, required=True, type=options.ANY_PATH, metavar="PATH...")
@options.making("The new prefix, folder or file.")
@click.option("--last", type=int, metavar="N", help="Average the N newest steps of the run at PATH.")
@options.form()
@tensorflow_logs_hidden()
def command(paths: tuple[str, ...], form: str, **arguments: Any) -> None:
    """Write the mean of several checkpoints' weights.

    The result is written as strip would write the last of them, and loads the same way.

    \b
    Examples:
      ckptinspect average runs/bert --last 5 -o release/model.ckpt
      ckptinspect average epoch_08.keras epoch_09.keras -o mean.keras
    """
    from ckptinspect.render.rewritten import averaged_view

    with progress_bar("Averaging") as progress:
        result = average(paths, progress=progress, **arguments)
    warn(result.warnings)
    emit(averaged_view(result), form)
