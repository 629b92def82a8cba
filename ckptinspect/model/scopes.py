"""The tree of scopes that `size`, `ls --tree` and the report share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import chain

from ckptinspect.model.checkpoint import Checkpoint

# Below this depth the rest of a path is one name, so that no walk of the tree runs out of stack.
_DEEPEST = 64

# The rows of each path, by the part of the path that is below a scope. None stands for the path that ends there.
_Members = dict[str | None, list[int]]


class Scope:
    """A node of the tree. Its children are worked out when they are first asked for, so a large tree is cheap.

    Attributes:
        name: The last part of its path.
        path: Its whole path, with the checkpoint's own separator. Empty for the root.
        depth: 0 for the root.
    """

    def __init__(self, checkpoint: Checkpoint, name: str, path: str, depth: int, members: _Members) -> None:
        self.name = name
        self.path = path
        self.depth = depth
        self._checkpoint = checkpoint
        self._members = members

    @cached_property
    def rows(self) -> list[int]:
        """The tensors in it and below it."""
        return list(chain.from_iterable(self._members.values()))

    @cached_property
    def own_rows(self) -> list[int]:
        """The tensors whose path ends here."""
        return self._members.get(None, [])

    @cached_property
    def bytes(self) -> int:
        return self._checkpoint.bytes_of(self.rows)

    @cached_property
    def own_bytes(self) -> int:
        return self._checkpoint.bytes_of(self.own_rows)

    @cached_property
    def paths_below(self) -> int:
        """How many different paths go on past it."""
        return len(self._members) - (1 if None in self._members else 0)

    @cached_property
    def children(self) -> list[Scope]:
        """In the order in which the paths first name them."""
        separator = self._checkpoint.naming.separator
        may_go_deeper = self.depth < _DEEPEST
        members_by_name: dict[str, _Members] = defaultdict(dict)
        for rest, rows in self._members.items():
            if rest is None:
                continue
            name, has_more, deeper = rest.partition(separator)
            if has_more and may_go_deeper:
                members_by_name[name][deeper] = rows
            else:
                members_by_name[rest][None] = rows
        prefix = self.path + separator if self.depth else ""
        return [
            Scope(self._checkpoint, name, prefix + name, self.depth + 1, members)
            for name, members in members_by_name.items()
        ]

    def first_fork(self) -> Scope:
        """Itself, or the first scope below it that has tensors of its own or several children."""
        scope = self
        while not scope.own_rows and len(scope.children) == 1:
            scope = scope.children[0]
        return scope

    def path_below(self, ancestor: Scope) -> str:
        """Its path, as seen from a scope above it."""
        if not ancestor.depth:
            return self.path
        return self.path[len(ancestor.path) + len(self._checkpoint.naming.separator) :]


def scope_tree(checkpoint: Checkpoint, rows: Iterable[int], paths: Iterable[str]) -> Scope:
    """The root of the tree in which each row lies at its path: its scope, say, or its label."""
    members: _Members = defaultdict(list)
    for row, path in zip(rows, paths, strict=True):
        members[path or None].append(row)
    return Scope(checkpoint, "", "", 0, members)


def tree_of_groups(checkpoint: Checkpoint, rows_by_path: Mapping[str, list[int]]) -> Scope:
    """As `scope_tree`, for rows that are grouped by path already."""
    return Scope(checkpoint, "", "", 0, {path or None: rows for path, rows in rows_by_path.items() if rows})
