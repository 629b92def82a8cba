"""`du`."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from ckptinspect.analysis.leftovers import Notice
from ckptinspect.analysis.usage import FolderUsage, Stored, Usage
from ckptinspect.render import columns
from ckptinspect.render.view import View
from ckptinspect.text import format_bytes, plural

if TYPE_CHECKING:
    from ckptinspect.render.screen import Screen

_MOST_ALIKE_NOTICES = 2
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
            sentence += (
                " Keeping optimizer state for only one step of each run would free "
                f"{format_bytes(usage.reclaimable_bytes)}."
            )
        screen.say(sentence)
        _point_to_prune(screen, usage)
        for row in usage.checkpoints:
            if row.error:
                screen.say(("! ", "red"), row.error)
        _draw_notices(screen, usage.notices)

    return View(lambda: usage, Stored._fields, lambda: map(Stored._asdict, usage.checkpoints), draw)


def _draw_tables(screen: Screen, usage: Usage) -> None:
    screen.table(_CHECKPOINT_COLUMNS, (row._asdict() | {"mark": "!" if row.error else ""} for row in usage.checkpoints))
    screen.say()
    runs = [run._asdict() for run in usage.runs]
    totals = {column.key: sum(run[column.key] for run in runs) for column in _RUN_TOTALS}
    screen.table([columns.text("run", folds=True), *_RUN_TOTALS], runs, {"run": "total", **totals})
    screen.say()
    # With one run in each folder, this would repeat the table above.
    if 1 < len(usage.folders) < len(runs):
        screen.table([columns.text("folder", folds=True), *_RUN_TOTALS], map(FolderUsage._asdict, usage.folders))
        screen.say()


def _point_to_prune(screen: Screen, usage: Usage) -> None:
    prunable = [folder for folder in usage.folders if folder.prune_command]
    if prunable:
        largest = max(prunable, key=lambda folder: (folder.reclaimable_bytes, folder.disk_bytes))
        screen.say("The latest step may not be a good one. This command checks each step, and only prints a plan:")
        screen.say(str(largest.prune_command), indent=2, wrap=False)


def _draw_notices(screen: Screen, notices: list[Notice]) -> None:
    by_kind: dict[str, list[Notice]] = defaultdict(list)
    for notice in notices:
        by_kind[notice.kind].append(notice)
    for kind, alike in by_kind.items():
        shown = alike if len(alike) <= _MOST_ALIKE_NOTICES else alike[:1]
        for notice in shown:
            screen.say((f"{kind} ", "yellow"), f"{notice.path}: {notice.message}")
        if rest := alike[len(shown) :]:
            wasted = sum(notice.bytes or 0 for notice in rest)
            size = f" ({format_bytes(wasted)})" if wasted else ""
            screen.say((f"{kind} ", "yellow"), f"and {len(rest)} more{size}. --format json lists them all.")
