"""A Python result as a dict, a data frame or HTML, each made from the view that its command prints."""

from __future__ import annotations

import json
from collections.abc import Callable
from enum import Enum
from io import StringIO
from typing import TYPE_CHECKING, Any

from ckptinspect.analysis.difference_results import Difference
from ckptinspect.analysis.estimates import Estimates
from ckptinspect.analysis.graph_summary import GraphSummary
from ckptinspect.analysis.sizes import Sizes
from ckptinspect.analysis.stats import Stats, TensorStats
from ckptinspect.analysis.tensor_details import Tensor
from ckptinspect.analysis.tensor_list import Tensors
from ckptinspect.analysis.usage import Usage
from ckptinspect.checks.findings import Report, Result
from ckptinspect.deploy.execute import Outputs
from ckptinspect.deploy.freeze import Frozen
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.variable import Variable
from ckptinspect.render import columns
from ckptinspect.render import stats as stats_parts
from ckptinspect.render.data import write_json
from ckptinspect.render.deployed import frozen_view, outputs_view
from ckptinspect.render.difference import difference_view
from ckptinspect.render.estimates import estimates_view
from ckptinspect.render.findings import findings_view
from ckptinspect.render.graph import graph_view
from ckptinspect.render.history import history_view
from ckptinspect.render.html_screen import HtmlScreen
from ckptinspect.render.listing import listing_view
from ckptinspect.render.pruned import pruned_view
from ckptinspect.render.quantized import quantized_view
from ckptinspect.render.rewritten import averaged_view, exported_view, stripped_view
from ckptinspect.render.screen import Screen
from ckptinspect.render.sizes import sizes_view
from ckptinspect.render.tensor import tensors_view
from ckptinspect.render.usage import usage_view
from ckptinspect.render.view import View
from ckptinspect.rewrite.export import Exported
from ckptinspect.rewrite.strip import Stripped
from ckptinspect.runs.averaging import Averaged
from ckptinspect.runs.prune_results import Pruned
from ckptinspect.runs.results import History
from ckptinspect.text import natural_key

if TYPE_CHECKING:
    import pandas as pd

_LISTED_VARIABLES = 30
# A part of a result is one entry of a list in its command's JSON. These are the keys of those lists.
_LIST_OF_PART: dict[type, str] = {Tensor: "variables", Result: "results"}


def as_dict(result: object) -> dict[str, Any]:
    text = StringIO()
    write_json(_view_of(result).document(), text)
    document: dict[str, Any] = json.loads(text.getvalue())
    for kind, key in _LIST_OF_PART.items():
        if isinstance(result, kind):
            (document,) = document[key]
    return document


def as_dataframe(result: object) -> pd.DataFrame:
    import pandas as pd

    view = _view_of(result)
    rows = list(view.rows())
    table = {}
    for field in view.fields:
        values = [_without_enums(row.get(field)) for row in rows]
        # pandas would turn integers into floats beside a missing value.
        has_integers_and_gaps = {type(value) for value in values} == {int, type(None)}
        table[field] = pd.Series(values, dtype=_integer_dtype(values) if has_integers_and_gaps else None)
    return pd.DataFrame(table)


def as_html(result: object) -> str:
    screen = HtmlScreen()
    _view_of(result).draw(screen)
    parts = result.results if isinstance(result, Report) else [result]
    return screen.document([warning for part in parts for warning in getattr(part, "warnings", ())])


def _integer_dtype(values: list[int | None]) -> str:
    return "Int64" if all(value is None or value.bit_length() < 64 for value in values) else "object"


def _without_enums(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_without_enums, value))
    return value.value if isinstance(value, Enum) else value


def _view_of(result: object) -> View:
    make = next(_VIEWS[kind] for kind in type(result).__mro__ if kind in _VIEWS)
    return make(result, **getattr(result, "_context", {}))


def _checkpoint_view(checkpoint: Checkpoint) -> View:
    def draw(screen: Screen) -> None:
        variables = sorted(checkpoint, key=lambda variable: natural_key(variable.label))
        shown = variables[:_LISTED_VARIABLES]
        listing_view(checkpoint, shown, variables[_LISTED_VARIABLES:], long=False, tree=False).draw(screen)

    def document() -> Any:
        variables = sorted(checkpoint, key=lambda variable: natural_key(variable.name))
        return listing_view(checkpoint, variables, [], long=False, tree=False).document()

    return View(document, Variable._fields, lambda: map(Variable._asdict, checkpoint), draw)


def _stats_view(stats: Stats, variables: tuple[Variable, ...] = ()) -> View:
    """The rows of `ls --stats`."""
    measured = [variable for variable in variables if variable.name in stats.tensors]
    measured.sort(key=lambda variable: natural_key(variable.name))

    def rows() -> list[dict[str, Any]]:
        return [variable._asdict() | stats.tensors[variable.name]._asdict() for variable in measured]

    def draw(screen: Screen) -> None:
        table = [columns.text("label", folds=True), columns.shape(), *stats_parts.table_columns(stats)]
        screen.table(
            table, rows(), {"label": "total", **stats_parts.totals(measured, stats), "sparsity": stats.sparsity}
        )
        stats_parts.draw_notes(screen, measured, stats)

    return View(lambda: stats, (*Variable._fields, *TensorStats._fields), rows, draw)


def _estimates_view(result: Estimates, max_to_keep: int | None = None, dtype: str | None = None) -> View:
    view = estimates_view(result, max_to_keep, dtype or "float32", with_memory=True)
    return quantized_view(result, view) if result.quantized else view


# Each function takes the result, and as keywords what `with_context` attached to it.
_VIEWS: dict[type, Callable[..., View]] = {
    Averaged: averaged_view,
    Checkpoint: _checkpoint_view,
    # The separator only decides where a terminal breaks a long name.
    Difference: lambda difference: difference_view(difference, separator="/"),
    Estimates: _estimates_view,
    Exported: exported_view,
    Frozen: frozen_view,
    GraphSummary: lambda summary, find=None, by=None: graph_view(summary, find, by),
    History: history_view,
    Outputs: outputs_view,
    Pruned: pruned_view,
    Report: findings_view,
    Result: lambda result: findings_view(Report(result.ok, strict=False, results=[result])),
    Sizes: lambda sizes, by=None: sizes_view(None, sizes, by),
    Stats: _stats_view,
    Stripped: stripped_view,
    Tensor: lambda tensor: tensors_view(Tensors([tensor])),
    Tensors: tensors_view,
    Usage: usage_view,
}
