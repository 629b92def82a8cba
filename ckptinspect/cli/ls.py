from collections.abc import Callable
from typing import Any

import click

from ckptinspect.cli import options
from ckptinspect.cli.output import emit, warn
from ckptinspect.model import Role, Variable
from ckptinspect.render.listing import listing_view
from ckptinspect.scanner import scan
from ckptinspect.text import natural_key

_ORDERS: dict[str, Callable[[Variable], Any] | None] = {
    "name": None,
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
@options.top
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
    engine: str,
    form: str,
    out: str | None,
    force: bool,
    **filters: tuple[str, ...],
) -> None:
    """List the variables, with shapes, dtypes and roles.

    \b
    Examples:
      ckptinspect ls runs/bert --set trainable --top 10
      ckptinspect ls model.keras --format csv -o variables.csv
    """
    checkpoint = scan(path, step=step, engine=engine)
    warn(checkpoint.warnings)
    by_label = form == "table"
    chosen = sorted(checkpoint.select(**filters), key=lambda v: natural_key(v.label if by_label else v.name))
    warn(["No variable passes the filters."] * (not chosen and any(filters.values())))
    if order := _ORDERS[sort or ("bytes" if top else "name")]:
        chosen.sort(key=order)
    view = listing_view(checkpoint, chosen[:top], chosen[top:] if top else (), long=long, tree=tree)
    emit(view, form, out, force, checkpoint.source.inputs)
