"""What a rule gets to look at."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from ckptinspect.checks.policy import Policy
from ckptinspect.checks.sweep import Facts
from ckptinspect.errors import AccessError, DamagedError
from ckptinspect.formats import dtypes
from ckptinspect.model import Checkpoint, Role, Variable
from ckptinspect.text import plural, some_of

if TYPE_CHECKING:
    from ckptinspect.graphs.nodes import Graph


class CannotRun(Exception):
    """The rule applies, and what it needs is not there."""


class Hit(NamedTuple):
    """One of a rule's like findings. `subject` is the variable, node or layer that an ignore can name."""

    subject: str
    detail: str


class Hits(NamedTuple):
    """`describe` words the finding, from the hits that are not ignored."""

    hits: Sequence[Hit]
    describe: Callable[[Sequence[Hit]], str]
    fix: str = ""


def listed(noun: str, what: str, hits: Iterable[Hit], fix: str = "") -> Hits:
    """Folds into `<what> 3 <noun>s: a, b, c.`"""
    return Hits(list(hits), lambda kept: f"{what} {plural(len(kept), noun)}: {some_of(h.detail for h in kept)}.", fix)


def alone(message: str, fix: str = "", subject: str = "") -> Hits:
    return Hits([Hit(subject, message)], lambda _: message, fix)


class Subject:
    def __init__(self, checkpoint: Checkpoint, facts: Mapping[str, Facts] | None, policy: Policy) -> None:
        self.checkpoint, self.source, self.policy, self._facts = checkpoint, checkpoint.source, policy, facts
        # Why the rule that is running has not seen everything.
        self.incomplete: str | None = None

    def command(self, name: str, rest: str = "") -> str:
        return f"ckptinspect {name} {shlex.quote(self.checkpoint.path)} {rest}".rstrip()

    def measured(self, variables: Iterable[Variable]) -> list[tuple[Variable, Facts]]:
        """The tensors of floats among these that could be read. Any other leaves the rule incomplete."""
        floats, facts = [v for v in variables if v.dtype in dtypes.DIFFERENTIABLE], self._facts or {}
        read = [(v, found) for v in floats if (found := facts.get(v.name)) is not None and not found.damage]
        if floats and self._facts is None:
            raise CannotRun("--quick reads no values." if self.source.has_values else "A listing holds no values.")
        if len(read) < len(floats):
            self.incomplete = f"The values of {plural(len(floats) - len(read), 'tensor')} could not be read."
        return read

    @cached_property
    def steps(self) -> int | None:
        """How far it has trained, by its own counters."""
        counters = [
            variable
            for variable in self.checkpoint.with_role(Role.BOOKKEEPING, Role.OPTIMIZER)
            if not variable.shape and "int" in variable.dtype and any(w in variable.label for w in ("step", "iter"))
        ]
        try:
            return max((int(self.source.get_tensor(v.name)) for v in counters), default=None)
        except DamagedError:
            return None

    @cached_property
    def _graphs(self) -> list[Graph] | None:
        try:
            return self.source.graphs()
        except (DamagedError, AccessError):
            return None

    @property
    def graphs(self) -> list[Graph]:
        if self._graphs is None:
            raise CannotRun("The graph cannot be read.")
        return self._graphs


Check = Callable[[Subject], Iterable[Hits]]
