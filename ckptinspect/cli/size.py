import click

from ckptinspect.analysis.groups import KEYS
from ckptinspect.analysis.sizes import size
from ckptinspect.cli import options
from ckptinspect.cli.output import emit, warn
from ckptinspect.render.sizes import sizes_view
from ckptinspect.scanner import scan


@click.command("size")
@options.path
@click.option("--by", type=click.Choice(list(KEYS)), help="Break the size down.")
@click.option("--by-scope", is_flag=True, help="The same as --by scope.")
@options.depth
@options.top
@options.filters
@options.opening
@options.printing()
def command(
    path: str,
    by: str | None,
    by_scope: bool,
    depth: int | None,
    top: int | None,
    step: int | None,
    engine: str,
    form: str,
    out: str | None,
    force: bool,
    **filters: tuple[str, ...],
) -> None:
    """Explain the size: sets, the optimizer's cost and the files.

    \b
    Examples:
      ckptinspect size --by-scope
      ckptinspect size runs/bert --by dtype --format json
    """
    if (by_scope or depth) and by not in (None, "scope"):
        raise click.UsageError(f"--by-scope and --depth do not go with --by {by}.")
    by = by or ("scope" if by_scope or depth or top else None)
    checkpoint = scan(path, step=step, engine=engine)
    warn(checkpoint.warnings)
    sizes = size(checkpoint, by=by, depth=depth, top=top, **filters)
    warn(["No variable passes the filters."] * (not sizes.sets["global"].variables and any(filters.values())))
    emit(sizes_view(checkpoint, sizes, by), form, out, force, checkpoint.source.inputs)
