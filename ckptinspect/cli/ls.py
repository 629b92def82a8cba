from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from ckptinspect.api.opening import scan
from ckptinspect.choices import Engine
from ckptinspect.cli import options
from ckptinspect.cli.output import NOTHING_PASSES, emit, progress_bar, warn
from ckptinspect.errors import CkptError
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.roles import Role
from ckptinspect.model.variable import Variable
from ckptinspect.text import natural_key

if TYPE_CHECKING:
    from ckptinspect.analysis.stats import Stats

# Each sorts variables that are in the order of their names already.
_ORDERS: dict[str, Callable[[Variable], Any]] = {
    "name": lambda variable: 0,
    "bytes": lambda variable: -(variable.bytes or 0),
    "size": lambda variable: -(variable.bytes or 0),
    "elements": lambda variable: -variable.elements,
    "role": lambda variable: list(Role).index(variable.role),
    "dtype": lambda variable: variable.dtype,
}
# The field of `TensorStats` that each of the other orders goes by.
_STATS_ORDERS = {"min": "min", "max": "max", "mean": "mean", "std": "std", "zeros": "sparsity", "nan": "nan"}


@click.command("ls")
@options.path
@options.filters
@click.option("--stats", is_flag=True, help="Read the values, and add min, max, mean, std, zeros and NaN.")
@click.option(
    "--sort",
    type=click.Choice([*_ORDERS, *_STATS_ORDERS]),
    metavar="KEY",
    help=f"Sort by {', '.join(_ORDERS)}, or with --stats by {', '.join(_STATS_ORDERS)}. "
    "The largest number comes first, except for min. Default: name, or bytes with --top.",
)
@click.option(
    "--top",
    type=options.POSITIVE,
    metavar="N",
    help="Show the first N variables in the --sort order, which is largest first if --sort is not given.",
)
@click.option("--tree", is_flag=True, help="Nest the names by scope, with one row for scopes that repeat.")
@click.option(
    "--depth",
    type=options.POSITIVE,
    metavar="N",
    help="How many levels of the tree to show. Implies --tree. Default: all.",
)
@click.option("--no-fold", is_flag=True, help="Give each repeated scope and shape constant its own row.")
@click.option("-l", "--long", is_flag=True, help="Add the stored key, sets, owner, device, shard and evidence.")
@options.opening
@options.printing()
def command(
    path: str,
    stats: bool,
    sort: str | None,
    top: int | None,
    tree: bool,
    depth: int | None,
    no_fold: bool,
    long: bool,
    step: int | None,
    engine: Engine,
    form: str,
    out: str | None,
    force: bool,
    **filters: Any,
) -> None:
    """List the variables, with shapes, dtypes and roles.

    \b
    Examples:
      ckptinspect ls runs/bert --set trainable --top 10
      ckptinspect ls model.keras --stats --sort std
      ckptinspect ls model.keras --format csv -o variables.csv
    """
    from ckptinspect.render.listing import listing_view

    if sort in _STATS_ORDERS and not stats:
        raise CkptError(f"--sort {sort} needs the tensors' values", hint="Add --stats, which reads them.")
    checkpoint = scan(path, step=step, engine=engine)
    warn(checkpoint.warnings)
    chosen = checkpoint.select(**filters)
    if not chosen and any(filters.values()):
        warn([NOTHING_PASSES])
    # A table shows labels, and the other forms keys.
    if form in ("table", "markdown"):
        chosen.sort(key=lambda variable: natural_key(variable.label))
    else:
        chosen.sort(key=lambda variable: natural_key(variable.name))
    measured = _measure(checkpoint, filters) if stats else None
    if measured is not None and sort in _STATS_ORDERS:
        _sort_by_statistic(chosen, measured, _STATS_ORDERS[sort])
    elif sort or top:
        chosen.sort(key=_ORDERS[sort or "bytes"])
    rest = chosen[top:] if top else []
    view = listing_view(
        checkpoint,
        chosen[:top],
        rest,
        long=long,
        tree=tree or bool(depth),
        stats=measured,
        depth=depth,
        fold=not no_fold,
    )
    emit(view, form, out, force, checkpoint.source.inputs)


def _measure(checkpoint: Checkpoint, filters: dict[str, Any]) -> Stats:
    from ckptinspect.api.looking import stats

    with progress_bar("Reading") as progress:
        measured = stats(checkpoint, progress=progress, **filters)
    warn(measured.warnings)
    return measured


def _sort_by_statistic(variables: list[Variable], measured: Stats, field: str) -> None:
    """A tensor without the number goes last, unless that is because its values have blown up."""

    def rank(variable: Variable) -> tuple[int, float]:
        tensor = measured.tensors[variable.name]
        number = getattr(tensor, field)
        if number is not None:
            return 1, number if field == "min" else -number
        has_blown_up = bool(tensor.nan or tensor.inf) or (field in ("mean", "std") and tensor.max is not None)
        return (0 if has_blown_up else 2), 0

    variables.sort(key=rank)
