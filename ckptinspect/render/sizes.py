"""`size`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ckptinspect.analysis.folded_groups import FoldedGroup
from ckptinspect.analysis.groups import Group, combined
from ckptinspect.analysis.size_summary import headline, unowned_slots_note
from ckptinspect.analysis.sizes import Sizes
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.roles import INFERENCE_ROLES, OPTIMIZER_ROLES, Role
from ckptinspect.render import columns
from ckptinspect.render.listing import draw_title
from ckptinspect.render.view import View
from ckptinspect.text import format_bytes, plural

if TYPE_CHECKING:
    from ckptinspect.render.screen import Screen

_BAR_CELLS = 12
# A smaller share would be printed as 0.00.
_SMALLEST_SHARE = 0.005
_SET_FIELDS = ("set", "variables", "elements", "bytes", "source", "parameters")
_GROUP_FIELDS = (
    "key",
    "variables",
    "elements",
    "bytes",
    *(f"{role}_bytes" for role in Role if role is not Role.METADATA),
)


def sizes_view(
    checkpoint: Checkpoint | None, sizes: Sizes, by: str | None, folded: Sequence[FoldedGroup] | None = None
) -> View:
    """A table shows `folded`, if it is given, in place of the groups of `sizes`."""

    def group_rows() -> list[dict[str, Any]]:
        return [group._asdict() | {f"{role}_bytes": group.bytes_of([role]) for role in Role} for group in sizes.groups]

    def draw(screen: Screen) -> None:
        # A result in Python no longer has its checkpoint.
        if checkpoint is None:
            screen.say((sizes.checkpoint, "bold"))
            screen.verdict(*sizes.summary[:1])
            screen.say()
        else:
            draw_title(screen, checkpoint)
            _draw_answer(screen, checkpoint, sizes)
        _draw_sets(screen, sizes)
        _draw_summary(screen, sizes)
        if sizes.disk_bytes is not None:
            _draw_disk(screen, sizes)
        if by:
            _draw_groups(screen, checkpoint, list(map(FoldedGroup, sizes.groups)) if folded is None else folded, by)

    if by:
        return View(lambda: sizes, _GROUP_FIELDS, group_rows, draw)
    return View(lambda: sizes, _SET_FIELDS, lambda: _set_rows(sizes), draw)


def _set_rows(sizes: Sizes) -> list[dict[str, Any]]:
    return [{"set": name, "size": totals.bytes, **totals._asdict()} for name, totals in sizes.sets.items()]


def _draw_answer(screen: Screen, checkpoint: Checkpoint, sizes: Sizes) -> None:
    screen.verdict((headline(checkpoint), "bold"), *(f" {sentence}" for sentence in sizes.summary[:1]))
    selected = sizes.sets["global"]
    if selected.variables < len(checkpoint.rows_in_set("global")):
        screen.say(f"The filters select {plural(selected.variables, 'variable')} ({format_bytes(selected.bytes)}).")
    screen.say()


def _draw_sets(screen: Screen, sizes: Sizes) -> None:
    counts = [columns.count("parameters")]
    if any(totals.parameters != totals.elements for totals in sizes.sets.values()):
        counts.insert(0, columns.count("elements", minor=1))
    table = [
        columns.text("set"),
        columns.count("variables"),
        *counts,
        columns.count("bytes"),
        columns.size("size"),
        columns.text("source", spare=True),
    ]
    screen.table(table, _set_rows(sizes))


def _draw_summary(screen: Screen, sizes: Sizes) -> None:
    screen.say()
    if sizes.overhead is not None:
        shares = [f"{role} {share:.2f}" for role, share in sizes.overhead_by_role.items() if share >= _SMALLEST_SHARE]
        screen.say((f"Overhead {sizes.overhead:.2f}x", "bold"), f" = {' + '.join(shares)}")
    for sentence in sizes.summary[1:]:
        screen.say(sentence)


def _draw_disk(screen: Screen, sizes: Sizes) -> None:
    screen.say()
    screen.table(
        [columns.text("part", "on disk"), columns.count("bytes"), columns.size("size")],
        ({"part": part, "bytes": size, "size": size} for part, size in sizes.disk),
        {"part": "total", "bytes": sizes.disk_bytes, "size": sizes.disk_bytes},
    )


def _draw_groups(screen: Screen, checkpoint: Checkpoint | None, folded: Sequence[FoldedGroup], by: str) -> None:
    groups = [group for group, _ in folded]
    everything = combined("total", groups)
    largest = max((group.bytes for group in groups), default=0) or 1

    def row(group: Group) -> dict[str, Any]:
        return group._asdict() | {
            "weights": group.bytes_of(INFERENCE_ROLES),
            "optimizer": group.bytes_of(OPTIMIZER_ROLES),
            "averages": group.bytes_of([Role.AVERAGE]),
            "share": group.bytes / (everything.bytes or 1),
        }

    def body_row(group: Group, copies: int) -> dict[str, Any]:
        solid = round(_BAR_CELLS * group.bytes_of(INFERENCE_ROLES) / largest)
        whole = round(_BAR_CELLS * group.bytes / largest)
        cells = row(group) | {"bar": screen.glyphs("█" * solid + "▒" * (whole - solid))}
        if copies > 1:
            cells |= {"key": f"{group.key}  x{copies:,}", "each": group.bytes // copies}
        return cells

    names = columns.text("key", by, folds=True, separator=checkpoint.naming.separator if checkpoint else "/")
    table = [names, columns.count("variables", spare=True)]
    if any(copies > 1 for _, copies in folded):
        table.append(columns.size("each"))
    # Without other roles, the weights would only repeat the total.
    if by != "role" and everything.bytes_of(INFERENCE_ROLES) < everything.bytes:
        table += [columns.size("weights"), columns.size("optimizer")]
        if everything.bytes_of([Role.AVERAGE]):
            table.append(columns.size("averages"))
    table += [
        columns.size("bytes", "total"),
        columns.number("share", None, "{:.1%}".format, minor=1),
        columns.text("bar", screen.glyphs("█ weights"), spare=True),
    ]
    screen.say()
    screen.table(table, [body_row(group, copies) for group, copies in folded], row(everything))
    if checkpoint and by == "scope" and everything.bytes_of([Role.SLOT]):
        note = unowned_slots_note(checkpoint)
        if note:
            screen.say(note)
