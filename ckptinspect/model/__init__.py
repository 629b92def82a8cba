"""The records that the stages hand to one another."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from ckptinspect.errors import CkptError, DamagedError, NotFoundError
from ckptinspect.rules import Caveat, Rule
from ckptinspect.text import format_bytes, plural, some_of, suggestion

if TYPE_CHECKING:
    import pandas as pd

    from ckptinspect.readers.source import Source


VALUE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"


class Role(StrEnum):
    TRAINABLE = "trainable"
    STATE = "state"
    SLOT = "slot"
    OPTIMIZER = "optimizer"
    AVERAGE = "average"
    BOOKKEEPING = "bookkeeping"
    METADATA = "metadata"
    UNKNOWN = "unknown"


WEIGHT_ROLES = frozenset({Role.TRAINABLE, Role.STATE})
OPTIMIZER_ROLES = frozenset({Role.SLOT, Role.OPTIMIZER})
INFERENCE_ROLES = WEIGHT_ROLES | {Role.UNKNOWN}
# Each set's members, where the files record none.
SET_ROLES = {
    "global": frozenset(Role) - {Role.METADATA},
    "trainable": frozenset({Role.TRAINABLE}),
    "model": WEIGHT_ROLES,
    "optimizer-slot": frozenset({Role.SLOT}),
    "inference": INFERENCE_ROLES,
}


class Entry(NamedTuple):
    """A stored tensor, before anything is known of its purpose."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    bytes: int | None
    stored_bytes: int | None = None
    shard: str | None = None


class Variable(NamedTuple):
    """A stored tensor and what it is for. The fields are the keys of `ls --format json`."""

    name: str
    label: str
    dtype: str
    shape: tuple[int, ...]
    elements: int
    bytes: int | None
    stored_bytes: int | None
    role: Role
    sets: tuple[str, ...]
    scope: str
    slot_of: str | None
    evidence: str
    device: str | None
    shard: str | None


class Problem(NamedTuple):
    """Something wrong with the files. `rule` is the id that `verify` and `audit` report it under."""

    rule: Rule | Caveat
    message: str
    variables: tuple[str, ...] = ()
    fix: str = ""

    def __str__(self) -> str:
        return f"{self.message} {self.fix}".rstrip()

    def as_error(self) -> DamagedError:
        return DamagedError(str(self), self.rule if isinstance(self.rule, Rule) else Rule.DAMAGED_FILE)


class DiskPart(NamedTuple):
    part: str
    bytes: builtins.int


def total_bytes(variables: Iterable[Variable]) -> int:
    return sum([variable.bytes or 0 for variable in variables])


def matching(variables: Sequence[Variable], patterns: Iterable[str]) -> list[Variable]:
    """The one selector: a pattern is a key, a label or a glob of either, with or without `:0`."""
    import fnmatch
    import re

    literals = {form for pattern in patterns for form in (pattern, pattern.removesuffix(":0"))}
    if not literals:
        return []
    literals |= {pattern + suffix for pattern in literals for suffix in (VALUE_SUFFIX, ":0")}
    globs = [fnmatch.translate(pattern) for pattern in literals if re.search(r"[*?[]", pattern)]
    fits = re.compile("|".join(globs) or "(?!)").match
    return [
        v
        for v in variables
        if v.name in literals or v.label in literals or fits(v.name) or (v.label != v.name and fits(v.label))
    ]


@dataclass(frozen=True, repr=False, eq=False)
class Checkpoint:
    """The classified inventory of one checkpoint, with the source that reads its values."""

    source: Source
    variables: Sequence[Variable]
    optimizers: tuple[str, ...] = ()
    style: str = "tf1"
    set_sources: Mapping[str, str] = field(default_factory=dict)

    @property
    def path(self) -> str:
        """What to give a loader."""
        return str(self.source.location)

    @property
    def format(self) -> str:
        return self.source.format

    @property
    def warnings(self) -> list[str]:
        return [str(problem) for problem in self.source.problems]

    @cached_property
    def by_name(self) -> dict[str, Variable]:
        return {variable.name: variable for variable in self.variables}

    def with_role(self, *roles: Role) -> list[Variable]:
        return [variable for variable in self.variables if variable.role in roles]

    def select(
        self,
        sets: Sequence[str] = (),
        roles: Sequence[str] = (),
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
    ) -> list[Variable]:
        """Variables that pass every kind of filter given, by any one of its values."""
        sets, roles, include, exclude = ([w] if isinstance(w, str) else w for w in (sets, roles, include, exclude))
        for given, known in ((sets, list(SET_ROLES)), (roles, list(Role))):
            if wrong := [word for word in given if word not in known]:
                raise CkptError(f"'{wrong[0]}' is not one of {some_of(known, 8)}.")
        chosen = matching(self.variables, include) if include else list(self.variables)
        if exclude:
            excluded = {variable.name for variable in matching(chosen, exclude)}
            chosen = [variable for variable in chosen if variable.name not in excluded]
        if sets:
            outside = set(sets).isdisjoint
            chosen = [variable for variable in chosen if not outside(variable.sets)]
        return [variable for variable in chosen if variable.role in roles] if roles else chosen

    def find(self, pattern: str) -> list[Variable]:
        """What a key, label or glob names. Nothing is an error, with near matches."""
        if pattern in self.by_name:
            return [self.by_name[pattern]]
        if found := matching(self.variables, [pattern]):
            return found
        names = dict.fromkeys(n.removesuffix(VALUE_SUFFIX) for v in self.variables for n in (v.label, v.name))
        hint = suggestion(pattern, names) or " `ckptinspect ls` lists them."
        raise NotFoundError(f"{self.path}: no variable matches '{pattern}'.{hint}")

    def get_tensor(self, name: str) -> Any:
        """The values of one variable, by key or label, as NumPy holds them."""
        found = self.find(name)
        if found[1:]:
            raise CkptError(f"{self.path}: '{name}' matches {some_of(v.name for v in found)}. Name one.")
        return self.source.get_tensor(found[0].name)

    def to_dataframe(self) -> pd.DataFrame:
        """One row per stored tensor, with the columns of `ls --format json`."""
        import pandas as pd

        frame = pd.DataFrame(list(self.variables), columns=list(Variable._fields))
        return frame.astype({"bytes": "Int64", "stored_bytes": "Int64", "role": str})

    def __repr__(self) -> str:
        saved, needed = self.select(["global"]), self.select(["inference"])
        optimizers = f", optimizer {' + '.join(self.optimizers)}" if self.optimizers else ""
        return (
            f"<Checkpoint {self.path!r} ({self.format}): {plural(len(saved), 'variable')}, "
            f"{format_bytes(total_bytes(saved))}, {format_bytes(total_bytes(needed))} for inference{optimizers}>"
        )
