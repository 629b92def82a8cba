"""`du`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ckptinspect.analysis.usage import Run, Stored, Usage
from ckptinspect.render import columns
from ckptinspect.render.columns import View
from ckptinspect.text import format_bytes, plural

if TYPE_CHECKING:
    from ckptinspect.render.screen import Screen

_SIZES = (
    columns.size("disk_bytes", "on disk"),
    columns.size("weight_bytes", "weights"),
    columns.size("optimizer_bytes", "optimizer"),
)


def usage_view(usage: Usage) -> View:
    def rows() -> list[dict[str, Any]]:
        return [row._asdict() for row in usage.checkpoints]

    def draw(screen: Screen) -> None:
        if usage.checkpoints:
            marked = [row | {"mark": "!" if row["error"] else ""} for row in rows()]
            date = columns.text("modified", "date (UTC)", show=lambda text: text[:10])
            step, mark = columns.count("step", unknown=""), columns.text("mark", "", styles={"!": "red"})
            screen.table([columns.text("checkpoint", folds=True), step, date, *_SIZES, mark], marked)
            screen.say()
            totals = {field: sum(getattr(run, field) for run in usage.runs) for field in Run._fields[1:]}
            screen.table(
                [
                    columns.text("run", folds=True),
                    columns.count("checkpoints", "steps"),
                    *_SIZES,
                    columns.size("reclaimable_bytes", "to free"),
                ],
                (run._asdict() for run in usage.runs),
                {"run": "total", **totals},
            )
            screen.say()
        sentence = f"{plural(len(usage.checkpoints), 'checkpoint')}, {format_bytes(usage.disk_bytes)} on disk."
        if usage.reclaimable_bytes:
            sentence += f" Stripping all but the latest of each run would free {format_bytes(usage.reclaimable_bytes)}."
        screen.say(sentence)
        for row in usage.checkpoints:
            if row.error:
                screen.say(("! ", "red"), row.error)
        for notice in usage.notices:
            screen.say((f"{notice.kind} ", "yellow"), f"{notice.path}: {notice.message}")

    return View(lambda: usage, Stored._fields, rows, draw)
