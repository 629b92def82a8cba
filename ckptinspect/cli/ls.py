from collections.abc import Callable
from typing import Any

import click

from ckptinspect.api.opening import scan
from ckptinspect.choices import Engine
from ckptinspect.cli import options
from ckptinspect.cli.output import NOTHING_PASSES, emit, warn
from ckptinspect.model.roles import Role
from ckptinspect.model.variable import Variable
from ckptinspect.text import natural_key

# Each sorts variables that are in the order of their names already.
_ORDERS: dict[str, Callable[[Variable], Any]] = {
    "name": lambda variable: 0,
    "bytes": lambda variable: -(variable.bytes or 0),
    "size": lambda variable: -(variable.bytes or 0),
    "elements": lambda variable: -variable.elements,
    "role": lambda variable: list(Role).index(variable.role),
    "dtype": lambda variable: variable.dtype,
}


@click.command("ls")
@options.path
@options.filters
@click.option("--sort", type=click.Choice(list(_ORDERS)), help="The order; sizes go from the largest down.")
@click.option(
    "--top",
    type=options.POSITIVE,
    metavar="N",
    help="Only the N largest, or with --sort the first N, and a row for the rest.",
)
@click.option("--tree", is_flag=True, help="Nest the names by scope.")
@click.option("-l", "--long", is_flag=True, help="Add sets, owner, device, shard and evidence.")
@options.opening
@options.printing()
def command(
    path: str,
    sort: str | None,
    top: int | None,
    tree: bool,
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
      ckptinspect ls model.keras --format csv -o variables.csv
    """
    from ckptinspect.render.listing import listing_view

    checkpoint = scan(path, step=step, engine=engine)
    warn(checkpoint.warnings)
    chosen = checkpoint.select(**filters)
    if not chosen and any(filters.values()):
        warn([NOTHING_PASSES])
    # A table shows labels first, and the other forms keys.
    if form == "table":
        chosen.sort(key=lambda variable: natural_key(variable.label))
    else:
        chosen.sort(key=lambda variable: natural_key(variable.name))
    if sort or top:
        chosen.sort(key=_ORDERS[sort or "bytes"])
    rest = chosen[top:] if top else []
    view = listing_view(checkpoint, chosen[:top], rest, long=long, tree=tree)
    emit(view, form, out, force, checkpoint.source.inputs)
