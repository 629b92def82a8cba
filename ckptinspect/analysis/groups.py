"""The one grouping routine, behind every breakdown of a size."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ckptinspect.choices import Grouping
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.roles import OPTIMIZER_ROLES, SET_ROLES, Role
from ckptinspect.model.scopes import Scope, scope_tree
from ckptinspect.text import natural_key, remainder_label

NO_SCOPE = "(no scope)"
OPTIMIZER_SCOPE = "(optimizer)"
NO_SHARD = "(one file)"
# What fits a screen.
_MOST_ROWS = 48
# A list of layers is what people want to see, so it may be longer.
_MOST_NUMBERED_ROWS = 256
_LARGE_SHARE = 0.1


class Group(NamedTuple):
    """The totals of some variables."""

    key: str
    variables: int
    elements: int
    bytes: int
    bytes_by_role: dict[str, int]

    def bytes_of(self, roles: Iterable[Role]) -> int:
        return sum(self.bytes_by_role.get(role, 0) for role in roles)


class _Cut(NamedTuple):
    """A row of a breakdown by scope: all of a scope, or only the tensors that lie directly in it."""

    scope: Scope
    is_whole: bool

    @property
    def rows(self) -> list[int]:
        return self.scope.rows if self.is_whole else self.scope.own_rows

    @property
    def bytes(self) -> int:
        return self.scope.bytes if self.is_whole else self.scope.own_bytes


def total(checkpoint: Checkpoint, key: str, rows: Sequence[int], repeats: set[int] | None = None) -> Group:
    """Shared bytes count once. For a part of a larger whole, give the whole's `repeats`, so that the parts add up."""
    if repeats is None:
        repeats = checkpoint.repeats(rows)
    counted = [row for row in rows if row not in repeats] if repeats else rows
    roles = checkpoint.columns.roles
    sizes = checkpoint.source.entries.sizes
    types = checkpoint.source.entries.types
    by_role: dict[str, int] = {}
    for row in counted:
        by_role[roles[row]] = by_role.get(roles[row], 0) + (sizes[row] or 0)
    return Group(key, len(rows), sum([types[row].elements for row in counted]), sum(by_role.values()), by_role)


def set_total(checkpoint: Checkpoint, name: str) -> Group:
    """The `total` of a whole set. The sets overlap, so where it can, it adds up the totals of the roles."""
    table = checkpoint.source.entries
    if name in checkpoint.columns.recorded_sets or table.same_as or table.within:
        return total(checkpoint, name, checkpoint.rows_in_set(name))
    parts = [
        Group(role, totals.variables, totals.elements, totals.bytes, {role: totals.bytes})
        for role, totals in checkpoint.totals_by_role.items()
        if role in SET_ROLES[name]
    ]
    return combined(name, parts)


def combined(key: str, groups: Sequence[Group]) -> Group:
    by_role: Counter[str] = Counter()
    for member in groups:
        by_role.update(member.bytes_by_role)
    variables = sum(member.variables for member in groups)
    elements = sum(member.elements for member in groups)
    return Group(key, variables, elements, sum(by_role.values()), dict(by_role))


def group(
    checkpoint: Checkpoint, rows: Sequence[int], by: Grouping, depth: int | None = None, top: int | None = None
) -> list[Group]:
    """The largest first. Past `top`, one last row holds the rest, so that the total stands."""
    members = rows_by_scope(checkpoint, rows, depth) if by == "scope" else _by_column(checkpoint, rows, by)
    repeats = checkpoint.repeats(rows)
    groups = [total(checkpoint, key, inside, repeats) for key, inside in members.items() if inside]
    groups.sort(key=lambda found: (-found.bytes, natural_key(found.key)))
    if top is None or len(groups) <= top:
        return groups
    return [*groups[:top], combined(remainder_label(len(groups) - top), groups[top:])]


