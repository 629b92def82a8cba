"""The tiles of the report's treemap: scopes down to weights, each with its slots."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import Any, NamedTuple

from ckptinspect.analysis.groups import OPTIMIZER_SCOPE, is_optimizers_own, total
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.scopes import Scope, scope_tree
from ckptinspect.text import natural_key, remainder_label

# These keep the page quick for a huge checkpoint.
_MOST_TILES = 6000
_MOST_SIBLINGS = 60

Tile = dict[str, Any]


class _Part(NamedTuple):
    """A tile to be. One without a scope has no parts of its own."""

    name: str
    rows: Sequence[int]
    bytes: int
    scope: Scope | None = None


@dataclass(order=True)
class _Unopened:
    """A tile whose children are not made yet. The largest sorts first."""

    negative_bytes: int
    path: str
    tile: Tile = field(compare=False)
    scope: Scope = field(compare=False)


def treemap(checkpoint: Checkpoint, marked: Container[int] = ()) -> Tile:
    """The largest tiles are opened first, until the tiles run out. Each counts its rows that are `marked`."""
    rows = checkpoint.rows_in_set("global")
    root = scope_tree(checkpoint, rows, [_path_of(checkpoint, row) for row in rows]).first_fork()
    repeats = checkpoint.repeats(rows)
    top = _tile(checkpoint, "all", root.rows, repeats, marked)
    unopened = [_Unopened(0, "", top, root)]
    tile_count = 0
    while unopened and tile_count < _MOST_TILES:
        parent = heappop(unopened)
        children = parent.tile["children"] = []
        for part in _parts_of(parent.scope):
            tile = _tile(checkpoint, part.name, part.rows, repeats, marked)
            children.append(tile)
            if part.scope is not None and part.scope.children:
                heappush(unopened, _Unopened(-part.bytes, part.scope.path, tile, part.scope))
        tile_count += len(children)
    return top


def _path_of(checkpoint: Checkpoint, row: int) -> str:
    """Its scope, and then the name of the weight that it is or belongs to."""
    columns = checkpoint.columns
    owner = columns.owners[row]
    weight_row = row if owner is None else checkpoint.source.entries.row_of[owner]
    name = checkpoint.naming.leaf_of(columns.labels[weight_row])
    scope = OPTIMIZER_SCOPE if is_optimizers_own(checkpoint, row) else columns.scopes[row]
    return checkpoint.naming.join([scope, name]) if scope else name


def _parts_of(scope: Scope) -> list[_Part]:
    forks = [child.first_fork() for child in scope.children]
    parts = [_Part(fork.path_below(scope), fork.rows, fork.bytes, fork) for fork in forks]
    if scope.own_rows:
        parts.append(_Part("(own)" if parts else scope.path, scope.own_rows, scope.own_bytes))
    parts.sort(key=lambda part: (-part.bytes, natural_key(part.name)))
    rest = parts[_MOST_SIBLINGS:]
    if rest:
        rows = [row for part in rest for row in part.rows]
        parts[_MOST_SIBLINGS:] = [_Part(remainder_label(len(rest)), rows, sum(part.bytes for part in rest))]
    return parts


def _tile(checkpoint: Checkpoint, name: str, rows: Sequence[int], repeats: set[int], marked: Container[int]) -> Tile:
    sums = total(checkpoint, name, rows, repeats)
    return {
        "name": name,
        "roles": sums.bytes_by_role,
        "bytes": sums.bytes,
        "marked": sum(row in marked for row in rows),
    }
