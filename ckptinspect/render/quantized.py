"""`estimate --quantize`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ckptinspect.analysis.estimates import Estimates
from ckptinspect.analysis.quantized import Quantized
from ckptinspect.render import columns
from ckptinspect.render.view import View

if TYPE_CHECKING:
    from ckptinspect.render.screen import Screen

_FIELDS = ("scheme", "tensor_bytes", "original_bytes", "relative_error")
_WORST_ROWS = 5
_ERROR = columns.number("relative_error", "error", lambda error: f"{100 * error:.3g}%")


def quantized_view(result: Estimates, training: View | None) -> View:
    """The drawing starts with that of `training`, if there is one. The CSV has a row for each scheme."""

    def draw(screen: Screen) -> None:
        if training is not None:
            training.draw(screen)
            screen.say()
            screen.say(("Quantized for inference. The figures above are before quantizing.", "bold"))
        else:
            screen.say((result.checkpoint or f"{result.elements:,} parameters", "bold"))
        screen.say()
        _draw_schemes(screen, result.quantized)

    return View(lambda: result, _FIELDS, lambda: _scheme_rows(result.quantized), draw)


def _scheme_rows(results: Sequence[Quantized]) -> list[dict[str, Any]]:
    return [{field: getattr(result, field) for field in _FIELDS} for result in results]


def _draw_schemes(screen: Screen, results: Sequence[Quantized]) -> None:
    """The schemes side by side, then each by scope and with its worst weights."""
    table = [
        columns.text("scheme"),
        columns.size("original_bytes", "now"),
        columns.size("tensor_bytes", "quantized"),
        columns.number("share", "of now", "{:.1%}".format),
        _ERROR,
    ]
    rows = _scheme_rows(results)
    for row in rows:
        row["share"] = row["tensor_bytes"] / row["original_bytes"] if row["original_bytes"] else None
    screen.table(table, rows)
    for result in results:
        _draw_details(screen, result)
    screen.say()
    # A note that several schemes share is said once, in its last place.
    notes = [note for result in results for note in result.notes]
    for note in reversed(dict.fromkeys(reversed(notes))):
        screen.say(note)


def _draw_details(screen: Screen, result: Quantized) -> None:
    sizes = [columns.size("original_bytes", "now"), columns.size("bytes", "quantized"), _ERROR]
    if len(result.scopes) > 1:
        screen.say()
        screen.say((f"{result.scheme} by scope", "bold"))
        screen.table([columns.text("scope", folds=True), *sizes], [scope._asdict() for scope in result.scopes])
    moved = [variable for variable in result.variables if variable.relative_error]
    moved.sort(key=lambda variable: variable.relative_error or 0, reverse=True)
    if moved:
        screen.say()
        screen.say((f"{result.scheme}: the largest errors", "bold"))
        worst = [variable._asdict() for variable in moved[:_WORST_ROWS]]
        screen.table([columns.text("label", "weight", folds=True), *sizes], worst)
