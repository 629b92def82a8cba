"""`strip` and `export`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ckptinspect.analysis.groups import combined
from ckptinspect.render import columns
from ckptinspect.render.columns import View
from ckptinspect.text import format_bytes, plural, some_of

if TYPE_CHECKING:
    from ckptinspect.render.screen import Screen
    from ckptinspect.rewrite.export import Exported
    from ckptinspect.rewrite.strip import Stripped


def stripped_view(result: Stripped) -> View:
    def rows() -> Iterator[dict[str, Any]]:
        guessed = set(result.dropped_by_name)
        yield from ({"name": name, "action": "dropped", "by_name": name in guessed} for name in result.dropped)
        yield from ({"name": name, "action": "averaged"} for name in result.averaged)
        yield from ({"name": old, "action": "renamed", "to": new} for old, new in result.renamed.items())

    def draw(screen: Screen) -> None:
        screen.say((result.checkpoint, "bold"))
        screen.say()
        if result.dry_run and (result.dropped or result.renamed or result.averaged):
            table = [columns.text("name", folds=True), columns.text("action"), columns.text("to")]
            screen.table(table[: 2 + bool(result.renamed)], rows())
            screen.say()
        if result.groups:
            title = "would drop" if result.dry_run else "dropped"
            table = [
                columns.text("key", title, styles=columns.ROLE_STYLES),
                columns.count("variables"),
                columns.size("bytes"),
            ]
            screen.table(table, (row._asdict() for row in result.groups), combined("total", result.groups)._asdict())
            screen.say()
        else:
            screen.say("It holds nothing to drop.")
        if result.dropped_by_name:
            names = result.dropped_by_name
            screen.say(f"On the evidence of their names alone: {some_of(names)}. --keep GLOB overrides that.")
        if result.averaged:
            screen.say(f"Averages take the place of {plural(len(result.averaged), 'weight')}.")
        if result.renamed:
            screen.say(f"{plural(len(result.renamed), 'key')} renamed.")
        for note in result.notes:
            screen.say(note)
        after = "about " * result.dry_run + format_bytes(result.out_bytes)
        sizes = f"{format_bytes(result.disk_bytes)} before, {after} after"
        screen.say((f"Nothing written: {sizes}." if result.dry_run else f"Wrote {result.out}: {sizes}.", "bold"))

    return View(lambda: result, ["name", "action", "to", "by_name"], rows, draw)


def exported_view(result: Exported) -> View:
    def draw(screen: Screen) -> None:
        size = f"{plural(len(result.names), 'tensor')}, {format_bytes(result.disk_bytes)}"
        screen.say((f"Wrote {result.out}: {size}.", "bold"))

    return View(lambda: result, ["name", "to"], lambda: ({"name": k, "to": v} for k, v in result.names.items()), draw)
