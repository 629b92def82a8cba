"""What `--stats` adds to `ls`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ckptinspect.model.variable import Variable
from ckptinspect.render import columns
from ckptinspect.render.columns import Column, Row
from ckptinspect.text import some_of

if TYPE_CHECKING:
    from ckptinspect.analysis.stats import Stats
    from ckptinspect.render.screen import Screen


def fields() -> tuple[str, ...]:
    # Imported here, so that a plain listing loads no NumPy.
    from ckptinspect.analysis.stats import TensorStats

    return TensorStats._fields


def json_lines(variables: Sequence[Variable], stats: Stats) -> Iterator[str]:
    import json

    from ckptinspect.render.data import plain

    return (json.dumps(plain(variable._asdict() | stats.tensors[variable.name]._asdict())) for variable in variables)


def table_columns(stats: Stats) -> list[Column]:
    """To save width, Inf has a column only if there is any."""
    found = [columns.number(key, None, _short, unknown="-") for key in ("min", "max", "mean", "std")]
    found += [columns.number("sparsity", "zeros", _percent, unknown="-"), columns.count("nan", "NaN", unknown="-")]
    if any(tensor.inf for tensor in stats.tensors.values()):
        found.append(columns.count("inf", "Inf", unknown="-"))
    return found


def totals(variables: Sequence[Variable], stats: Stats) -> Row:
    """The cells of a row that stands for several tensors."""
    rows = [stats.tensors[variable.name] for variable in variables]
    elements = sum(variable.elements for variable, row in zip(variables, rows, strict=True) if row.zeros is not None)
    read = [row for row in rows if row.nan is not None]
    return {
        "sparsity": sum(row.zeros or 0 for row in rows) / elements if elements else None,
        "nan": sum(row.nan or 0 for row in read) if read else None,
        "inf": sum(row.inf or 0 for row in read) if read else None,
    }


def draw_notes(screen: Screen, variables: Sequence[Variable], stats: Stats) -> None:
    if stats.sparsity is not None:
        screen.say(f"Sparsity {_percent(stats.sparsity)}: {stats.zeros:,} of {stats.elements:,} elements are zero.")
    uncounted = [variable.label for variable in variables if stats.tensors[variable.name].zeros is None]
    if uncounted:
        screen.say((f"Zeros are not counted in {some_of(uncounted)}.", "dim"))
    unscaled = [variable.label for variable in variables if stats.tensors[variable.name].unscaled]
    if unscaled:
        screen.say((f"Quantized, and described by the stored integers: {some_of(unscaled)}.", "dim"))


def _short(number: float) -> str:
    if isinstance(number, int) and abs(number) < 10**8:
        return str(number)
    return f"{number:.3g}"


def _percent(share: float) -> str:
    """Only none and all are shown as 0% and 100%."""
    if share in (0, 1):
        return f"{share:.0%}"
    if share < 0.001:
        return "<0.1%"
    return ">99.9%" if share > 0.999 else f"{share:.1%}"
