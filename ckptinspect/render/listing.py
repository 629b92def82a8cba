"""`ls`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ckptinspect.formats.bundle import VALUE_SUFFIX
from ckptinspect.model import Checkpoint, Role, Variable, total_bytes
from ckptinspect.render import columns
from ckptinspect.render.columns import Row, View
from ckptinspect.render.data import variable_lines
from ckptinspect.text import natural_key, plural

if TYPE_CHECKING:
    from ckptinspect.render.screen import Screen

_SLOT_PATH = re.compile(r"/\.OPTIMIZER_SLOT/.*/")
_FACTS = (columns.shape(), columns.text("dtype"), columns.count("elements"), columns.size("bytes"), columns.role())
_LONG = (
    columns.text("sets", show=" ".join),
    columns.text("slot_of", "owner"),
    columns.text("device"),
    columns.text("shard"),
    columns.text("evidence"),
)


def draw_title(screen: Screen, checkpoint: Checkpoint) -> None:
    source = checkpoint.source
    screen.say((checkpoint.path, "bold"))
    screen.say((source.description + (f"; load it with {source.loader}" if source.loader else ""), "dim"))
    screen.say()


def listing_view(
    checkpoint: Checkpoint, shown: Sequence[Variable], rest: Sequence[Variable], *, long: bool, tree: bool
) -> View:
    """`rest` is what `--top` cut off, which a table sums up in a row of its own."""

    first = "label" if not tree and any(variable.label != variable.name for variable in shown) else "name"

    def rows() -> Iterator[dict[str, Any]]:
        fields = Variable._fields
        return (dict(zip(fields, variable, strict=True)) for variable in shown)

    def document() -> dict[str, Any]:
        return {
            "checkpoint": checkpoint.path,
            "format": checkpoint.format,
            "warnings": checkpoint.warnings,
            "optimizers": checkpoint.optimizers,
            "style": checkpoint.style,
            "variables": variable_lines(shown),
        }

    def body(screen: Screen) -> Iterator[Row]:
        if tree:
            yield from _branches(screen, _nest(shown), None)
        for row in () if tree else rows():
            if screen.is_terminal and not long:
                row["name"] = _SLOT_PATH.sub(screen.glyphs("/…/"), row["name"].removesuffix(VALUE_SUFFIX))
            row["label"] = row["label"].removesuffix(VALUE_SUFFIX)
            yield row
        if rest:
            yield _totals(first, f"({len(rest):,} more)", rest)

    def draw(screen: Screen) -> None:
        draw_title(screen, checkpoint)
        names = [columns.text(first, folds=not tree), *[columns.text("name", spare=not long)] * (first == "label")]
        everything = [*shown, *rest]
        footer = _totals(first, plural(len(everything), "tensor"), everything)
        screen.table([*names, *_FACTS, *(_LONG if long else ())], body(screen), footer)
        by_role = {role: [v for v in everything if v.role is role] for role in Role}
        parts = [f"{len(members):,} {role}" for role, members in by_role.items() if members]
        guessed = sum(v.evidence in ("name", "assumed") for v in everything)
        if parts:
            screen.say((", ".join(parts) + (f"; {guessed:,} by name or assumed" if guessed else ""), "dim"))

    return View(document, Variable._fields, rows, draw)


def _totals(column: str, name: str, variables: Sequence[Variable]) -> dict[str, Any]:
    elements = sum([variable.elements for variable in variables])
    return {column: name, "elements": elements, "bytes": total_bytes(variables)}


class _Node:
    def __init__(self) -> None:
        self.children: dict[str, _Node] = {}
        self.variable: Variable | None = None
        self.elements = self.bytes = 0


def _nest(variables: Sequence[Variable]) -> _Node:
    root = _Node()
    for variable in variables:
        node = root
        for part in variable.label.removesuffix(VALUE_SUFFIX).split("/", 64):
            node = node.children.get(part) or node.children.setdefault(part, _Node())
            node.elements += variable.elements
            node.bytes += variable.bytes or 0
        if node.variable:  # two keys that differ only in their suffix
            node = node.children.setdefault(variable.name, _Node())
        node.variable = variable
    return root


def _branches(screen: Screen, parent: _Node, indent: str | None) -> Iterator[Row]:
    names = sorted(parent.children, key=natural_key)
    for name in names:
        node, last = parent.children[name], name == names[-1]
        while not node.variable and len(node.children) == 1:
            ((part, node),) = node.children.items()
            name = f"{name}/{part}"
        guide = "" if indent is None else screen.glyphs(indent + ("└ " if last else "├ "))
        if node.variable:
            yield node.variable._asdict() | {"name": guide + name}
        else:
            yield {"name": f"{guide}{name}/", "elements": node.elements, "bytes": node.bytes}
        yield from _branches(screen, node, "" if indent is None else indent + ("  " if last else "│ "))
