import click

from ckptinspect.api.looking import show
from ckptinspect.api.opening import scan
from ckptinspect.choices import Engine
from ckptinspect.cli import options
from ckptinspect.cli.output import emit, warn
from ckptinspect.errors import CkptError


@click.command("show")
@click.argument("path", type=options.ANY_PATH)
@click.argument("name", required=False)
@click.option("--all", "all_values", is_flag=True, help="Print every value, even for a large tensor.")
@options.opening
@options.printing()
def command(
    path: str,
    name: str | None,
    all_values: bool,
    step: int | None,
    engine: Engine,
    form: str,
    out: str | None,
    force: bool,
) -> None:
    """Show a tensor's properties, statistics and values.

    NAME is a key, a label or a glob, and may end in a NumPy slice. If you omit PATH, the checkpoint in the
    current folder is used.

    \b
    Examples:
      ckptinspect show runs/bert global_step
      ckptinspect show model.ckpt 'fc1/weights[:2, :4]'
    """
    from ckptinspect.render.tensor import tensors_view

    try:
        checkpoint = scan(path if name else ".", step=step, engine=engine)
    except CkptError:
        if name:
            raise
        raise click.UsageError("Missing argument 'NAME'. `ckptinspect ls PATH` lists the names.") from None
    warn(checkpoint.warnings)
    tensors = show(checkpoint, name or path, all_values=all_values)
    emit(tensors_view(tensors, all_values, checkpoint), form, out, force, checkpoint.source.inputs)
    for tensor in tensors:
        if tensor.error:
            raise CkptError(tensor.error)
