"""What differs between two checkpoints, or between a checkpoint and what a graph will restore."""

import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ckptinspect.analysis.groups import total
from ckptinspect.analysis.pairing import Pairs, pair, pair_by_a_rule, relabelled, with_renames
from ckptinspect.analysis.plan import Item, plan, word_for
from ckptinspect.classify.inventory import classify
from ckptinspect.errors import CkptError
from ckptinspect.formats import dtypes
from ckptinspect.formats.bundle import OBJECT_GRAPH_KEY
from ckptinspect.model import INFERENCE_ROLES, Checkpoint, Role, matching
from ckptinspect.progress import Meter, Progress
from ckptinspect.readers.expectation import open_side
from ckptinspect.readers.partitions import JoinedSource
from ckptinspect.storage.location import PathLike
from ckptinspect.text import natural_key, plural, some_of


class Lone(NamedTuple):
    name: str
    label: str
    dtype: str
    shape: tuple[int, ...]
    bytes: int | None
    role: Role
    scope: str


class Pair(NamedTuple):
    """`changes` holds `shape`, `dtype` and `values`, where they differ."""

    name: str
    other_name: str
    label: str
    role: Role
    scope: str
    changes: tuple[str, ...]
    dtype: str
    other_dtype: str
    shape: tuple[int, ...]
    other_shape: tuple[int, ...]
    differing: int | None = None
    max_abs: float | None = None
    mean_abs: float | None = None
    relative_norm: float | None = None


class Renamed(NamedTuple):
    name: str
    to: str


class RoleChange(NamedTuple):
    role: Role
    bytes: int
    other_bytes: int


class Difference(NamedTuple):
    a: str
    b: str
    equal: bool
    values_compared: bool
    warnings: list[str]
    added: list[Lone]
    removed: list[Lone]
    changed: list[Pair]
    renamed: list[Renamed]
    unchanged: list[Pair]
    rename: str | None
    fix: str | None
    sizes: list[RoleChange]


def diff(
    a: Checkpoint | PathLike,
    b: Checkpoint | PathLike,
    *,
    values: bool = False,
    atol: float = 0.0,
    rtol: float = 0.0,
    ema: str | None = None,
    rename: Sequence[str] = (),
    sets: Sequence[str] = (),
    roles: Sequence[str] = (),
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    progress: Progress | None = None,
) -> Difference:
    """From `a` to `b`. `rename` applies to `a`, and `ema` to each side that has averages."""
    if not (atol >= 0 and rtol >= 0):
        raise CkptError("atol and rtol must be 0 or more.")
    sides = [side if isinstance(side, Checkpoint) else classify(open_side(side)) for side in (a, b)]
    for place, side in enumerate(sides):
        if side.format == "frozen-graph" != sides[1 - place].format:
            sides[place] = classify(JoinedSource(side.source, sides[1 - place].source.entries))
    values = values or bool(atol or rtol)
    warnings = [warning for side in sides for warning in side.warnings]
    for side in sides:
        if values and not side.source.has_values:
            raise CkptError(f"{side.path}: holds no values to compare. Drop --values.")
    averaged = [bool(side.with_role(Role.AVERAGE)) for side in sides]
    ours, theirs = (
        plan(side, side.select(["global"]), ema=ema if has_averages or not any(averaged) else None)
        for side, has_averages in zip(sides, averaged, strict=True)
    )
    pairs, removed, added = pair(with_renames(sides[0], ours, rename), theirs)
    rule, moved = None, list[tuple[Item, Item]]()
    if removed and added and not rename:
        rule, moved = pair_by_a_rule(pairs, removed, added)
        olds, news = ({both[side].name for both in moved} for side in (0, 1))
        removed, added = [i for i in removed if i.name not in olds], [i for i in added if i.name not in news]
    if (sides[0].format == "frozen-graph") != (sides[1].format == "frozen-graph"):
        count = len(removed) + len(added)
        removed, added = (list(_deployed(side, items)) for side, items in zip(sides, (removed, added), strict=True))
        if left_out := count - len(removed) - len(added):
            warnings.append(f"Against a frozen graph only weights count; {plural(left_out, 'other tensor')} left out.")
    if sets or roles or include or exclude:
        in_a, in_b = ({v.name for v in side.select(sets, roles, include, exclude)} for side in sides)
        spurned = [{v.name for v in matching(side.variables, exclude)} for side in sides]
        pairs, moved = ([(x, y) for x, y in found if _passes(x, y, in_a, in_b, spurned)] for found in (pairs, moved))
        removed, added = [i for i in removed if i.variable.name in in_a], [i for i in added if i.variable.name in in_b]
        if not (pairs or moved or removed or added):
            raise CkptError("The filters leave nothing to compare. Check them against `ckptinspect ls`.")
    rows = [_describe(x, y, sides) for x, y in pairs + moved]
    if values:
        rows = list(_measure(rows, pairs + moved, sides, atol, rtol, progress))
        if unread := [row.label for row in rows if row.differing is None and not row.changes]:
            warnings.append(f"The values of {some_of(unread)} are of a type that cannot be compared.")
            if not (added or removed or moved or any(row.changes for row in rows)):
                raise CkptError(f"{sides[0].path}: {warnings[-1]} The rest is equal; --exclude leaves them out.")
    warnings += relabelled(pairs)
    rows.sort(key=lambda row: natural_key(row.label))
    changed = [row for row in rows if row.changes]
    can_strip = sides[0].format in ("tf-bundle", "tf-v1") and OBJECT_GRAPH_KEY not in sides[0].source.entries
    return Difference(
        a=sides[0].path,
        b=sides[1].path,
        equal=not (added or removed or changed or moved),
        values_compared=values,
        warnings=warnings,
        added=_lone(added),
        removed=_lone(removed),
        changed=changed,
        renamed=[Renamed(x.variable.name, y.variable.name) for x, y in moved],
        unchanged=[row for row in rows if not row.changes],
        rename=rule,
        fix=_strip_command(sides[0].path, rule, moved) if rule and can_strip else None,
        sizes=_sizes([x for x, _ in pairs + moved] + removed, [y for _, y in pairs + moved] + added),
    )


