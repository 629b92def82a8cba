import click

from ckptinspect.api.looking import du
from ckptinspect.cli import options
from ckptinspect.cli.output import emit, progress_bar


@click.command("du")
@click.argument("folders", metavar="[DIR]...", type=options.ANY_PATH, nargs=-1)
@options.printing()
def command(folders: tuple[str, ...], form: str, out: str | None, force: bool) -> None:
    """Find all checkpoints in folders, and show their disk usage.

    Shows how much space could be freed. Does not delete anything.

    \b
    Example:
      ckptinspect du runs/ exports/
    """
    from ckptinspect.discovery.protected import protected_files
    from ckptinspect.render.usage import usage_view

    with progress_bar("Reading", in_bytes=False) as progress:
        usage = du(*folders, progress=progress)
    inputs = protected_files(out, [*folders, *(row.checkpoint for row in usage.checkpoints)])
    emit(usage_view(usage), form, out, force, inputs)
