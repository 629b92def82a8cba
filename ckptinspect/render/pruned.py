"""`prune`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ckptinspect.render import columns
from ckptinspect.render.view import View
from ckptinspect.runs.prune_results import Action, Decision, Pruned
from ckptinspect.text import format_bytes, plural

if TYPE_CHECKING:
    from ckptinspect.render.screen import Screen

_COLUMNS = (
    columns.text("checkpoint", folds=True),
    columns.count("step", unknown=""),
    columns.text("status", show=lambda status: status or ""),
    columns.size("disk_bytes", "on disk"),
    columns.text("action", styles={Action.DELETE: "red", Action.STRIP: "yellow"}),
    columns.text("reason", folds=True),
)


def pruned_view(pruned: Pruned) -> View:
    def draw(screen: Screen) -> None:
        screen.table(_COLUMNS, map(Decision._asdict, pruned.actions))
        screen.say()
        screen.say(_summary(pruned))

    return View(lambda: pruned, Decision._fields, lambda: map(Decision._asdict, pruned.actions), draw)


def _summary(pruned: Pruned) -> str:
    actions = [decision.action for decision in pruned.actions]
    verbs = {Action.DELETE: ("delete", "deleted"), Action.STRIP: ("strip", "stripped")}
    changes = " and ".join(
        f"{forms[pruned.applied]} {plural(actions.count(action), 'checkpoint')}"
        for action, forms in verbs.items()
        if action in actions
    )
    size = format_bytes(max(pruned.freed_bytes, 0))
    if not changes:
        return "There is nothing to prune."
    if pruned.applied:
        return f"{changes.capitalize()}, which freed {size}."
    about = "about " if Action.STRIP in actions else ""
    return f"This would {changes}, and free {about}{size}. Nothing was changed; add --apply to do it."
