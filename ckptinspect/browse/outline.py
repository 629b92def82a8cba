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
        rows: Every tensor in it. A tensor's own row comes first.
        row: The tensor's row in the checkpoint, or None for a scope.
    """

    def __init__(self, outline: Outline, parent: Node | None, name: str, content: Scope | list[int]) -> None:
        self.outline = outline
        self.parent = parent
        self.name = name
        self.depth: int = parent.depth + 1 if parent else 0
        self.is_open = False
        self._scope = None if isinstance(content, list) else content
        self.rows = content if isinstance(content, list) else content.rows
        self.row = content[0] if isinstance(content, list) else None

    @property
    def path(self) -> str:
        return self.outline.checkpoint.columns.labels[self.rows[0]] if self._scope is None else self._scope.path

    @property
    def has_children(self) -> bool:
        return self.row is None or len(self.rows) > 1

    @cached_property
    def totals(self) -> Group:
        return total(self.outline.checkpoint, self.name, self.rows, self.outline.repeats)

    @cached_property
    def largest_child_bytes(self) -> int:
        return max(child.totals.bytes for child in self.children)

    @property
    def parts(self) -> tuple[int, int, int]:
        """The bytes of weights, of optimizer state, and of everything else."""
        weights = self.totals.bytes_of(INFERENCE_ROLES)
        optimizer = self.totals.bytes_of(OPTIMIZER_ROLES)
        return weights, optimizer, self.totals.bytes - weights - optimizer

    @cached_property
    def children(self) -> list[Node]:
        """Made when the node is first opened. A chain of scopes with one child each is a single node."""
        scope = self._scope
        if scope is None:
            return [self._tensor_node([row]) for row in self.rows[1:]]
        checkpoint = self.outline.checkpoint
        nodes = [self._tensor_node(rows) for rows in _weights_with_slots(checkpoint, scope.own_rows)]
        for child in scope.children:
            fork = child.first_fork()
            weights = [] if fork.paths_below else _weights_with_slots(checkpoint, fork.own_rows)
            if len(weights) == 1:
                nodes.append(self._tensor_node(weights[0]))
            else:
                nodes.append(Node(self.outline, self, fork.path_below(scope), fork))
        return nodes

    def _tensor_node(self, rows: list[int]) -> Node:
        checkpoint = self.outline.checkpoint
        name = checkpoint.columns.labels[rows[0]]
        if self.path:
            name = name.removeprefix(self.path + checkpoint.naming.separator)
        return Node(self.outline, self, name, rows)


class Outline:
    """The tree of the tensors that pass a filter."""

    def __init__(self, checkpoint: Checkpoint, pattern: str = "") -> None:
        self.checkpoint = checkpoint
        self.pattern = pattern
        rows = _matching_rows(checkpoint, pattern)
        self.repeats = checkpoint.repeats(rows)
        scope = scope_tree(checkpoint, rows, [_scope_of(checkpoint, row) for row in rows])
        self.root = Node(self, None, "", scope)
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


def _weights_with_slots(checkpoint: Checkpoint, rows: list[int]) -> list[list[int]]:
    """Each tensor, followed by those that belong to it. One whose owner is not among the rows stands alone."""
    names = checkpoint.source.entries.names
    owners = checkpoint.columns.owners
    groups = {names[row]: [row] for row in rows if owners[row] is None}
    alone = []
    for row in rows:
        owner = owners[row]
        if owner in groups:
            groups[owner].append(row)
        elif owner is not None:
            alone.append([row])
    return [*groups.values(), *alone]


def _scope_of(checkpoint: Checkpoint, row: int) -> str:
    return OPTIMIZER_SCOPE if is_optimizers_own(checkpoint, row) else checkpoint.columns.scopes[row]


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
