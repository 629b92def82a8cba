"""The rows of `ls --tree`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ckptinspect.analysis.folding import Fold, Folder
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.scopes import Scope, scope_tree
from ckptinspect.model.variable import Variable
from ckptinspect.render.columns import Row
from ckptinspect.text import natural_key

if TYPE_CHECKING:
    from ckptinspect.render.screen import Screen

# TensorFlow 2 puts this between a weight and its slot. The tree and the role say the same.
_SLOT_MARK = ".OPTIMIZER_SLOT/"


class Tree(NamedTuple):
    """`cells_of` makes the row of one tensor, and `totals_of` that of several."""

    screen: Screen
    checkpoint: Checkpoint
    cells_of: Callable[[Variable], Row]
    totals_of: Callable[[Sequence[Variable]], Row]
    depth: int | None

    def rows(self, variables: Sequence[Variable], repeats: set[str], *, fold: bool) -> list[Row]:
        """`repeats` are the keys that no total counts."""
        checkpoint = self.checkpoint
        row_of = checkpoint.source.entries.row_of
        labels = {row_of[variable.name]: checkpoint.naming.tidy(variable.label) for variable in variables}
        root = scope_tree(checkpoint, labels, labels.values())
        children_of: Callable[[Scope], list[Fold]] = _unfolded_children
        if fold:
            children_of = Folder(
                checkpoint,
                lambda scope: [labels[row][len(scope.path) :] for row in scope.rows],
                {row_of[key] for key in repeats},
            ).children
        unnamed = [self.cells_of(checkpoint.variables[row]) for row in root.own_rows]
        return [*unnamed, *self._branches(root, children_of, "", 1)]

    def _branches(
        self, parent: Scope, children_of: Callable[[Scope], list[Fold]], indent: str, level: int
    ) -> Iterator[Row]:
        """A chain of scopes with one child each is one row. The top level has no guide lines."""
        folds = children_of(parent)
        for fold in folds:
            is_last = fold is folds[-1]
            guide = ""
            child_indent = ""
            if parent.depth:
                guide = self.screen.glyphs(indent + ("└ " if is_last else "├ "))
                child_indent = indent + ("  " if is_last else "│ ")
            scope = fold.first.first_fork()
            name = fold.name + scope.path[len(fold.first.path) :]
            if self.screen.is_terminal:
                name = name.replace(_SLOT_MARK, "")
            is_cut = level == self.depth
            for row in self._own_rows(scope, guide + name, is_cut):
                yield _repeated(row, fold.copies)
            if not is_cut:
                yield from self._branches(scope, children_of, child_indent, level + 1)

    def _own_rows(self, scope: Scope, name: str, is_cut: bool) -> list[Row]:
        checkpoint = self.checkpoint
        if not scope.own_rows or (is_cut and scope.paths_below):
            totals = self.totals_of(checkpoint.variables_at(scope.rows))
            return [{**totals, "label": name + checkpoint.naming.separator}]
        # There are several only where two keys differ in no more than their ending.
        return [{**self.cells_of(variable), "label": name} for variable in checkpoint.variables_at(scope.own_rows)]


def _unfolded_children(parent: Scope) -> list[Fold]:
    return [Fold(child.name, child) for child in sorted(parent.children, key=lambda child: natural_key(child.name))]


def _repeated(row: Row, copies: int) -> Row:
    if copies == 1:
        return row
    totals = {key: row[key] * copies for key in ("elements", "bytes", "parameters") if row[key] is not None}
    return {**row, **totals, "label": f"{row['label']}  x{copies:,}", "each": row["bytes"]}
