"""Which weights an optimizer's lists of shapes can stand for, if each list follows the model's order."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ckptinspect.model.dtypes import Shape

# None stands for a weight of any shape.
Group = Sequence[Shape | None]
# A group's number, and a position in that group.
Place = tuple[int, int]
# How many members of each group have a weight so far.
_Progress = tuple[int, ...]

# Beyond these, we settle for fewer answers.
_MOST_CHOICES = 2_000_000
_MOST_SEARCH_STEPS = 300_000


class Alignment(NamedTuple):
    """Weights go by their positions. `choices` has all that fit each place, and `example` one way to fill them all."""

    choices: dict[Place, set[int]]
    # None if the search was too long. `choices` may then have some that a full search would rule out.
    example: dict[Place, int] | None


def align(weights: Sequence[Shape], groups: Sequence[Group]) -> Alignment | None:
    """None if the groups do not fit. No weight is in two groups, and some may be in none."""
    if sum(map(len, groups)) > len(weights):
        return None
    if len(groups) * len(weights) > _MOST_CHOICES:
        return None
    choices: dict[Place, set[int]] = {}
    room = _MOST_CHOICES
    for number, group in enumerate(groups):
        earliest = _first_fit(weights, group, range(len(weights)))
        if earliest is None:
            return None
        latest = (_first_fit(weights, group[::-1], range(len(weights))[::-1]) or [])[::-1]
        room -= sum(latest) - sum(earliest)
        if room < 0:
            return None
        for position, shape in enumerate(group):
            span = range(earliest[position], latest[position] + 1)
            choices[number, position] = {index for index in span if shape in (None, weights[index])}

    # Where there is a choice, the early weights are the likelier to be frozen.
    example = {place: max(indexes) for place, indexes in choices.items()}
    is_valid = len(set(example.values())) == len(example)
    if is_valid and (len(groups) == 1 or all(len(indexes) == 1 for indexes in choices.values())):
        return Alignment(choices, example)
    return _Search(len(weights), groups, choices).run()


def _first_fit(weights: Sequence[Shape], group: Group, indexes: range) -> list[int] | None:
    fit: list[int] = []
    for index in indexes:
        if len(fit) < len(group) and group[len(fit)] in (None, weights[index]):
            fit.append(index)
    return fit if len(fit) == len(group) else None


class _Search:
    """Deals the weights to the groups in every possible way, since one group's weights are closed to the others."""

    def __init__(self, count: int, groups: Sequence[Group], choices: dict[Place, set[int]]) -> None:
        self._count = count
        self._full = tuple(map(len, groups))
        self._choices = choices
        self._latest = {place: max(indexes) for place, indexes in choices.items()}

    def run(self) -> Alignment | None:
        reached: list[set[_Progress]] = [{(0,) * len(self._full)}]
        steps = 0
        for index in range(self._count):
            steps += len(reached[-1]) * len(self._full) ** 2
            if steps > _MOST_SEARCH_STEPS:
                return Alignment(self._choices, None)
            reached.append({after for before in reached[-1] for _, after in self._moves(index, before)})
        if self._full not in reached[-1]:
            return None

        choices: dict[Place, set[int]] = defaultdict(set)
        example: dict[Place, int] = {}
        completing = {self._full}
        on_example = self._full
        for index in reversed(range(self._count)):
            moves = [
                (before, place, after)
                for before in sorted(reached[index])
                for place, after in self._moves(index, before)
                if after in completing
            ]
            completing = {before for before, _, _ in moves}
            for _, place, _ in moves:
                if place is not None:
                    choices[place].add(index)
            on_example, place, _ = next(move for move in moves if move[2] == on_example)
            if place is not None:
                example[place] = index
        return Alignment(dict(choices), example)

    def _moves(self, index: int, before: _Progress) -> Iterator[tuple[Place | None, _Progress]]:
        """The places that this weight can take, and None if it can stay out."""
        waiting = [place for place in enumerate(before) if place in self._choices]
        due = [place for place in waiting if self._latest[place] <= index]
        if not due and sum(self._full) - sum(before) < self._count - index:
            yield None, before
        if len(due) > 1:
            return
        for number, position in due or waiting:
            if index in self._choices[number, position]:
                yield (number, position), (*before[:number], position + 1, *before[number + 1 :])
