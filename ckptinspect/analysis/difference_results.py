"""What `diff` finds."""

from __future__ import annotations

from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from ckptinspect.model.displayable import Displayable
from ckptinspect.model.roles import Role

if TYPE_CHECKING:
    pass


class Change(StrEnum):
    """What can differ in a variable that both sides have."""

    SHAPE = "shape"
    DTYPE = "dtype"
    VALUES = "values"


class Unmatched(NamedTuple):
    """A variable that only one side has."""

    name: str
    label: str
    dtype: str
    shape: tuple[int, ...]
    bytes: int | None
    role: Role
    scope: str


class Pair(NamedTuple):
    """A variable that both sides have. The last four fields are set if its values were compared."""

    name: str
    other_name: str
    label: str
    role: Role
    scope: str
    changes: tuple[Change, ...]
    dtype: str
    other_dtype: str
    shape: tuple[int, ...]
    other_shape: tuple[int, ...]
    differing: int | None = None
    max_abs: float | None = None
    mean_abs: float | None = None
    relative_norm: float | None = None


class Renamed(NamedTuple):
    """A key of the first side, and the same variable's key on the second."""

    name: str
    to: str


class RoleChange(NamedTuple):
    """The bytes of one role on each side."""

    role: Role
    bytes: int
    other_bytes: int


class _DifferenceFields(NamedTuple):
    a: str
    b: str
    equal: bool
    values_compared: bool
    warnings: list[str]
    added: list[Unmatched]
    removed: list[Unmatched]
    changed: list[Pair]
    renamed: list[Renamed]
    unchanged: list[Pair]
    rename: str | None
    fix: str | None
    sizes: list[RoleChange]
    # Sentences that explain the difference.
    notes: list[str]
    # Over all the weights whose values were compared: the norm of the difference over the norm of the first side.
    relative_error: float | None = None
    # The keys, on the first side, of the pairs whose real values could not be worked out.
    not_compared: tuple[str, ...] = ()


class Difference(Displayable, _DifferenceFields):
    """The result of `diff`. The fields are the keys of `diff --format json`."""