def is_optimizers_own(checkpoint: Checkpoint, row: int) -> bool:
    """Whether it is optimizer state that belongs to no weight, and so to no scope."""
    return checkpoint.columns.owners[row] is None and checkpoint.columns.roles[row] in OPTIMIZER_ROLES


def _by_column(checkpoint: Checkpoint, rows: Sequence[int], by: Grouping) -> dict[str, list[int]]:
    table = checkpoint.source.entries
    if by == "role":
        keys = [str(checkpoint.columns.roles[row]) for row in rows]
    elif by == "dtype":
        keys = [table.types[row].dtype.name for row in rows]
    else:
        keys = [table.shards[row] or NO_SHARD for row in rows]
    members = defaultdict(list)
    for key, row in zip(keys, rows, strict=True):
        members[key].append(row)
    return members


def rows_by_scope(checkpoint: Checkpoint, rows: Sequence[int], depth: int | None) -> dict[str, list[int]]:
    """With scopes cut to `depth`, or to where the model branches."""
    unowned = {row for row in checkpoint.rows_with_role(*OPTIMIZER_ROLES) if checkpoint.columns.owners[row] is None}
    optimizers_own = [row for row in rows if row in unowned] if unowned else []
    in_model = [row for row in rows if row not in unowned] if unowned else rows
    root = scope_tree(checkpoint, in_model, map(checkpoint.columns.scopes.__getitem__, in_model))
    cuts = _open_numbered_lists(_cut_where_it_branches(root)) if depth is None else list(_cut_at(root, depth))
    members: dict[str, list[int]] = defaultdict(list)
    members[NO_SCOPE] += root.own_rows
    members[OPTIMIZER_SCOPE] += optimizers_own
    for cut in cuts:
        # A name can start with its separator.
        members[cut.scope.path or checkpoint.naming.separator] += cut.rows
    return members


def _cut_at(parent: Scope, depth: int) -> Iterator[_Cut]:
    for scope in parent.children:
        if scope.depth == depth or not scope.paths_below:
            yield _Cut(scope, is_whole=True)
            continue
        if scope.own_rows:
            yield _Cut(scope, is_whole=False)
        yield from _cut_at(scope, depth)


def _cut_where_it_branches(root: Scope) -> list[_Cut]:
    """Deep enough that no scope with parts holds most of the bytes, while the rows still fit a screen."""
    depth = 1
    best = cuts = list(_cut_at(root, depth))
    while _needs_more_depth(cuts):
        depth += 1
        cuts = list(_cut_at(root, depth))
        if len(cuts) > _MOST_ROWS and len(best) > 1:
            break
        if len(cuts) > len(best) or len(best) == 1:
            best = cuts
    return best


def _needs_more_depth(cuts: list[_Cut]) -> bool:
    whole = [cut.scope for cut in cuts if cut.is_whole]
    if not whole:
        return False
    largest = max(whole, key=lambda scope: scope.bytes)
    if len(cuts) == 1:
        return largest.paths_below > 0
    return largest.bytes * 2 > sum(cut.bytes for cut in cuts) and largest.paths_below > 1


def _open_numbered_lists(cuts: list[_Cut]) -> list[_Cut]:
    """A large row such as `encoder.layer` says little, so it gives way to its items `0`, `1` and so on."""
    large_bytes = _LARGE_SHARE * sum(cut.bytes for cut in cuts)
    opened = []
    for cut in cuts:
        if cut.is_whole and cut.bytes >= large_bytes and _is_numbered_list(cut.scope):
            opened += [_Cut(item, is_whole=True) for item in cut.scope.first_fork().children]
        else:
            opened.append(cut)
    return opened if len(opened) <= _MOST_NUMBERED_ROWS else cuts


def _is_numbered_list(scope: Scope) -> bool:
    """One that is itself an item of a list is a layer, and stays whole."""
    fork = scope.first_fork()
    return not scope.name.isdecimal() and not fork.own_rows and all(item.name.isdecimal() for item in fork.children)
