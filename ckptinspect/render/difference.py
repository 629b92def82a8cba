"""`diff`."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

from ckptinspect.analysis.difference_results import Change, Difference, Pair
from ckptinspect.model.roles import OPTIMIZER_ROLES, Role
from ckptinspect.render import columns
from ckptinspect.render.view import View
from ckptinspect.text import format_bytes, format_shape, natural_key, plural, some_of

if TYPE_CHECKING:
    from ckptinspect.render.screen import Screen

_FIELDS = ("change", *(field for field in Pair._fields if field != "changes"))
_STYLES = {"added": "green", "removed": "red", "reshaped": "yellow", "retyped": "yellow"}
_MEASURES = {"max_abs": "largest", "mean_abs": "mean", "relative_norm": "relative"}


class _StructureRow(NamedTuple):
    """A variable that is added, removed, reshaped or retyped, with its type on each side."""

    label: str
    role: Role
    change: str
    a: str
    b: str


def difference_view(difference: Difference, separator: str) -> View:
    """`separator` divides the names of the first side."""

    def rows() -> Iterator[dict[str, Any]]:
        yield from (row._asdict() | {"change": "removed"} for row in difference.removed)
        yield from (row._asdict() | {"change": "added"} for row in difference.added)
        yield from ({"change": "renamed", "name": old, "other_name": new} for old, new in difference.renamed)
        yield from (row._asdict() | {"change": row.changes} for row in difference.changed)

    def draw(screen: Screen) -> None:
        screen.say(("A  ", "dim"), (difference.a, "bold"))
        screen.say(("B  ", "dim"), (difference.b, "bold"))
        _draw_rename(screen, difference)
        _draw_structure(screen, difference, separator)
        if difference.values_compared:
            _draw_values(screen, difference, separator)
        if not difference.equal and any(row.bytes != row.other_bytes for row in difference.sizes):
            _draw_sizes(screen, difference)
        screen.say()
        is_against_a_graph = difference.b.endswith((".meta", ".pbtxt")) and not difference.values_compared
        if is_against_a_graph and (difference.added or difference.changed or difference.renamed):
            screen.say(
                "B's Saver cannot restore A as it is: it needs the variables that are added, renamed or changed."
            )
        _draw_error(screen, difference)
        for note in difference.notes:
            screen.say(note)
        screen.say((_verdict(difference), "bold"))

    return View(lambda: difference, _FIELDS, rows, draw)


def _draw_error(screen: Screen, difference: Difference) -> None:
    if difference.not_compared:
        keys = set(difference.not_compared)
        labels = [pair.label for pair in difference.changed + difference.unchanged if pair.name in keys]
        screen.say(f"Values not compared: {some_of(labels)}.")
    if difference.relative_error:
        is_reshaped = any(Change.SHAPE in pair.changes for pair in difference.changed)
        is_partial = difference.not_compared or difference.added or difference.removed or is_reshaped
        weights = "the weights that were compared" if is_partial else "all weights"
        screen.say(f"Relative error over {weights}: {difference.relative_error:.3g}.")


def _verdict(difference: Difference) -> str:
    if difference.equal:
        retyped = sum(1 for pair in difference.unchanged if pair.dtype != pair.other_dtype)
        if retyped and difference.values_compared:
            count = plural(len(difference.unchanged), "variable")
            return f"Equal within the tolerances: {count}, {retyped:,} with another dtype."
        what = "and values" if difference.values_compared else "(--values compares the values too)"
        return f"Equal: {plural(len(difference.unchanged), 'variable')}, in names, shapes, dtypes {what}."
    counts = {
        "removed": len(difference.removed),
        "added": len(difference.added),
        "changed": len(difference.changed),
        "renamed": len(difference.renamed),
    }
    return f"Different: {', '.join(f'{count:,} {kind}' for kind, count in counts.items() if count)}."


def _draw_rename(screen: Screen, difference: Difference) -> None:
    if not difference.renamed:
        return
    screen.say()
    if difference.rename is None:
        table = [columns.text("name", "key in A"), columns.text("to", "key in B")]
        screen.table(table, (row._asdict() for row in difference.renamed))
        return
    old, new = difference.renamed[0]
    screen.say(f"One rule renames {plural(len(difference.renamed), 'variable')}, such as {old} to {new}:")
    screen.say(difference.fix or f"--rename {shlex.quote(difference.rename)}", indent=2, wrap=False)


def _structure_rows(difference: Difference) -> Iterator[_StructureRow]:
    def type_text(dtype: str, shape: tuple[int, ...]) -> str:
        return f"{dtype} {format_shape(shape)}"

    for row in difference.removed:
        yield _StructureRow(row.label, row.role, "removed", type_text(row.dtype, row.shape), "")
    for row in difference.added:
        yield _StructureRow(row.label, row.role, "added", "", type_text(row.dtype, row.shape))
    for pair in difference.changed:
        if pair.changes != (Change.VALUES,):
            change = "reshaped" if Change.SHAPE in pair.changes else "retyped"
            other = type_text(pair.other_dtype, pair.other_shape)
            yield _StructureRow(pair.label, pair.role, change, type_text(pair.dtype, pair.shape), other)


def _draw_structure(screen: Screen, difference: Difference, separator: str) -> None:
    rows = list(_structure_rows(difference))
    in_model = [row for row in rows if row.role not in OPTIMIZER_ROLES]
    if in_model:
        table = [
            columns.text("label", "variable", folds=True, separator=separator),
            columns.text("change", styles=_STYLES),
            columns.text("a", "in A"),
            columns.text("b", "in B"),
        ]
        in_model.sort(key=lambda row: natural_key(row.label))
        screen.say()
        screen.table(table, (row._asdict() for row in in_model))
    for change in sorted(_STYLES):
        labels = [row.label for row in rows if row.change == change and row.role in OPTIMIZER_ROLES]
        if labels:
            screen.say()
            screen.say(f"Optimizer state, which inference does not need: {len(labels):,} {change} ({some_of(labels)}).")


def _measured_weights(pairs: Sequence[Pair]) -> list[Pair]:
    return [pair for pair in pairs if pair.role not in OPTIMIZER_ROLES and pair.differing is not None]


def _draw_values(screen: Screen, difference: Difference, separator: str) -> None:
    changed = [pair for pair in _measured_weights(difference.changed) if pair.differing]
    if changed:
        label = columns.text("label", "moved", folds=True, separator=separator)
        measures = [columns.number(key, title, "{:.3g}".format, unknown="-") for key, title in _MEASURES.items()]
        screen.say()
        screen.table([label, *measures, columns.count("differing")], (pair._asdict() for pair in changed))
    changed_state = [pair for pair in difference.changed if pair.role in OPTIMIZER_ROLES and pair.differing]
    if changed_state:
        ending = "changed too" if changed else "moved"
        screen.say(f"{plural(len(changed_state), 'tensor')} of optimizer state {ending}.")
        non_finite = [pair.label for pair in changed_state if pair.max_abs == inf]
        if non_finite:
            screen.say(f"One side has NaN or Inf in {some_of(non_finite)}.")
    unchanged = _measured_weights(difference.unchanged)
    if unchanged and not difference.equal:
        # A scope in which nothing changed is one row.
        changed_scopes = {"", *(pair.scope for pair in changed)}
        names = [pair.label if pair.scope in changed_scopes else f"{pair.scope}{separator}*" for pair in unchanged]
        screen.say()
        screen.table([columns.text("label", "did not move")], ({"label": name} for name in dict.fromkeys(names)))


def _draw_sizes(screen: Screen, difference: Difference) -> None:
    def row(role: str, before: int, after: int) -> dict[str, Any]:
        return {"role": role, "a": before, "b": after, "change": after - before}

    def signed(size: int) -> str:
        return f"+{format_bytes(size)}" if size > 0 else format_bytes(size)

    sizes = difference.sizes
    screen.say()
    screen.table(
        [columns.role(), columns.size("a", "in A"), columns.size("b", "in B"), columns.number("change", None, signed)],
        (row(change.role, change.bytes, change.other_bytes) for change in sizes),
        row("total", sum(change.bytes for change in sizes), sum(change.other_bytes for change in sizes)),
    )
