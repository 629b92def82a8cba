"""`ls`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.constants import GraphConstant, constants_of
from ckptinspect.model.evidence import GUESSES
from ckptinspect.model.roles import Role
from ckptinspect.model.scopes import Scope, scope_tree
from ckptinspect.model.variable import Variable, total_bytes, total_parameters
from ckptinspect.render import columns
from ckptinspect.render import stats as stats_parts
from ckptinspect.render.columns import Column, Row
from ckptinspect.render.view import View
from ckptinspect.text import natural_key, plural, remainder_label, some_of

if TYPE_CHECKING:
    from ckptinspect.analysis.stats import Stats
    from ckptinspect.render.screen import Screen

# The middle of a long key of TensorFlow 2, which a terminal is spared.
_SLOT_PATH = re.compile(r"/\.OPTIMIZER_SLOT/.*/")
_TYPE_AND_SIZE = (columns.shape(), columns.text("dtype"), columns.count("elements"), columns.size("bytes"))
_FACTS = (*_TYPE_AND_SIZE, columns.role())
_PACKED_FACTS = (*_TYPE_AND_SIZE, columns.count("parameters"), columns.role())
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
) -> View:
    """`rest` is what `--top` cut off, which a table sums up in a row of its own."""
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
        name_columns = [columns.text("name")] if tree else _name_columns(checkpoint, shown, long=long)
        key = name_columns[0].key
        everything = [*shown, *rest]
        repeats = _repeats(checkpoint, shown, rest)
        cells = _Cells(repeats, stats)
        if tree:
            rows = _tree_rows(screen, checkpoint, shown, cells)
        else:
            rows = _flat_rows(screen, checkpoint, shown, cells, long=long)
        if rest:
            rows.append(cells.totals(key, remainder_label(len(rest)), rest))
        footer = cells.totals(key, plural(len(everything), "tensor"), everything)
        is_packed = any(variable.parameters != variable.elements for variable in everything)
        facts = _PACKED_FACTS if is_packed else _FACTS
        measures = [] if stats is None else stats_parts.table_columns(stats)
        if long:
            table = [*name_columns, *facts, *measures, *_LONG]
        elif measures:
            table = [name_columns[0], columns.shape()._replace(spare=True), *measures]
        else:
            table = [*name_columns, *facts]
        screen.table(table, rows, footer)
        if everything:
            screen.say((_role_counts(everything), "dim"))
        if stats is not None:
            stats_parts.draw_notes(screen, everything, stats)
        if repeats:
            screen.say((f"The totals leave out {some_of(sorted(repeats))}, whose bytes other tensors hold.", "dim"))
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

    def totals(self, column: str, name: str, variables: Sequence[Variable]) -> Row:
        variables = [variable for variable in variables if variable.name not in self.repeats]
        row = {
            column: name,
            "elements": sum([variable.elements for variable in variables]),
            "bytes": total_bytes(variables),
            "parameters": total_parameters(variables),
        }
        return row if self.stats is None else {**row, **stats_parts.totals(variables, self.stats)}


def _name_columns(checkpoint: Checkpoint, variables: Sequence[Variable], *, long: bool) -> list[Column]:
    separator = checkpoint.naming.separator
    tidy = checkpoint.naming.tidy
    if all(variable.label in (variable.name, tidy(variable.name)) for variable in variables):
        return [columns.text("name", folds=True, separator=separator)]
    return [columns.text("label", folds=True, separator=separator), columns.text("name", spare=not long)]


def _flat_rows(
    screen: Screen, checkpoint: Checkpoint, variables: Sequence[Variable], cells: _Cells, *, long: bool
) -> list[Row]:
    tidy = checkpoint.naming.tidy
    shortens_keys = screen.is_terminal and not long
    rows: list[Row] = []
    for variable in variables:
        row = cells.of(variable)
        row["label"] = tidy(variable.label)
        if shortens_keys:
            row["name"] = _SLOT_PATH.sub(screen.glyphs("/…/"), tidy(variable.name))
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


def _tree_rows(screen: Screen, checkpoint: Checkpoint, variables: Sequence[Variable], cells: _Cells) -> list[Row]:
    rows = [checkpoint.source.entries.row_of[variable.name] for variable in variables]
    root = scope_tree(checkpoint, rows, [checkpoint.naming.tidy(variable.label) for variable in variables])
    unnamed = [cells.of(checkpoint.variables[row]) for row in root.own_rows]
    return [*unnamed, *_branches(screen, checkpoint, root, "", cells)]


def _branches(screen: Screen, checkpoint: Checkpoint, parent: Scope, indent: str, cells: _Cells) -> Iterator[Row]:
    """A chain of scopes with one child each is one row. The top level has no guide lines."""
    children = sorted(parent.children, key=lambda child: natural_key(child.name))
    for child in children:
        is_last = child is children[-1]
        guide = ""
        child_indent = ""
        if parent.depth:
            guide = screen.glyphs(indent + ("└ " if is_last else "├ "))
            child_indent = indent + ("  " if is_last else "│ ")
        scope = child.first_fork()
        name = guide + scope.path_below(parent)
        # There are several only where two keys differ in no more than their ending.
        for row in scope.own_rows:
            yield cells.of(checkpoint.variables[row]) | {"name": name}
        if not scope.own_rows:
            yield cells.totals("name", name + checkpoint.naming.separator, checkpoint.variables_at(scope.rows))
        yield from _branches(screen, checkpoint, scope, child_indent, cells)
