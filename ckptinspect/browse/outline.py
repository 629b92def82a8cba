"""The scope tree as lines that open and close. Nothing here draws, or reads values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import StrEnum
from functools import cached_property

from ckptinspect.analysis.groups import OPTIMIZER_SCOPE, Group, is_optimizers_own, total
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.roles import INFERENCE_ROLES, OPTIMIZER_ROLES
from ckptinspect.model.scopes import Scope, scope_tree
from ckptinspect.text import natural_key

# A filter that leaves no more tensors than this opens every scope above them.
_MOST_REVEALED = 300


class Order(StrEnum):
    """What siblings are sorted by."""

    SIZE = "size"
    NAME = "name"
    COUNT = "tensor count"


class Node:
    """A scope, or a tensor. A weight's slots and averages are its children, and count in its totals.

    Attributes:
        row: The tensor's row in the checkpoint, or None for a scope.
    """

    def __init__(self, outline: Outline, parent: Node | None, name: str, content: Scope | int) -> None:
        self.parent = parent
        self.name = name
        self.depth: int = parent.depth + 1 if parent else 0
        self.is_open = False
        self._outline = outline
        self._content = content
        self.row = content if isinstance(content, int) else _tensor_of(outline.checkpoint, content)

    @property
    def rows(self) -> list[int]:
        return [self._content] if isinstance(self._content, int) else self._content.rows

    @property
    def path(self) -> str:
        return self.name if isinstance(self._content, int) else self._content.path

    @property
    def has_children(self) -> bool:
        return self.row is None or len(self.rows) > 1

    @cached_property
    def totals(self) -> Group:
        return total(self._outline.checkpoint, self.name, self.rows, self._outline.repeats)

    @property
    def parts(self) -> tuple[int, int, int]:
        """The bytes of weights, of optimizer state, and of everything else."""
        weights = self.totals.bytes_of(INFERENCE_ROLES)
        optimizer = self.totals.bytes_of(OPTIMIZER_ROLES)
        return weights, optimizer, self.totals.bytes - weights - optimizer

    @cached_property
    def children(self) -> list[Node]:
        """Made when the node is first opened. A chain of scopes with one child each is a single node."""
        scope = self._content
        if isinstance(scope, int):
            return []
        outline = self._outline
        forks = [child.first_fork() for child in scope.children]
        nodes = [Node(outline, self, fork.path_below(scope), fork) for fork in forks]
        labels = outline.checkpoint.columns.labels
        prefix = scope.path + outline.checkpoint.naming.separator
        for row in scope.own_rows:
            if row != self.row:
                nodes.append(Node(outline, self, labels[row].removeprefix(prefix), row))
        return nodes


class Outline:
    """The tree of the tensors that pass a filter."""

    def __init__(self, checkpoint: Checkpoint, pattern: str = "") -> None:
        self.checkpoint = checkpoint
        self.pattern = pattern
        rows = _matching_rows(checkpoint, pattern)
        self.repeats = checkpoint.repeats(rows)
        scope = scope_tree(checkpoint, rows, [_path_of(checkpoint, row) for row in rows])
        self.root = Node(self, None, "", scope)
        self.root.row = None
        self.root.is_open = True
        if pattern and len(rows) <= _MOST_REVEALED:
            _open_scopes(self.root)
        else:
            _open_larger_than(self.root, self.root.totals.bytes // 2)

    def lines(self, order: Order, reverse: bool = False) -> list[Node]:
        """The nodes whose parents are all open, from top to bottom."""
        return list(_below(self.root, order, reverse))

    def slots_of(self, row: int) -> list[int]:
        """A weight's slots and averages, whether or not they pass the filter."""
        name = self.checkpoint.source.entries.names[row]
        return [slot for slot, owner in enumerate(self.checkpoint.columns.owners) if owner == name]


def _below(parent: Node, order: Order, reverse: bool) -> Iterator[Node]:
    nodes = sorted(parent.children, key=lambda node: natural_key(node.name))
    if order is Order.SIZE:
        nodes.sort(key=lambda node: -node.totals.bytes)
    elif order is Order.COUNT:
        nodes.sort(key=lambda node: -len(node.rows))
    if reverse:
        nodes.reverse()
    for node in nodes:
        yield node
        if node.is_open:
            yield from _below(node, order, reverse)


def _open_scopes(parent: Node) -> None:
    for node in parent.children:
        if node.row is None:
            node.is_open = True
            _open_scopes(node)


def _open_larger_than(parent: Node, size: int) -> None:
    """A scope that holds most of the checkpoint says little as one line."""
    for node in parent.children:
        if node.row is None and node.totals.bytes > size:
            node.is_open = True
            _open_larger_than(node, size)


def _tensor_of(checkpoint: Checkpoint, scope: Scope) -> int | None:
    """The tensor that a leaf of the tree stands for: its only one, or the weight that the others belong to."""
    if scope.paths_below:
        return None
    rows = scope.own_rows
    if len(rows) > 1:
        rows = [row for row in rows if checkpoint.columns.owners[row] is None]
    return rows[0] if len(rows) == 1 else None


def _path_of(checkpoint: Checkpoint, row: int) -> str:
    """Its scope, and then the name of the weight that it is or belongs to."""
    columns = checkpoint.columns
    naming = checkpoint.naming
    if is_optimizers_own(checkpoint, row):
        return naming.join([OPTIMIZER_SCOPE, columns.labels[row]])
    owner = columns.owners[row]
    if owner is not None:
        row = checkpoint.source.entries.row_of[owner]
    name = naming.leaf_of(columns.labels[row])
    return naming.join([columns.scopes[row], name]) if columns.scopes[row] else name


def _matching_rows(checkpoint: Checkpoint, pattern: str) -> Sequence[int]:
    """The tensors whose label or key contains the text or fits it as a glob, and their slots."""
    names = checkpoint.source.entries.names
    if not pattern:
        return range(len(names))
    text = pattern.lower()
    found = {names[row] for row in checkpoint.rows_matching([pattern])}
    for name, label in zip(names, checkpoint.columns.labels, strict=True):
        if text in label.lower() or text in checkpoint.naming.tidy(name).lower():
            found.add(name)
    owners = checkpoint.columns.owners
    return [row for row, name in enumerate(names) if name in found or owners[row] in found]
