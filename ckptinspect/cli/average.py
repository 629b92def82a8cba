from typing import Any

import click

from ckptinspect.api.averaging import average
from ckptinspect.cli import options
from ckptinspect.cli.output import emit, progress_bar, warn
from ckptinspect.runtime import tensorflow_logs_hidden


@click.command("average")
@click.argument("paths", nargs=-1, required=True, type=options.ANY_PATH, metavar="PATH...")
@options.making("The checkpoint prefix, folder or file to write.")
@click.option(
    "--last",
    type=int,
    metavar="N",
    help="Average the N newest steps of the run at PATH. Default: average the checkpoints that you list.",
)
@options.form()
@tensorflow_logs_hidden()
def command(paths: tuple[str, ...], form: str, **arguments: Any) -> None:
    """Write the mean of several checkpoints' weights.

    The result has the format of the last checkpoint, without optimizer state, and loads in the same way.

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
