"""`du`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ckptinspect.analysis.usage import Stored, Usage
from ckptinspect.render import columns
from ckptinspect.render.view import View
from ckptinspect.text import format_bytes, plural

if TYPE_CHECKING:
    from ckptinspect.render.screen import Screen

_SIZES = (
    columns.size("disk_bytes", "on disk"),
    columns.size("weight_bytes", "weights"),
    columns.size("optimizer_bytes", "optimizer"),
)
_CHECKPOINT_COLUMNS = (
    columns.text("checkpoint", folds=True),
    columns.count("step", unknown=""),
    columns.text("modified", "date (UTC)", show=lambda timestamp: timestamp.partition("T")[0]),
    *_SIZES,
    columns.text("mark", "", styles={"!": "red"}),
)
_RUN_TOTALS = (columns.count("checkpoints", "steps"), *_SIZES, columns.size("reclaimable_bytes", "to free"))


def usage_view(usage: Usage) -> View:
    def draw(screen: Screen) -> None:
        if usage.checkpoints:
            _draw_tables(screen, usage)
        sentence = f"{plural(len(usage.checkpoints), 'checkpoint')}, {format_bytes(usage.disk_bytes)} on disk."
        if usage.reclaimable_bytes:
            sentence += f" Stripping all but the latest of each run would free {format_bytes(usage.reclaimable_bytes)}."
        screen.say(sentence)
        for row in usage.checkpoints:
            if row.error:
                screen.say(("! ", "red"), row.error)
        for notice in usage.notices:
            screen.say((f"{notice.kind} ", "yellow"), f"{notice.path}: {notice.message}")

    return View(lambda: usage, Stored._fields, lambda: map(Stored._asdict, usage.checkpoints), draw)


def _draw_tables(screen: Screen, usage: Usage) -> None:
    screen.table(_CHECKPOINT_COLUMNS, (row._asdict() | {"mark": "!" if row.error else ""} for row in usage.checkpoints))
    screen.say()
    runs = [run._asdict() for run in usage.runs]
    totals = {column.key: sum(run[column.key] for run in runs) for column in _RUN_TOTALS}
    screen.table([columns.text("run", folds=True), *_RUN_TOTALS], runs, {"run": "total", **totals})
    screen.say()
