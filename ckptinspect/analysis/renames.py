"""Finding the one rule that explains why two lists of names do not match."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping

from ckptinspect.analysis.plan import renamed
from ckptinspect.errors import CkptError

Shapes = Mapping[str, tuple[int, ...] | None]
_SAMPLE, _TRIED = 300, 8


def infer_rename(ours: Shapes, theirs: Shapes) -> str | None:
    """A `--rename` rule that pairs most of our unmatched names, and unpairs none."""
    lonely = [name for name in ours if name not in theirs]
    by_leaf = defaultdict(list)
    for name in theirs.keys() - ours.keys():
        by_leaf[name.rpartition("/")[2]].append(name)
    votes: Counter[tuple[str, str]] = Counter()
    for name in lonely[:: len(lonely) // _SAMPLE + 1]:
        alike = [other for other in by_leaf.get(name.rpartition("/")[2], ()) if theirs[other] in (None, ours[name])]
        longest = max((_shared_tail(name, other) for other in alike), default=0)
        for other in sorted(alike):
            if _shared_tail(name, other) == longest:
                votes[name[: len(name) - longest], other[: len(other) - longest]] += 1
    best, most = None, 0
    for (old, new), _ in votes.most_common(_TRIED):
        rule = _sparing(old, new, [name for name in ours if name in theirs and name.startswith(old)])
        try:
            moved = dict(zip(ours, renamed(list(ours), [rule], ""), strict=True))
        except CkptError:
            continue
        gained = sum(moved[name] in theirs and moved[name] not in ours for name in lonely)
        if gained > most and all(moved[name] == name for name in ours if name in theirs):
            best, most = rule, gained
    unmatched = min(len(lonely), sum(map(len, by_leaf.values())))
    return best if most * 2 > unmatched else None


def _shared_tail(one: str, other: str) -> int:
    """The length of the whole path parts that end both."""
    length = -1
    for mine, yours in zip(reversed(one.split("/")), reversed(other.split("/")), strict=False):
        if mine != yours:
            break
        length += len(mine) + 1
    return length


def _sparing(old: str, new: str, matched: list[str]) -> str:
    """A scope is often added to all but the step counter and the optimizer's scalars."""
    if not matched:
        return f"{old}={new}"
    stems = sorted(
        {re.escape(rest[: rest.find("/") + 1]) or f"{re.escape(rest)}$" for rest in (n[len(old) :] for n in matched)}
    )
    return f"^{re.escape(old)}(?!{'|'.join(stems)})=" + new.replace("\\", "\\\\")
