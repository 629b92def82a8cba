"""The breakdown by scope as a table shows it, with one row for scopes that repeat."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from ckptinspect.analysis.folding import Folder, shape_constants, shape_constants_label
from ckptinspect.analysis.groups import NO_SCOPE, OPTIMIZER_SCOPE, Group, combined, rows_by_scope, total
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.scopes import Scope, tree_of_groups
from ckptinspect.text import natural_key, remainder_label


class FoldedGroup(NamedTuple):
    """`group` has the totals of all the copies."""

    group: Group
    copies: int = 1


def folded_groups(
    checkpoint: Checkpoint, rows: Sequence[int], depth: int | None = None, top: int | None = None
) -> list[FoldedGroup]:
    """The largest first. Past `top`, one last row holds the rest."""
    repeats = checkpoint.repeats(rows)
    constants = shape_constants(checkpoint, rows)
    members = rows_by_scope(checkpoint, [row for row in rows if row not in constants] if constants else rows, depth)
    not_scopes = {key: members.pop(key, []) for key in (NO_SCOPE, OPTIMIZER_SCOPE, checkpoint.naming.separator)}
    not_scopes[shape_constants_label(len(constants))] = sorted(constants)
    found = [FoldedGroup(total(checkpoint, key, inside, repeats)) for key, inside in not_scopes.items() if inside]

    folder = Folder(checkpoint, partial(_names_below, checkpoint, _leaves(checkpoint)), repeats)
    root = tree_of_groups(checkpoint, members)
    for key, scope, copies in _walk(folder, root, "", 1, checkpoint.naming.separator):
        one = total(checkpoint, key, scope.own_rows, repeats)
        found.append(FoldedGroup(_times(one, copies), copies))

    found.sort(key=lambda folded: (-folded.group.bytes, natural_key(folded.group.key)))
    if top is None or len(found) <= top:
        return found
    label = remainder_label(sum(folded.copies for folded in found[top:]))
    return [*found[:top], FoldedGroup(combined(label, [folded.group for folded in found[top:]]))]


def _leaves(checkpoint: Checkpoint) -> list[str]:
    """The last part of each row's name. A slot goes by its weight's, because its own may be no more than a number."""
    columns = checkpoint.columns
    labels = columns.labels
    row_of = checkpoint.source.entries.row_of
    if any(columns.owners):
        labels = [labels[row_of.get(owner or "", row)] for row, owner in enumerate(columns.owners)]
    suffix, separator = checkpoint.naming.key_suffix, checkpoint.naming.separator
    return [label.removesuffix(suffix).rpartition(separator)[2] for label in labels]


def _names_below(checkpoint: Checkpoint, leaves: list[str], scope: Scope) -> list[str]:
    scopes = checkpoint.columns.scopes
    separator = checkpoint.naming.separator
    start = len(scope.path)
    return [f"{scopes[row][start:]}{separator}{leaves[row]}" for row in scope.rows]


def _walk(folder: Folder, parent: Scope, prefix: str, copies: int, separator: str) -> Iterator[tuple[str, Scope, int]]:
    """Each folded path that has tensors, its first scope, and how many scopes it stands for."""
    for fold in folder.children(parent):
        path = prefix + fold.name
        if fold.first.own_rows:
            yield path, fold.first, copies * fold.copies
        yield from _walk(folder, fold.first, path + separator, copies * fold.copies, separator)


def _times(one: Group, copies: int) -> Group:
    by_role = {role: size * copies for role, size in one.bytes_by_role.items()}
    return Group(one.key, one.variables * copies, one.elements * copies, one.bytes * copies, by_role)
