from typing import Any

import click

from ckptinspect.api.looking import size
from ckptinspect.api.opening import scan
from ckptinspect.choices import Engine, Grouping
from ckptinspect.cli import options
from ckptinspect.cli.output import NOTHING_PASSES, emit, warn


@click.command("size")
@options.path
@click.option("--by", type=options.choice(Grouping), help="Break the size down.")
@click.option("--by-scope", is_flag=True, help="The same as --by scope.")
@click.option(
    "--depth",
    type=options.POSITIVE,
    metavar="N",
    help="The levels of scope to keep. Default: down to where the model branches.",
)
@options.top
@options.filters
@options.opening
@options.printing()
def command(
    path: str,
    by: Grouping | None,
    by_scope: bool,
    depth: int | None,
    top: int | None,
    step: int | None,
    engine: Engine,
    form: str,
    out: str | None,
    force: bool,
    **filters: Any,
) -> None:
    """Explain the size: sets, the optimizer's cost and the files.

    \b
    Examples:
      ckptinspect size --by-scope
      ckptinspect size runs/bert --by dtype --format json
    """
    from ckptinspect.render.sizes import sizes_view

    if (by_scope or depth) and by not in (None, "scope"):
        raise click.UsageError(f"--by-scope and --depth do not go with --by {by}.")
    if by is None and (by_scope or depth or top):
        by = "scope"
    checkpoint = scan(path, step=step, engine=engine)
    warn(checkpoint.warnings)
    sizes = size(checkpoint, by=by, depth=depth, top=top, **filters)
    if not sizes.sets["global"].variables and any(filters.values()):
        warn([NOTHING_PASSES])
    emit(sizes_view(checkpoint, sizes, by), form, out, force, checkpoint.source.inputs)
