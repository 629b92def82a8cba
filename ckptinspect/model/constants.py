"""The constants that a model needs beside its stored variables, and a view in which they are rows too."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.problem import Problem
from ckptinspect.model.roles import Role
from ckptinspect.model.selector import Selector
from ckptinspect.model.source import Source
from ckptinspect.model.table import Entry


class GraphConstant(NamedTuple):
    """A large constant in a model's graph, such as a vocabulary."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    elements: int
    bytes: int


def constants_of(checkpoint: Checkpoint) -> list[GraphConstant]:
    """The largest first."""
    source = checkpoint.source.constants
    if source is None:
        return []
    entries = sorted(source.entries.values(), key=lambda entry: (-(entry.bytes or 0), entry.name))
    return [GraphConstant(e.name, e.dtype.name, e.shape, e.elements, e.bytes or 0) for e in entries]


def with_constants(checkpoint: Checkpoint, patterns: Iterable[str]) -> Checkpoint:
    """The checkpoint, with a row for each constant that is named by a pattern which matches no variable."""
    unmatched = [pattern for pattern in patterns if not checkpoint.rows_matching([pattern])]
    if not unmatched or checkpoint.source.constants is None:
        return checkpoint
    constants = checkpoint.source.constants
    matches = Selector(unmatched, checkpoint.naming).matches
    columns = checkpoint.columns
    taken = {*checkpoint.source.entries, *columns.labels}
    names = [name for name in constants.entries if matches(name, name) and name not in taken]
    if not names:
        return checkpoint
    columns = columns._replace(
        roles=[*columns.roles, *(Role.STATE for _ in names)],
        evidence=[*columns.evidence, *(Evidence.GRAPH for _ in names)],
        labels=[*columns.labels, *names],
        scopes=[*columns.scopes, *map(checkpoint.naming.scope_of, names)],
        owners=[*columns.owners, *(None for _ in names)],
    )
    return Checkpoint(_WithConstants(checkpoint.source, constants, names), columns)


class _WithConstants(Source):
    """The variables, and then some constants. Each is read by the source that it came from."""

    def __init__(self, variables: Source, constants: Source, names: list[str]) -> None:
        super().__init__(variables.location)
        self._variables = variables
        self._constants = constants
        self.format = variables.format
        self.description = variables.description
        self.naming = variables.naming
        self.files = variables.files
        self.problems = variables.problems
        self.unreadable = variables.unreadable
        for entry in (*variables.entries.values(), *map(constants.entry, names)):
            tensor_type = self.entries.type_of(entry.dtype, entry.shape)
            self.entries.add(
                entry.name, tensor_type, size=entry.bytes, stored_bytes=entry.stored_bytes, shard=entry.shard
            )

    def _holder(self, name: str) -> Source:
        return self._variables if name in self._variables.entries else self._constants

    def require_values(self) -> None:
        self._variables.require_values()

    def read_elements(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        return self._holder(entry.name).chunks(entry.name, start, stop)

    def read_strings(self, entry: Entry) -> list[bytes]:
        return self._holder(entry.name).strings(entry.name)

    def raw_bytes(self, name: str) -> bytes | None:
        return self._holder(name).raw_bytes(name)

    def check_container(self) -> Iterator[Problem]:
        return self._variables.check_container()
