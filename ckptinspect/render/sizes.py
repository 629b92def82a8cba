"""`size`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ckptinspect.analysis.groups import Group, combined
from ckptinspect.analysis.sizes import Sizes
from ckptinspect.model import INFERENCE_ROLES, OPTIMIZER_ROLES, Checkpoint, Role
from ckptinspect.render import columns
from ckptinspect.render.columns import Row, View
from ckptinspect.render.listing import draw_title

if TYPE_CHECKING:
    from ckptinspect.render.screen import Screen

_BAR_CELLS = 12


def sizes_view(checkpoint: Checkpoint, sizes: Sizes, by: str | None) -> View:
    def set_rows() -> Iterator[Row]:
        return ({"set": name, **row._asdict()} for name, row in sizes.sets.items())

    def group_rows() -> Iterator[Row]:
        for group in sizes.groups:
            yield group._asdict() | {f"{role}_bytes": group.bytes_of([role]) for role in Role}

    def draw(screen: Screen) -> None:
        draw_title(screen, checkpoint)
        counts = columns.count("variables"), columns.count("elements", "parameters"), columns.count("bytes")
        readable = (row | {"size": row["bytes"]} for row in map(dict, set_rows()))
        screen.table([columns.text("set"), *counts, columns.size("size"), columns.text("source", spare=True)], readable)
        screen.say()
        if sizes.overhead is not None:
            shares = [f"{role} {share:.2f}" for role, share in sizes.overhead_by_role.items() if share >= 0.005]
            screen.say((f"Overhead {sizes.overhead:.2f}x", "bold"), f" = {' + '.join(shares)}")
        for sentence in sizes.summary:
            screen.say(sentence)
        if sizes.disk_bytes is not None:
            screen.say()
            screen.table(
                [columns.text("part", "on disk"), columns.count("bytes"), columns.size("size")],
                ({"part": part, "bytes": size, "size": size} for part, size in sizes.disk),
                {"part": "total", "bytes": sizes.disk_bytes, "size": sizes.disk_bytes},
            )
        if by:
            screen.say()
            _draw_groups(screen, sizes.groups, by)

    if by:
        by_role = [f"{role}_bytes" for role in Role if role is not Role.METADATA]
        return View(lambda: sizes, ["key", "variables", "elements", "bytes", *by_role], group_rows, draw)
    return View(lambda: sizes, ["set", "variables", "elements", "bytes", "source"], set_rows, draw)


def _draw_groups(screen: Screen, groups: list[Group], by: str) -> None:
    everything = combined("total", groups)
    largest = max((group.bytes for group in groups), default=0) or 1

    def row(group: Group) -> dict[str, Any]:
        return group._asdict() | {
            "weights": group.bytes_of(INFERENCE_ROLES),
            "optimizer": group.bytes_of(OPTIMIZER_ROLES),
            "averages": group.bytes_of([Role.AVERAGE]),
            "share": group.bytes / (everything.bytes or 1),
        }

    def with_bar(group: Group) -> dict[str, Any]:
        solid, whole = (round(_BAR_CELLS * n / largest) for n in (group.bytes_of(INFERENCE_ROLES), group.bytes))
        return row(group) | {"bar": screen.glyphs("█" * solid + "▒" * (whole - solid))}

    parts = ["weights", "optimizer", *["averages"] * bool(everything.bytes_of([Role.AVERAGE]))]
    screen.table(
        [
            columns.text("key", by, folds=True),
            columns.count("variables", spare=True),
            *map(columns.size, parts if by != "role" else ()),
            columns.size("bytes", "total"),
            columns.number("share", None, "{:.1%}".format),
            columns.text("bar", screen.glyphs("█ weights")),
        ],
        map(with_bar, groups),
        row(everything),
    )
