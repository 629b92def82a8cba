from typing import Any

import click

from ckptinspect.api.opening import scan
from ckptinspect.api.shipping import export
from ckptinspect.choices import Engine, ExportCast, ExportFormat
from ckptinspect.cli import options
from ckptinspect.cli.output import emit, progress_bar, warn


@click.command("export")
@options.path
@options.making(
    "A .safetensors or .npz file, or a folder for .npy files. With --like, a file in the template's format."
)
@click.option(
    "--like",
    metavar="TEMPLATE",
    help="Write a copy of TEMPLATE that contains PATH's weights, and print how the weights were paired.",
)
@click.option(
    "--to", type=options.choice(ExportFormat), help="The output format. Default: chosen from the end of OUT's name."
)
@click.option("--keys", is_flag=True, help="Name the tensors by their stored keys instead of their labels.")
@options.filters
@options.ema
@options.rename
@options.cast(ExportCast)
@click.option(
    "--skip-unsupported",
    is_flag=True,
    help="Skip tensors that the output format cannot store, with a warning. Default: stop with an error.",
)
@options.opening
@options.form()
def command(path: str, step: int | None, engine: Engine, form: str, **arguments: Any) -> None:
    """Write the weights as safetensors, NumPy, or another file's layout.

    Exports the variables that inference needs, unless you choose others with --set or --role.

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
