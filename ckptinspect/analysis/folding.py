"""Finding the scopes that repeat, so that a table can show each of them once."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import count, repeat
from typing import NamedTuple

from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.roles import Role
from ckptinspect.model.scopes import Scope
from ckptinspect.text import natural_key

_NUMBER = re.compile(r"[0-9]{1,18}")
# Only the last few numbers of a name are tried, which keeps the time linear.
_MOST_NUMBERS = 4
# A shorter list with a step, such as 1,4,7, is written out.
_SHORTEST_STEPPED_RUN = 5
# Enough for the paddings of a tensor of rank 8.
_LARGEST_SHAPE = 16


class Fold(NamedTuple):
    """Siblings with the same structure. `first` stands for them all, and `name` is such as `layer_{0..11}`."""

    name: str
    first: Scope
    copies: int = 1


class Folder:
    """Folds the children of a scope.

    Args:
        names_below: Gives the name of each row in a scope, without the scope's path.
        repeats: The rows that totals leave out, because other rows hold their bytes.
    """

    def __init__(
        self, checkpoint: Checkpoint, names_below: Callable[[Scope], list[str]], repeats: Collection[int]
    ) -> None:
        self._columns = checkpoint.columns
        self._table = checkpoint.source.entries
        self._names_below = names_below
        self._repeats = repeats

    @cached_property
    def _kinds(self) -> list[int]:
        """A number for each row, which is equal for tensors of the same shape, dtype, size, role and slots."""
        table, columns = self._table, self._columns
        # Rows share their types, so a type's identity stands for it, and is much quicker to compare.
        kinds = _numbered(zip(map(id, table.types), table.sizes, columns.roles, strict=True))
        slots: dict[str, list[int]] = defaultdict(list)
        for owner, kind in zip(columns.owners, kinds, strict=True):
            if owner is not None:
                slots[owner].append(kind)
        if not slots and not columns.parameters and not self._repeats:
            return kinds
        slot_kinds = {owner: tuple(sorted(found)) for owner, found in slots.items()}
        parameters = map(columns.parameters.get, table.names, repeat(-1))
        is_repeat = map(self._repeats.__contains__, range(len(table)))
        return _numbered(zip(kinds, map(slot_kinds.get, table.names), parameters, is_repeat, strict=True))

    def children(self, parent: Scope) -> list[Fold]:
        """In the order of their names. A child that is like no other is a fold of one."""
        left = {child.name: child for child in parent.children if not self._is_slot(child)}
        folds = [Fold(child.name, child) for child in parent.children if child.name not in left]
        for place in range(1, _MOST_NUMBERS + 1):
            for (start, end), numbered in _by_pattern(left, place).items():
                for fold, members in self._fold_alike(start, end, numbered, left):
                    folds.append(fold)
                    for member in members:
                        del left[member.name]
        folds += [Fold(name, child) for name, child in left.items()]
        return sorted(folds, key=lambda fold: natural_key(fold.first.name))

    def _is_slot(self, scope: Scope) -> bool:
        """`Adam` and `Adam_1` are two different things."""
        return not scope.paths_below and all(self._columns.owners[row] for row in scope.own_rows)

    def _fold_alike(
        self, start: str, end: str, numbered: dict[str, Scope], left: Mapping[str, Scope]
    ) -> list[tuple[Fold, list[Scope]]]:
        candidates = {number: scope for number, scope in numbered.items() if scope.name in left}
        # Keras and TensorFlow give the first of `dense`, `dense_1`, `dense_2` no number.
        if start.endswith("_") and not end and start[:-1] in left:
            candidates[""] = left[start[:-1]]
        if len(candidates) < 2:
            return []
        alike = defaultdict(list)
        for number in sorted(candidates, key=lambda number: (int(number or -1), number)):
            alike[self._structure(candidates[number])].append(number)
        found = []
        for numbers in alike.values():
            if len(numbers) > 1:
                members = [candidates[number] for number in numbers]
                found.append((Fold(_folded_name(start, numbers, end), members[0], len(members)), members))
        return found

    def _structure(self, scope: Scope) -> Hashable:
        """Equal for scopes whose tensors have the same names, shapes, dtypes, sizes, roles and slots."""
        kinds = self._kinds
        return tuple(sorted(zip(self._names_below(scope), [kinds[row] for row in scope.rows], strict=True)))


def _numbered(values: Iterable[Hashable]) -> list[int]:
    """Equal values get the same number."""
    numbers: dict[Hashable, int] = {}
    return list(map(numbers.setdefault, values, count()))


def _by_pattern(scopes: Mapping[str, Scope], place: int) -> dict[tuple[str, str], dict[str, Scope]]:
    """By the text before and after one number of the name. `place` counts the numbers from the end."""
    patterns: dict[tuple[str, str], dict[str, Scope]] = defaultdict(dict)
    for name, scope in scopes.items():
        numbers = list(_NUMBER.finditer(name))
        if len(numbers) >= place:
            number = numbers[-place]
            patterns[name[: number.start()], name[number.end() :]][number[0]] = scope
    return patterns


def _folded_name(start: str, numbers: Sequence[str], end: str) -> str:
    if numbers[0]:
        return f"{start}{{{','.join(_runs(numbers))}}}{end}"
    return f"{start[:-1]}{{,_{',_'.join(_runs(numbers[1:]))}}}"


def _runs(numbers: Sequence[str]) -> list[str]:
    """Such as `0..4`, `6` and `8..20..2`, which is every second number from 8 to 20."""
    runs = []
    first = 0
    while first < len(numbers):
        last = _end_of_run(numbers, first)
        length = last - first + 1
        if length > 2 and int(numbers[last]) - int(numbers[first]) == length - 1:
            runs.append(f"{numbers[first]}..{numbers[last]}")
        elif length >= _SHORTEST_STEPPED_RUN:
            runs.append(f"{numbers[first]}..{numbers[last]}..{int(numbers[first + 1]) - int(numbers[first])}")
        else:
            runs.append(numbers[first])
            last = first
        first = last + 1
    return runs


def _end_of_run(numbers: Sequence[str], first: int) -> int:
    """The last of the numbers that go up by one step from `first`, with the same leading zeros."""
    last = first
    step = int(numbers[first + 1]) - int(numbers[first]) if first + 1 < len(numbers) else 0
    while step and last + 1 < len(numbers):
        if numbers[last + 1] != str(int(numbers[last]) + step).zfill(len(numbers[first])):
            break
        last += 1
    return last


def shape_constants(checkpoint: Checkpoint, rows: Iterable[int]) -> set[int]:
    """The shapes, axes and scalars that a frozen graph stores like weights. Empty unless folding them helps."""
    if not checkpoint.source.holds_constants:
        return set()
    rows = list(rows)
    found = {row for row in rows if _is_shape_constant(checkpoint, row)}
    return found if 1 < len(found) < len(rows) else set()


def _is_shape_constant(checkpoint: Checkpoint, row: int) -> bool:
    if checkpoint.columns.roles[row] is not Role.STATE:
        return False
    tensor = checkpoint.source.entries.types[row]
    return not tensor.shape or (tensor.dtype.name in ("int32", "int64") and tensor.elements <= _LARGEST_SHAPE)


def shape_constants_label(count: int) -> str:
    return f"({count:,} shape constants)"
