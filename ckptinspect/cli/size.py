from typing import Any

import click

from ckptinspect.api.looking import size
from ckptinspect.api.opening import scan
from ckptinspect.choices import Engine, Grouping
from ckptinspect.cli import options
from ckptinspect.cli.output import NOTHING_PASSES, emit, warn
from ckptinspect.model.selector import Filters


@click.command("size")
@options.path
@click.option("--by", type=options.choice(Grouping), help="Add a table of sizes by scope, role, dtype or shard.")
@click.option("--by-scope", is_flag=True, help="The same as --by scope.")
@click.option(
    "--depth",
    type=options.POSITIVE,
    metavar="N",
    help="How many levels of scope to show. Default: down to where the model branches.",
)
@click.option("--no-fold", is_flag=True, help="Give each repeated scope and shape constant its own row.")
@options.top
@options.filters
@options.opening
@options.printing()
def command(
    path: str,
    by: Grouping | None,
    by_scope: bool,
    depth: int | None,
    no_fold: bool,
    top: int | None,
    step: int | None,
    engine: Engine,
    form: str,
    out: str | None,
    force: bool,
    **filters: Any,
) -> None:
    """Explain the size: weights, optimizer state and files.

    \b
    Examples:
      ckptinspect size --by-scope
      ckptinspect size runs/bert --by dtype --format json
    """
    from ckptinspect.analysis.folded_groups import folded_groups
    from ckptinspect.render.sizes import sizes_view

    if (by_scope or depth) and by not in (None, "scope"):
        raise click.UsageError(f"--by-scope and --depth cannot be used with --by {by}.")
    if by is None and (by_scope or depth or top):
        by = "scope"
    checkpoint = scan(path, step=step, engine=engine)
    warn(checkpoint.warnings)
    folded = None
    if by == "scope" and form in ("table", "markdown") and not no_fold:
        sizes = size(checkpoint, **filters)
        rows = checkpoint.rows_in_set("global")
        if any(filters.values()):
            rows = sorted(set(rows).intersection(checkpoint.select_rows(Filters(**filters))))
        folded = folded_groups(checkpoint, rows, depth, top)
    else:
        sizes = size(checkpoint, by=by, depth=depth, top=top, **filters)
    if not sizes.sets["global"].variables and any(filters.values()):
        warn([NOTHING_PASSES])
    emit(sizes_view(checkpoint, sizes, by, folded), form, out, force, checkpoint.source.inputs)
