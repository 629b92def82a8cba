from typing import Any

import click

from ckptinspect.api.opening import scan
from ckptinspect.api.shipping import export
from ckptinspect.choices import Engine, ExportCast, ExportFormat
from ckptinspect.cli import options
from ckptinspect.cli.output import emit, progress_bar, warn


@click.command("export")
@options.path
@options.making("A .safetensors or .npz file, or a folder for .npy files. With --like, the template's kind of file.")
@click.option(
    "--like", metavar="TEMPLATE", help="Write a copy of this file with PATH's weights, and print the pairing."
)
@click.option("--to", type=options.choice(ExportFormat), help="The format, where OUT's name does not tell.")
@click.option("--keys", is_flag=True, help="Name the tensors by their stored keys, not their labels.")
@options.filters
@options.ema
@options.rename
@options.cast(ExportCast)
@click.option("--skip-unsupported", is_flag=True, help="Leave out, with a warning, what the format cannot hold.")
@options.opening
@options.form()
def command(path: str, step: int | None, engine: Engine, form: str, **arguments: Any) -> None:
    """Write the weights as safetensors, .npz or .npy files, or like another file.

    The inference set is taken, unless --set or --role chooses another.

    \b
    Examples:
      ckptinspect export runs/bert -o bert.safetensors --cast float16
      ckptinspect export model.keras -o weights/ --include 'head/*'
      ckptinspect export old/cp.ckpt --like fresh.weights.h5 -o new.weights.h5
    """
    from ckptinspect.render.rewritten import exported_view

    with progress_bar("Copying") as progress:
        result = export(scan(path, step=step, engine=engine), progress=progress, **arguments)
    warn(result.warnings)
    emit(exported_view(result), form)
