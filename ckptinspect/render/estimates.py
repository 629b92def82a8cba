"""`estimate`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ckptinspect.analysis.estimates import Estimate, Estimates
from ckptinspect.render import columns
from ckptinspect.render.columns import View

if TYPE_CHECKING:
    from ckptinspect.render.screen import Screen


def estimates_view(result: Estimates, max_to_keep: int | None) -> View:
    def row(estimate: Estimate) -> dict[str, Any]:
        mark = "in use" if estimate.in_use else "" if estimate.exact else "at least"
        return estimate._asdict() | {"mark": mark}

    def draw(screen: Screen) -> None:
        screen.say((result.checkpoint or f"{result.trainable_elements:,} float32 parameters", "bold"))
        screen.say()
        screen.table(
            [
                columns.text("optimizer"),
                columns.size("checkpoint_bytes", "checkpoint"),
                columns.number("overhead", None, "{:.2f}x".format),
                columns.size("inference_bytes", "inference"),
                columns.size("training_bytes", "training"),
                *([columns.size("run_bytes", f"{max_to_keep} kept")] if max_to_keep else []),
                columns.text("mark", "", styles={"in use": "green"}),
            ],
            map(row, result.estimates),
        )
        screen.say()
        for note in result.notes:
            screen.say(note)

    return View(lambda: result, Estimate._fields, lambda: map(row, result.estimates), draw)
