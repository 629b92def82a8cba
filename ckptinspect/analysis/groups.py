"""The one grouping routine, behind every breakdown of a size."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ckptinspect.errors import CkptError
from ckptinspect.model import OPTIMIZER_ROLES, Role, Variable, total_bytes
from ckptinspect.text import natural_key, some_of

NO_SCOPE, OPTIMIZER_SCOPE, NO_SHARD = "(no scope)", "(optimizer)", "(one file)"
_MOST_ROWS = 48


class Group(NamedTuple):
    key: str
    variables: int
    elements: int
    bytes: int
    bytes_by_role: dict[str, int]

    def bytes_of(self, roles: Iterable[Role]) -> int:
        return sum(self.bytes_by_role.get(role, 0) for role in roles)


def scope_of(variable: Variable) -> str:
    ownerless = not variable.slot_of and variable.role in OPTIMIZER_ROLES
    return OPTIMIZER_SCOPE if ownerless else variable.scope or NO_SCOPE


KEYS: dict[str, Callable[[Variable], str]] = {
    "scope": scope_of,
    "role": lambda variable: variable.role,
    "dtype": lambda variable: variable.dtype,
    "shard": lambda variable: variable.shard or NO_SHARD,
}


def tally(variables: Iterable[Variable], key_of: Callable[[Variable], str]) -> list[Group]:
    return [total(str(key), rows) for key, rows in _members(variables, key_of).items()]


def _members(variables: Iterable[Variable], key_of: Callable[[Variable], str]) -> dict[str, list[Variable]]:
    members = defaultdict(list)
    for variable in variables:
        members[key_of(variable)].append(variable)
    return members


def total(key: str, variables: Sequence[Variable]) -> Group:
    by_role: dict[str, int] = {}
    elements = 0
    for variable in variables:
        by_role[variable.role] = by_role.get(variable.role, 0) + (variable.bytes or 0)
        elements += variable.elements
    return Group(key, len(variables), elements, sum(by_role.values()), by_role)


def combined(key: str, groups: Sequence[Group]) -> Group:
    by_role: Counter[str] = Counter()
    for member in groups:
        by_role.update(member.bytes_by_role)
    count, elements = sum(g.variables for g in groups), sum(g.elements for g in groups)
    return Group(key, count, elements, sum(by_role.values()), dict(by_role))


def group(variables: Sequence[Variable], by: str, depth: int | None = None, top: int | None = None) -> list[Group]:
    """The largest first. Past `top`, one last row holds the rest, so that the total stands."""
    if by not in KEYS:
        raise CkptError(f"Cannot group by '{by}'. The choices are {some_of(KEYS, 9)}.")
    groups = tally(variables, KEYS[by]) if by != "scope" else _by_scope(variables, depth)
    groups.sort(key=lambda row: (-row.bytes, natural_key(row.key)))
    if top is None or len(groups) <= top:
        return groups
    return [*groups[:top], combined(f"({len(groups) - top:,} more)", groups[top:])]


def _by_scope(variables: Sequence[Variable], depth: int | None) -> list[Group]:
    """With scopes cut to `depth`, or to a depth at which these variables branch."""
    members, merged = _members(variables, scope_of), defaultdict[str, list[Variable]](list)
    depth = depth or _branching_depth({scope: total_bytes(rows) for scope, rows in members.items()})
    for scope, rows in members.items():
        merged[_cut(scope, depth)] += rows
    return [total(scope, rows) for scope, rows in merged.items()]


def _cut(scope: str, depth: int) -> str:
    return "/".join(scope.split("/", depth)[:depth]) or "/"


def _branching_depth(sizes: dict[str, int]) -> int:
    """Deep enough that no scope with parts holds most of the bytes, while the rows still fit a screen."""
    scoped = {scope: size for scope, size in sizes.items() if scope not in (NO_SCOPE, OPTIMIZER_SCOPE)}
    best = best_rows = 1
    for depth in range(1, min(max((scope.count("/") for scope in scoped), default=0), 32) + 2):
        rows: dict[str, int] = {}
        for scope, size in scoped.items():
            key = _cut(scope, depth)
            rows[key] = rows.get(key, 0) + size
        if len(rows) > _MOST_ROWS and best_rows > 1:
            break
        if len(rows) > best_rows or best_rows == 1:
            best, best_rows = depth, len(rows)
        largest = max(rows, key=rows.__getitem__, default="")
        if len(rows) > 1 and (
            rows[largest] * 2 <= sum(rows.values()) or sum(scope.startswith(f"{largest}/") for scope in scoped) < 2
        ):
            break
    return best
