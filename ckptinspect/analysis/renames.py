"""The rules of `--rename`: applying them, and finding the one that explains why two lists of names differ."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from ckptinspect.errors import CkptError
from ckptinspect.model.dtypes import Shape
from ckptinspect.model.naming import Naming
from ckptinspect.text import suggestion

Shapes = Mapping[str, Shape]
# The new name, or None if the rule does not fit.
_Renamer = Callable[[str], str | None]

_NAMES_SAMPLED = 300
_RULES_TRIED = 8
# A name with more equally good partners than this says next to nothing about any of them.
_MOST_PARTNERS = 100
# A rule with more exceptions than this explains nothing, and each name would be tried against them all.
_MOST_SPARED = 1000


class _Prefixes(NamedTuple):
    old: str
    new: str


class _Ending(NamedTuple):
    """The end of a name. Two names share it only if their tensors have the same leaf and shape."""

    text: str
    leaf: str
    shape: Shape


def renamed(names: Sequence[str], rules: Sequence[str], where: str) -> list[str]:
    """Each name under the first rule that fits it. A rule that fits none, and a clash, are errors."""
    if not rules:
        return list(names)
    renamers = [_renamer(rule, names, where) for rule in rules]
    old_by_new: dict[str, str] = {}
    new_names = []
    for old in names:
        new = _first_fit(renamers, old)
        if not new:
            raise CkptError(f"renaming gives {old} an empty name", where=where, hint="Change the --rename rule.")
        if old_by_new.setdefault(new, old) != old:
            cause = f"renaming gives {old_by_new[new]} and {old} the same name, {new}"
            raise CkptError(cause, where=where, hint="Change the --rename rule.")
        new_names.append(new)
    return new_names


def renamed_by(rule: str, names: Sequence[str], where: str) -> list[str | None]:
    """Each name under one rule, or None where the rule does not fit. A rule that fits none is an error."""
    return list(map(_renamer(rule, names, where), names))


def _first_fit(renamers: Sequence[_Renamer], name: str) -> str:
    for rename in renamers:
        new = rename(name)
        if new is not None:
            return new
    return name


def _renamer(rule: str, names: Sequence[str], where: str) -> _Renamer:
    """OLD is a prefix if some name starts with it, and otherwise a regular expression."""
    old, equals, new = rule.rpartition("=")
    if not equals:
        raise CkptError(f"--rename takes OLD=NEW, not '{rule}'.")
    if any(name.startswith(old) for name in names):
        return lambda name: new + name.removeprefix(old) if name.startswith(old) else None
    try:
        pattern = re.compile(old)
        pattern.sub(new, "")
    except (re.error, IndexError) as error:
        raise CkptError(
            f"--rename '{rule}': no name starts with this prefix, and it is not a regular expression ({error})."
        ) from None
    if not any(map(pattern.search, names)):
        raise CkptError(f"--rename '{rule}' does not match any name", where=where, hint=suggestion(old, names).strip())
    return lambda name: pattern.sub(new, name, count=1) if pattern.search(name) else None


def infer_rename(ours: Shapes, theirs: Shapes, naming: Naming) -> str | None:
    """A rule that pairs most of our unmatched names, and unpairs none."""
    matched = [name for name in ours if name in theirs]
    unmatched = [name for name in ours if name not in theirs]
    best = None
    most_paired = 0
    for prefixes in _likeliest_prefixes(unmatched, ours, theirs, naming):
        rule = _rule_for(prefixes, [name for name in matched if name.startswith(prefixes.old)], naming)
        if rule is None:
            continue
        try:
            new_names = dict(zip(ours, renamed(list(ours), [rule], ""), strict=True))
        except CkptError:
            continue
        paired = sum(1 for name in unmatched if new_names[name] in theirs and new_names[name] not in ours)
        if paired > most_paired and all(new_names[name] == name for name in matched):
            best = rule
            most_paired = paired
    could_be_paired = min(len(unmatched), len(theirs) - len(matched))
    return best if most_paired * 2 > could_be_paired else None


def _likeliest_prefixes(unmatched: list[str], ours: Shapes, theirs: Shapes, naming: Naming) -> list[_Prefixes]:
    """Each name votes for the change that leads to the names which share its longest ending."""
    sample = unmatched[:: len(unmatched) // _NAMES_SAMPLED + 1]
    partners: dict[_Ending, list[str]] = {key: [] for name in sample for key in _endings(name, ours[name], naming)}
    for other in sorted(theirs.keys() - ours.keys()):
        for key in takewhile(partners.__contains__, _endings(other, theirs[other], naming)):
            partners[key].append(other)
    votes: Counter[_Prefixes] = Counter()
    for name in sample:
        shared = [key for key in _endings(name, ours[name], naming) if partners[key]]
        if shared:
            longest = shared[-1]
            for other in partners[longest][:_MOST_PARTNERS]:
                votes[_Prefixes(name.removesuffix(longest.text), other.removesuffix(longest.text))] += 1
    return [prefixes for prefixes, _ in votes.most_common(_RULES_TRIED)]


def _endings(name: str, shape: Shape, naming: Naming) -> Iterator[_Ending]:
    """In whole parts, from none of them to the whole name."""
    leaf = naming.leaf_of(name)
    parts = naming.split(name)
    for start in range(len(parts), -1, -1):
        yield _Ending(naming.join(parts[start:]), leaf, shape)


def _rule_for(prefixes: _Prefixes, spared: list[str], naming: Naming) -> str | None:
    """A scope is often added to all but the step counter and the optimizer's scalars, which are then `spared`."""
    if not spared:
        return f"{prefixes.old}={prefixes.new}"
    starts = set()
    for name in spared:
        first, separator, _ = name.removeprefix(prefixes.old).partition(naming.separator)
        starts.add(re.escape(first + separator) if separator else f"{re.escape(first)}$")
    if len(starts) > _MOST_SPARED:
        return None
    replacement = prefixes.new.replace("\\", "\\\\")
    return f"^{re.escape(prefixes.old)}(?!{'|'.join(sorted(starts))})={replacement}"
