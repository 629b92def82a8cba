"""`estimate --quantize`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ckptinspect.analysis.quantized import Quantized
from ckptinspect.render import columns

if TYPE_CHECKING:
    from ckptinspect.render.screen import Screen

FIELDS = ("scheme", "tensor_bytes", "original_bytes", "relative_error")
_WORST_ROWS = 5
_ERROR = columns.number("relative_error", "error", lambda error: f"{100 * error:.3g}%")


def scheme_rows(results: Sequence[Quantized]) -> list[dict[str, Any]]:
    return [{field: getattr(result, field) for field in FIELDS} for result in results]


def draw_quantized(screen: Screen, results: Sequence[Quantized]) -> None:
    """The schemes side by side, then each by scope and with its worst weights."""
    table = [
        columns.text("scheme"),
        columns.size("original_bytes", "now"),
        columns.size("tensor_bytes", "quantized"),
        columns.number("share", "of now", "{:.1%}".format),
        _ERROR,
    ]
    rows = scheme_rows(results)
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
