"""`strip`, `export` and `average`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ckptinspect.analysis.groups import combined
from ckptinspect.render import columns
from ckptinspect.render.view import View
from ckptinspect.text import format_bytes, plural, some_of

if TYPE_CHECKING:
    from ckptinspect.render.screen import Screen
    from ckptinspect.rewrite.export import Exported
    from ckptinspect.rewrite.strip import Stripped
    from ckptinspect.runs.averaging import Averaged


def stripped_view(result: Stripped) -> View:
    def draw(screen: Screen) -> None:
        screen.say((result.checkpoint, "bold"))
        screen.say()
        if result.dry_run:
            _draw_actions(screen, result)
        _draw_dropped(screen, result)
        _draw_left_out(screen, result)
        for note in [*_change_notes(result), *result.notes]:
            screen.say(note)
        before = format_bytes(result.disk_bytes)
        after = format_bytes(result.out_bytes)
        if result.dry_run:
            screen.say((f"Nothing written: {before} before, about {after} after.", "bold"))
        else:
            screen.say((f"Wrote {result.out}: {before} before, {after} after.", "bold"))

    return View(
        lambda: result, ["name", "action", "to", "by_name"], lambda: [*_actions(result), *_left_out_rows(result)], draw
    )


def _actions(result: Stripped) -> Iterator[dict[str, Any]]:
    guessed = set(result.dropped_by_name)
    yield from ({"name": name, "action": "dropped", "by_name": name in guessed} for name in result.dropped)
    yield from ({"name": name, "action": "averaged"} for name in result.averaged)
    yield from ({"name": old, "action": "renamed", "to": new} for old, new in result.renamed.items())


def _left_out_rows(result: Stripped) -> list[dict[str, Any]]:
    return [{"name": entry.name, "action": "left out"} for entry in result.left_out]


def _draw_actions(screen: Screen, result: Stripped) -> None:
    actions = list(_actions(result))
    if not actions:
        return
    table = [columns.text("name", folds=True), columns.text("action")]
    if result.renamed:
        table.append(columns.text("to"))
    screen.table(table, actions)
    screen.say()


def _draw_dropped(screen: Screen, result: Stripped) -> None:
    if not result.groups:
        screen.say("There is nothing to drop.")
        return
    title = "would drop" if result.dry_run else "dropped"
    table = [columns.text("key", title, styles=columns.ROLE_STYLES), columns.count("variables"), columns.size("bytes")]
    screen.table(table, (group._asdict() for group in result.groups), combined("total", result.groups)._asdict())
    screen.say()


def _draw_left_out(screen: Screen, result: Stripped | Averaged) -> None:
    if not result.left_out:
        return
    table = [columns.text("name", "left out", folds=True), columns.text("reason", folds=True)]
    screen.table(table, (entry._asdict() for entry in result.left_out))
    screen.say()


def _change_notes(result: Stripped) -> Iterator[str]:
    if result.dropped_by_name:
        yield f"Identified only by their names: {some_of(result.dropped_by_name)}. Use --keep GLOB to keep them."
    if result.averaged:
        yield f"Moving averages replace {plural(len(result.averaged), 'weight')}."
    if result.renamed:
        yield f"{plural(len(result.renamed), 'key')} renamed."


def exported_view(result: Exported) -> View:
    if result.pairs:
        return _paired_view(result)

    def rows() -> list[dict[str, str]]:
        return [{"name": key, "to": name} for key, name in result.names.items()]

    def draw(screen: Screen) -> None:
        size = f"{plural(len(result.names), 'tensor')}, {format_bytes(result.disk_bytes)}"
        screen.say((f"Wrote {result.out}: {size}.", "bold"))

    return View(lambda: result, ["name", "to"], rows, draw)


def _paired_view(result: Exported) -> View:
    def rows() -> list[dict[str, str]]:
        return [pair._asdict() for pair in result.pairs]

    def draw(screen: Screen) -> None:
        table = [columns.text("label", "weight", folds=True), columns.text("to_label", "in the template", folds=True)]
        screen.table([*table, columns.text("paired_by", "paired by")], rows())
        screen.say()
        if result.from_template:
            screen.say(f"These keep the template's values: {some_of(result.from_template)}.")
        size = f"{plural(len(result.pairs), 'weight')}, {format_bytes(result.disk_bytes)}"
        screen.say((f"Wrote {result.out}: {size}.", "bold"))

    return View(lambda: result, ["name", "to", "label", "to_label", "paired_by", "dtype", "to_dtype"], rows, draw)


def averaged_view(result: Averaged) -> View:
    def rows() -> list[dict[str, str]]:
        actions = {"averaged": result.averaged, "copied": result.copied, "dropped": result.dropped}
        actions["left out"] = [entry.name for entry in result.left_out]
        return [{"name": name, "action": action} for action, names in actions.items() for name in names]

    def draw(screen: Screen) -> None:
        screen.table([columns.text("checkpoint", folds=True)], ({"checkpoint": path} for path in result.checkpoints))
        screen.say()
        _draw_left_out(screen, result)
        screen.say(
            f"Averaged {plural(len(result.averaged), 'tensor')}, copied {len(result.copied):,} from the last "
            f"checkpoint, and dropped {len(result.dropped):,} that only training needs."
        )
        for note in result.notes:
            screen.say(note)
        mean = f"the mean of {plural(len(result.checkpoints), 'checkpoint')}"
        screen.say((f"Wrote {result.out}: {mean}, {format_bytes(result.out_bytes)}.", "bold"))

    return View(lambda: result, ["name", "action"], rows, draw)
