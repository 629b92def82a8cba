"""`ls`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ckptinspect.analysis.folding import shape_constants, shape_constants_label
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.constants import GraphConstant, constants_of
from ckptinspect.model.evidence import GUESSES
from ckptinspect.model.roles import INFERENCE_ROLES, Role
from ckptinspect.model.variable import Variable, total_bytes, total_parameters
from ckptinspect.render import columns
from ckptinspect.render import stats as stats_parts
from ckptinspect.render.columns import Column, Row
from ckptinspect.render.view import View
from ckptinspect.text import plural, remainder_label, some_of

if TYPE_CHECKING:
    from ckptinspect.analysis.stats import Stats
    from ckptinspect.render.screen import Screen

# The middle of a long key of TensorFlow 2, which is left out on a terminal.
_SLOT_PATH = re.compile(r"/\.OPTIMIZER_SLOT/.*/")
_TYPE_AND_SIZE = (columns.shape(), columns.text("dtype"), columns.count("elements"), columns.size("bytes"))
SHAPE_CONSTANTS_NOTE = "Shape constants are the shapes, axes and scalars of the graph. --no-fold lists them."
_LONG = (
    columns.text("sets", show=" ".join),
    columns.text("slot_of", "owner"),
    columns.text("device"),
    columns.text("shard"),
    columns.text("evidence"),
)


def description_of(checkpoint: Checkpoint) -> str:
    source = checkpoint.source
    if not source.loader:
        return source.description
    needs = source.loader_needs()
    condition = f", once the code that defines {some_of(needs)} is imported" if needs else ""
    return f"{source.description}; load it with {source.loader}{condition}"


def draw_title(screen: Screen, checkpoint: Checkpoint) -> None:
    screen.say((checkpoint.path, "bold"))
    screen.say((description_of(checkpoint), "dim"))
    screen.say()


def listing_view(
    checkpoint: Checkpoint,
    shown: Sequence[Variable],
    rest: Sequence[Variable],
    *,
    long: bool,
    tree: bool,
    stats: Stats | None = None,
    depth: int | None = None,
    fold: bool = True,
) -> View:
    """`rest` is what `--top` cut off, which a table sums up in a row of its own."""
    # Keys, shards and values differ between tensors of the same structure.
    folds = fold and not long and stats is None
    constants = constants_of(checkpoint)

    def document() -> dict[str, Any]:
        from ckptinspect.analysis.serving import listing_keys
        from ckptinspect.render.data import variable_lines

        return {
            "checkpoint": checkpoint.path,
            "format": checkpoint.format,
            "warnings": checkpoint.warnings + (stats.warnings if stats else []),
            "optimizers": checkpoint.optimizers,
            "style": checkpoint.style,
            "variables": variable_lines(shown) if stats is None else stats_parts.json_lines(shown, stats),
            "constants": constants,
            "sparsity": None if stats is None else stats.sparsity,
            **listing_keys(checkpoint, len(shown)),
        }

    def draw(screen: Screen) -> None:
        draw_title(screen, checkpoint)
        everything = [*shown, *rest]
        repeats = _repeats(checkpoint, shown, rest)
        cells = _Cells(repeats, stats)
        listed, shapes = _without_shape_constants(checkpoint, shown) if folds and not rest else (shown, [])
        if tree:
            from ckptinspect.render.tree import Tree

            rows = Tree(screen, checkpoint, cells.of, cells.totals, depth).rows(listed, repeats, fold=folds)
        else:
            rows = _flat_rows(screen, checkpoint, listed, cells, long=long)
        if shapes:
            rows.append(cells.totals(shapes, shape_constants_label(len(shapes))))
        if rest:
            rows.append(cells.totals(rest, remainder_label(len(rest))))
        table = _name_columns(checkpoint, shown, long=long, tree=tree)
        if stats is None or long:
            table += _fact_columns(everything, has_folds=any("each" in row for row in rows))
        else:
            table.append(columns.shape()._replace(spare=True))
        if stats is not None:
            table += stats_parts.table_columns(stats)
        if long:
            table += _LONG
        screen.table(table, rows, cells.totals(everything, plural(len(everything), "tensor")))
        if everything:
            screen.say((_role_counts(everything), "dim"))
        if shapes:
            screen.say((SHAPE_CONSTANTS_NOTE, "dim"))
        if stats is not None:
            stats_parts.draw_notes(screen, everything, stats)
        if repeats:
            labels = sorted(variable.label for variable in everything if variable.name in repeats)
            screen.say((f"The totals leave out {some_of(labels)}, whose storage is shared with other tensors.", "dim"))
        if constants:
            screen.say()
            name = columns.text("name", "constants in the graph", folds=True)
            screen.table([name, *_TYPE_AND_SIZE], map(GraphConstant._asdict, constants))

    fields = Variable._fields if stats is None else (*Variable._fields, *stats_parts.fields())
    return View(document, fields, lambda: map(_Cells(set(), stats).of, shown), draw)


class _Cells(NamedTuple):
    """Makes the rows. `repeats` are the keys that no total counts."""

    repeats: set[str]
    stats: Stats | None

    def of(self, variable: Variable) -> dict[str, Any]:
        row = variable._asdict()
        return row if self.stats is None else row | self.stats.tensors[variable.name]._asdict()

    def totals(self, variables: Sequence[Variable], label: str = "") -> Row:
        variables = [variable for variable in variables if variable.name not in self.repeats]
        row = {
            "label": label,
            "elements": sum([variable.elements for variable in variables]),
            "bytes": total_bytes(variables),
            "parameters": total_parameters(variables),
        }
        return row if self.stats is None else {**row, **stats_parts.totals(variables, self.stats)}


def _name_columns(checkpoint: Checkpoint, variables: Sequence[Variable], *, long: bool, tree: bool) -> list[Column]:
    labels = columns.text("label", "name", folds=True, separator=checkpoint.naming.separator, is_tree=tree, whole=long)
    if long and any(checkpoint.naming.tidy(variable.label) != variable.name for variable in variables):
        return [labels, columns.text("name", "key")]
    return [labels]


def _fact_columns(variables: Sequence[Variable], *, has_folds: bool) -> list[Column]:
    # In a narrow terminal, a dtype that every weight shares is the first thing to go after the element counts.
    has_one_dtype = len({variable.dtype for variable in variables if variable.role in INFERENCE_ROLES}) == 1
    found = [
        columns.shape(),
        columns.text("dtype", minor=2 if has_one_dtype else 0),
        columns.count("elements", minor=3),
    ]
    if has_folds:
        found.append(columns.size("each"))
    found.append(columns.size("bytes"))
    if any(variable.parameters != variable.elements for variable in variables):
        found.append(columns.count("parameters", minor=1))
    # The line below the table also gives a role that all of them share.
    has_one_role = len({variable.role for variable in variables}) == 1
    return [*found, columns.role()._replace(spare=has_one_role)]


def _without_shape_constants(
    checkpoint: Checkpoint, variables: Sequence[Variable]
) -> tuple[Sequence[Variable], list[Variable]]:
    """The other variables, and the shape constants."""
    row_of = checkpoint.source.entries.row_of
    rows = shape_constants(checkpoint, (row_of[variable.name] for variable in variables))
    if not rows:
        return variables, []
    return [variable for variable in variables if row_of[variable.name] not in rows], checkpoint.variables_at(
        list(rows)
    )


def _flat_rows(
    screen: Screen, checkpoint: Checkpoint, variables: Sequence[Variable], cells: _Cells, *, long: bool
) -> list[Row]:
    shortens_slots = screen.is_terminal and not long
    rows: list[Row] = []
    for variable in variables:
        row = cells.of(variable)
        row["label"] = checkpoint.naming.tidy(variable.label)
        if shortens_slots:
            row["label"] = _SLOT_PATH.sub(screen.glyphs("/…/"), row["label"])
        rows.append(row)
    return rows


def _repeats(checkpoint: Checkpoint, shown: Sequence[Variable], rest: Sequence[Variable]) -> set[str]:
    """The keys that no total counts. Of the names of one tensor, one that is shown counts."""
    table = checkpoint.source.entries
    rows = (table.row_of[variable.name] for variable in (*shown, *rest))
    if not rest:
        return {table.names[row] for row in checkpoint.repeats(rows)}
    hidden = {variable.name for variable in rest}
    return {table.names[row] for row in table.repeats(rows, lambda row: table.names[row] in hidden)}


def _role_counts(variables: Sequence[Variable]) -> str:
    counts = Counter([variable.role for variable in variables])
    text = ", ".join(f"{counts[role]:,} {role}" for role in Role if counts[role])
    guessed = sum(1 for variable in variables if variable.evidence in GUESSES)
    return f"{text}; {guessed:,} by name or assumed" if guessed else text