def _passes(x: Item, y: Item, in_a: set[str], in_b: set[str], spurned: list[set[str]]) -> bool:
    """A filter holds for a pair if either side passes: a listing or an export may not know the roles."""
    ours, theirs = x.variable.name, y.variable.name
    return (ours in in_a or theirs in in_b) and ours not in spurned[0] and theirs not in spurned[1]


def _strip_command(path: str, rule: str, moved: Pairs) -> str:
    """Where the other side wants the optimizer's state too, the copy must keep it."""
    keep = " --keep '*'" if any(x.variable.role in (Role.SLOT, Role.OPTIMIZER) for x, _ in moved) else ""
    return f"ckptinspect strip {shlex.quote(path)} --rename {shlex.quote(rule)}{keep} -o OUT"


def _deployed(side: Checkpoint, items: list[Item]) -> Iterator[Item]:
    """A frozen graph lacks the training state, and has constants of its own for shapes and arithmetic."""
    for item in items:
        variable = item.variable
        is_weight = variable.dtype in dtypes.FLOATS and variable.elements > 1 and "Const" not in variable.name
        if is_weight if side.format == "frozen-graph" else variable.role in INFERENCE_ROLES:
            yield item


def _describe(x: Item, y: Item, sides: list[Checkpoint]) -> Pair:
    ours, theirs = x.variable, y.variable
    unshaped = ours.name in sides[0].source.unshaped or theirs.name in sides[1].source.unshaped
    retyped = ours.dtype != theirs.dtype and not any(
        item.variable.name in side.source.untyped for item, side in zip((x, y), sides, strict=True)
    )
    changes = ("shape",) * (ours.shape != theirs.shape and not unshaped) + ("dtype",) * retyped
    return Pair(
        ours.name,
        theirs.name,
        word_for(ours),
        ours.role,
        ours.scope,
        changes,
        ours.dtype,
        theirs.dtype,
        ours.shape,
        theirs.shape,
    )


def _measure(
    rows: list[Pair], pairs: Pairs, sides: list[Checkpoint], atol: float, rtol: float, progress: Progress | None
) -> Iterator[Pair]:
    from ckptinspect.analysis.distance import distance

    meter = Meter(progress, sum(x.variable.bytes or 0 for x, _ in pairs))
    for row, (x, y) in zip(rows, pairs, strict=True):
        found = (
            None
            if "shape" in row.changes
            else distance(sides[0].source, x.key, sides[1].source, y.key, atol, rtol, meter)
        )
        if found is None:
            yield row
        else:
            yield row._replace(changes=row.changes + ("values",) * bool(found.differing), **found._asdict())


def _lone(items: list[Item]) -> list[Lone]:
    rows = [Lone(v.name, word_for(v), v.dtype, v.shape, v.bytes, v.role, v.scope) for v in (i.variable for i in items)]
    return sorted(rows, key=lambda row: natural_key(row.label))


def _sizes(ours: list[Item], theirs: list[Item]) -> list[RoleChange]:
    before, after = (total("", [item.variable for item in items]).bytes_by_role for items in (ours, theirs))
    return [
        RoleChange(role, before.get(role, 0), after.get(role, 0)) for role in Role if role in before or role in after
    ]
