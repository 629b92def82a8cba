import click

from ckptinspect.api.looking import du
from ckptinspect.cli import options
from ckptinspect.cli.output import emit, progress_bar
from ckptinspect.storage.paths import location_of


@click.command("du")
@click.argument("folders", metavar="[DIR]...", type=options.ANY_PATH, nargs=-1)
@options.printing()
def command(folders: tuple[str, ...], form: str, out: str | None, force: bool) -> None:
    """Find every checkpoint under some folders, and total them.

    It points out what could be freed, and deletes nothing.

    \b
    Example:
      ckptinspect du runs/ exports/
    """
    from ckptinspect.render.usage import usage_view

    with progress_bar("Reading", in_bytes=False) as progress:
        usage = du(*folders, progress=progress)
    inputs = []
    if out:
        # Every file of a checkpoint starts with its prefix.
        prefixes = tuple(location_of(row.checkpoint).identity for row in usage.checkpoints)
        if location_of(out).identity.startswith(prefixes):
            inputs.append(location_of(out))
    emit(usage_view(usage), form, out, force, inputs)
