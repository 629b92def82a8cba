import click

from ckptinspect.analysis.usage import du
from ckptinspect.cli import options
from ckptinspect.cli.output import emit, progress_bar
from ckptinspect.render.usage import usage_view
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
    with progress_bar("Reading", in_bytes=False) as progress:
        usage = du(*folders, progress=progress)
    # Every file of a checkpoint starts with its prefix.
    prefixes = tuple(location_of(row.checkpoint).identity for row in usage.checkpoints) if out else ()
    inputs = [location_of(out)] if out and location_of(out).identity.startswith(prefixes) else []
    emit(usage_view(usage), form, out, force, inputs)
