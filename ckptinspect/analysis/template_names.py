"""What the labels of two files prove, given that frameworks number their layers.

Keras counts `dense_3` across all models of a process, and PyTorch's `net.2` moves when a layer is put in front.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ckptinspect.model.plan import Item
from ckptinspect.text import natural_key

_NUMBER = re.compile(r"(?:^|_)(\d{1,18})$")
_POSITIONAL_KEY = re.compile(r"/vars/\d+$")

Parts = tuple[str, ...]
# For each family, such as `dense`: how many scopes have each number. No number counts as -1.
_Census = dict[str, Counter[int]]


class Weight(NamedTuple):
    """A weight, with the label that it is paired by."""

    item: Item
    label: str

    @property
    def key(self) -> str:
        return self.item.variable.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self.item.variable.shape

    @property
    def parts(self) -> Parts:
        return parts_of(self.label)


def parts_of(label: str) -> Parts:
    return tuple(re.split("[/.]", label))


def stem(part: str) -> str:
    """`dense` of `dense_3`. Empty for a bare number."""
    return _NUMBER.sub("", part)


def families(parts: Parts) -> list[str]:
    """The family of each part. That of a bare number includes the name in front of it."""
    return [stem(part) or f"{stem(before)}/#" for before, part in zip(("", *parts), parts, strict=False)]


def shifted_families(
    everything: tuple[Sequence[Weight], Sequence[Weight]], chosen: tuple[Sequence[Weight], Sequence[Weight]]
) -> set[str]:
    """The families in which one number may mean different layers. `chosen` is what `--exclude` leaves of each side."""
    ours, theirs = map(_census, everything)
    our_chosen, their_chosen = map(_census, chosen)
    shifted = set()
    for family in ours.keys() | theirs.keys():
        if ours[family] == theirs[family] or {*ours[family], *theirs[family]} == {-1}:
            continue
        start_alike = min(ours[family], default=None) == min(theirs[family], default=None)
        if not start_alike or our_chosen[family] != their_chosen[family]:
            shifted.add(family)
    for one, other in (everything, everything[::-1]):
        if labels_are_positions(one) and not labels_are_positions(other):
            shifted |= _out_of_order(other)
    return shifted


def labels_are_positions(weights: Iterable[Weight]) -> bool:
    """Whether the file may record no names, so that `dense_1` only means the second dense layer."""
    return all(map(_is_labelled_by_position, weights))


def _is_labelled_by_position(weight: Weight) -> bool:
    if not _POSITIONAL_KEY.search(weight.key):
        return False
    places = {part.lstrip("_") for part in weight.key.split("/")}
    return places.issuperset(part.lstrip("_") for part in weight.item.label.split("/")[:-1])


def _census(weights: Iterable[Weight]) -> _Census:
    census: _Census = defaultdict(Counter)
    paths = {parts[:end] for parts in (weight.parts for weight in weights) for end in range(1, len(parts) + 1)}
    for path in paths:
        census[families(path)[-1]][_number(path[-1])] += 1
    return census


def _out_of_order(weights: Iterable[Weight]) -> set[str]:
    """The families whose layers were made in another order than that of their places in the model."""
    numbers = defaultdict(list)
    for weight in sorted(weights, key=lambda weight: natural_key(weight.key)):
        parts = weight.parts
        for depth, family in enumerate(families(parts)):
            numbers[parts[:depth], family].append(_number(parts[depth]))
    return {family for (_, family), found in numbers.items() if found != sorted(found)}


def _number(part: str) -> int:
    number = _NUMBER.search(part)
    return int(number[1]) if number else -1
