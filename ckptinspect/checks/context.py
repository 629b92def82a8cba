"""The data that a check can use, and the decorator that registers a check for its rule."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from ckptinspect.analysis.growth import Growth, Release
from ckptinspect.analysis.serving import serving_of
from ckptinspect.checks.hits import Hits, Skip
from ckptinspect.checks.policy import Policy
from ckptinspect.discovery.opening import format_of
from ckptinspect.errors import AccessError, DamagedError, LimitError
from ckptinspect.formats.registry import copy_suffix
from ckptinspect.formats.writers import NothingToDrop, Rewriter
from ckptinspect.graphs.nodes import Graph
from ckptinspect.graphs.source import GraphSource, graphs_of
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.recorded import RecordedText
from ckptinspect.model.roles import INFERENCE_ROLES, Role
from ckptinspect.model.variable import Variable
from ckptinspect.rules import INTEGRITY_RULES, Rule
from ckptinspect.storage.location import Location
from ckptinspect.text import command_line, plural
from ckptinspect.values.statistics import Extremes


class CannotRun(Exception):
    """Ends a check, which is then reported as skipped for this reason."""


class Measured(NamedTuple):
    """Variables with the extremes of their values, and a `Skip` if some could not be read."""

    found: list[tuple[Variable, Extremes]]
    skips: list[Skip]


class Texts(NamedTuple):
    """The texts in the files, and a `Skip` if some could not be read."""

    found: list[RecordedText]
    skips: list[Skip]


class Context:
    """One checkpoint under audit. `extremes` are by key, and None if no values were read."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        extremes: Mapping[str, Extremes] | None,
        policy: Policy,
        baseline: Release | None = None,
    ) -> None:
        self.checkpoint = checkpoint
        self.source = checkpoint.source
        self.policy = policy
        self._extremes = extremes
        self._baseline = baseline

    @cached_property
    def growth(self) -> Growth | None:
        """None without a baseline."""
        if self._baseline is None:
            return None
        return Growth(self._baseline, Release(self.checkpoint, serving_of(self.checkpoint)))

    @cached_property
    def weights(self) -> list[Variable]:
        return self.checkpoint.with_role(*INFERENCE_ROLES)

    @cached_property
    def texts(self) -> Texts:
        found = []
        try:
            for recorded in self.source.recorded_texts():
                found.append(recorded)
        except (DamagedError, LimitError) as error:
            return Texts(found, [Skip(str(error))])
        return Texts(found, [])

    @property
    def shrinker(self) -> str:
        """The command that writes a smaller copy of this format."""
        cannot_strip = format_of(self.source).rewriter in (Rewriter, NothingToDrop)
        return "export" if cannot_strip and self.source.has_values else "strip"

    def shrinking_command(self, *arguments: str) -> str:
        suffix = ".safetensors" if self.shrinker == "export" else None
        return self.writing_command(self.shrinker, *arguments, suffix=suffix)

    def command(self, name: str, *arguments: str) -> str:
        """A command on this checkpoint, to print as a fix."""
        return command_line(name, self.checkpoint.path, *arguments)

    def writing_command(self, name: str, *arguments: str, suffix: str | None = None) -> str:
        """A command that writes a file from this checkpoint, by default with the checkpoint's own suffix."""
        if not self.source.has_values:
            return f"Use `{name}` on the checkpoint itself. A listing does not contain tensor values."
        if self.source.unreadable or any(problem.rule in INTEGRITY_RULES for problem in self.source.problems):
            return f"Fix the damage first, because `{name}` needs an undamaged checkpoint."
        if suffix is None:
            suffix = copy_suffix(self.source)
        return self.command(name, *arguments, "-o", f"OUT{suffix}")

    def suspects(self, roles: Iterable[Role], is_suspect: Callable[[Extremes], bool]) -> list[Variable]:
        """The variables with these roles, without the floats whose values were read and are not suspect.

        A check that starts from these does no work for a healthy tensor, and `measure` still reports what is unread.
        """
        rows = self.checkpoint.rows_with_role(*roles)
        column = self._extremes_column
        kept = [row for row in rows if (found := column[row]) is None or is_suspect(found)]
        return self.checkpoint.variables_at(kept)

    @cached_property
    def _extremes_column(self) -> list[Extremes | None]:
        return list(map((self._extremes or {}).get, self.source.entries.names))

    def measure(self, variables: Iterable[Variable]) -> Measured:
        """The float variables among these. Raises `CannotRun` if there are some, and no values were read."""
        table = self.source.entries
        floats = [variable for variable in variables if table.dtype(variable.name).is_real_or_complex]
        if not floats:
            return Measured([], [])
        if self._extremes is None:
            raise CannotRun(
                "--quick does not read tensor values."
                if self.source.has_values
                else "A listing does not contain tensor values."
            )
        found = [(variable, self._extremes[variable.name]) for variable in floats if variable.name in self._extremes]
        if len(found) == len(floats):
            return Measured(found, [])
        return Measured(found, [Skip(f"The values of {plural(len(floats) - len(found), 'tensor')} could not be read.")])

    @property
    def graph_file(self) -> Location | None:
        return self.source.graph_file if isinstance(self.source, GraphSource) else None

    @property
    def is_servable(self) -> bool:
        """Whether its graph is served as it is, as a SavedModel's is."""
        return isinstance(self.source, GraphSource) and self.source.is_servable

    @property
    def graphs(self) -> list[Graph]:
        """Raises `CannotRun` if they cannot be read."""
        if self._graphs is None:
            raise CannotRun("The graph cannot be read.")
        return self._graphs

    @cached_property
    def _graphs(self) -> list[Graph] | None:
        try:
            return graphs_of(self.source)
        except (DamagedError, AccessError):
            return None


Check = Callable[[Context], Iterable[Hits | Skip]]
CHECKS: dict[Rule, list[Check]] = defaultdict(list)


def check(rule: Rule) -> Callable[[Check], Check]:
    """Makes the function a check of this rule, which `audit` then runs."""

    def add(function: Check) -> Check:
        CHECKS[rule].append(function)
        return function

    return add
