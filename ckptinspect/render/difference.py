"""`diff`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

from ckptinspect.analysis.difference import Difference, Lone, Pair
from ckptinspect.model import OPTIMIZER_ROLES
from ckptinspect.render import columns
from ckptinspect.render.columns import View
from ckptinspect.text import format_bytes, format_shape, natural_key, plural, some_of

if TYPE_CHECKING:
    from ckptinspect.render.screen import Screen

_FIELDS = ("change", *(field for field in Pair._fields if field != "changes"))
_STYLES = {"added": "green", "removed": "red", "reshaped": "yellow", "retyped": "yellow"}
_WORDS = {"shape": "reshaped", "dtype": "retyped", "values": "moved"}


def difference_view(difference: Difference) -> View:
    def rows() -> Iterator[dict[str, Any]]:
        yield from (row._asdict() | {"change": "removed"} for row in difference.removed)
        yield from (row._asdict() | {"change": "added"} for row in difference.added)
        yield from ({"change": "renamed", "name": old, "other_name": new} for old, new in difference.renamed)
        yield from (row._asdict() | {"change": row.changes} for row in difference.changed)

    def draw(screen: Screen) -> None:
        screen.say(("A  ", "dim"), (difference.a, "bold"))
        screen.say(("B  ", "dim"), (difference.b, "bold"))
        _draw_rename(screen, difference)
        _draw_structure(screen, difference)
        if difference.values_compared:
            _draw_values(screen, difference)
        if not difference.equal and any(row.bytes != row.other_bytes for row in difference.sizes):
            _draw_sizes(screen, difference)
        screen.say()
        if (
            difference.b.endswith((".meta", ".pbtxt"))
            and not difference.values_compared
            and (difference.added or difference.changed or difference.renamed)
        ):
            screen.say("B's Saver cannot restore A as it is: it wants what is added, renamed or changed.")
        screen.say((_verdict(difference), "bold"))

    return View(lambda: difference, _FIELDS, rows, draw)


def _verdict(difference: Difference) -> str:
    if difference.equal:
        what = "and values" if difference.values_compared else "(--values compares the values too)"
        return f"Equal: {plural(len(difference.unchanged), 'variable')}, in names, shapes, dtypes {what}."
    counts = [f"{len(getattr(difference, kind)):,} {kind}" for kind in ("removed", "added", "changed", "renamed")]
    return f"Different: {', '.join(count for count in counts if not count.startswith('0 '))}."


def _draw_rename(screen: Screen, difference: Difference) -> None:
    if difference.renamed:
        old, new = difference.renamed[0]
        screen.say()
        screen.say(f"One rule renames {plural(len(difference.renamed), 'variable')}, such as {old} to {new}:")
        screen.say(difference.fix or f"--rename '{difference.rename}'", indent=2, wrap=False)


def _draw_structure(screen: Screen, difference: Difference) -> None:
    def form(dtype: str, shape: tuple[int, ...]) -> str:
        return f"{dtype} {format_shape(shape)}"

    found: list[tuple[Lone | Pair, dict[str, str]]] = []
    found += [(row, {"change": "removed", "a": form(row.dtype, row.shape)}) for row in difference.removed]
    found += [(row, {"change": "added", "b": form(row.dtype, row.shape)}) for row in difference.added]
    for pair in difference.changed:
        if pair.changes != ("values",):
            sides = {"a": form(pair.dtype, pair.shape), "b": form(pair.other_dtype, pair.other_shape)}
            found.append((pair, {"change": _WORDS[pair.changes[0]], **sides}))
    model = sorted((f for f in found if f[0].role not in OPTIMIZER_ROLES), key=lambda f: natural_key(f[0].label))
    if model:
        screen.say()
        change = columns.text("change", styles=_STYLES)
        screen.table(
            [
                columns.text("label", "variable", folds=True),
                change,
                columns.text("a", "in A"),
                columns.text("b", "in B"),
            ],
            ({"label": row.label, **cells} for row, cells in model),
        )
    leftovers = sorted((f for f in found if f[0].role in OPTIMIZER_ROLES), key=lambda f: f[1]["change"])
    for kind, group in groupby(leftovers, lambda f: f[1]["change"]):
        labels = [row.label for row, _ in group]
        screen.say()
        screen.say(f"Optimizer state, which inference does not need: {len(labels):,} {kind} ({some_of(labels)}).")


def _draw_values(screen: Screen, difference: Difference) -> None:
    def weights(pairs: Sequence[Pair]) -> list[Pair]:
        return [pair for pair in pairs if pair.role not in OPTIMIZER_ROLES and pair.differing is not None]

    moved = [pair for pair in weights(difference.changed) if pair.differing]
    if moved:
        screen.say()
        titles = {"max_abs": "largest", "mean_abs": "mean", "relative_norm": "relative"}
        measures = [columns.number(key, title, "{:.3g}".format, unknown="-") for key, title in titles.items()]
        rows = (pair._asdict() for pair in moved)
        screen.table([columns.text("label", "moved", folds=True), *measures, columns.count("differing")], rows)
    if state := sum(bool(pair.differing) for pair in difference.changed if pair.role in OPTIMIZER_ROLES):
        screen.say(f"{plural(state, 'tensor')} of optimizer state moved{' too' * bool(moved)}.")
    if not difference.equal and (still := weights(difference.unchanged)):
        restless = {pair.scope for pair in moved}
        names = dict.fromkeys(p.label if p.scope in restless or not p.scope else f"{p.scope}/*" for p in still)
        screen.say()
        screen.table([columns.text("label", "did not move")], ({"label": name} for name in names))


def _draw_sizes(screen: Screen, difference: Difference) -> None:
    def row(role: str, before: int, after: int) -> dict[str, Any]:
        return {"role": role, "a": before, "b": after, "change": after - before}

    def signed(size: int) -> str:
        return "+" * (size > 0) + format_bytes(size)

    screen.say()
    screen.table(
        [columns.role(), columns.size("a", "in A"), columns.size("b", "in B"), columns.number("change", None, signed)],
        (row(*sizes) for sizes in difference.sizes),
        row("total", sum(s.bytes for s in difference.sizes), sum(s.other_bytes for s in difference.sizes)),
    )
