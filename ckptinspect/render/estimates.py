"""`estimate`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ckptinspect.analysis.estimates import Estimate, Estimates
from ckptinspect.render import columns
from ckptinspect.render.view import View

if TYPE_CHECKING:
    from ckptinspect.render.screen import Screen


def estimates_view(result: Estimates, max_to_keep: int | None) -> View:
    def rows() -> list[dict[str, Any]]:
        return [_row(estimate, result.converted) for estimate in result.estimates]

    def draw(screen: Screen) -> None:
        table = [
            columns.text("optimizer"),
            columns.size("checkpoint_bytes", "checkpoint"),
            columns.number("overhead", None, "{:.2f}x".format),
            columns.size("inference_bytes", "inference"),
            columns.size("training_bytes", "training"),
        ]
        if max_to_keep:
            table.append(columns.size("run_bytes", f"{max_to_keep} kept"))
        table.append(columns.text("mark", "", styles={"in use": "green"}))
        screen.say((result.checkpoint or f"{result.trainable_elements:,} float32 parameters", "bold"))
        screen.say()
        screen.table(table, rows())
        screen.say()
        for note in result.notes:
            screen.say(note)

    return View(lambda: result, Estimate._fields, rows, draw)


def _row(estimate: Estimate, is_rough: bool) -> dict[str, Any]:
    mark = ""
    if estimate.in_use:
        mark = "in use"
    elif not estimate.exact:
        mark = "rough" if is_rough else "at least"
    return estimate._asdict() | {"mark": mark}
