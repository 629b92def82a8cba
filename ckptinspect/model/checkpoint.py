"""A table of tensors with what each of them is for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from ckptinspect.errors import CkptError, NotFoundError
from ckptinspect.model.adapters import Adapter
from ckptinspect.model.displayable import Displayable, shortened
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.naming import Naming
from ckptinspect.model.roles import INFERENCE_ROLES, SET_ROLES, Role
from ckptinspect.model.selector import Filters, Selector, filters_of
from ckptinspect.model.source import Source
from ckptinspect.model.style import Style
from ckptinspect.model.variable import Variable
from ckptinspect.text import format_bytes, plural, some_of, suggestion

if TYPE_CHECKING:
    import pandas as pd

_LONGEST_PATH = 160
_SETS_OF_ROLE = {role: tuple(name for name, roles in SET_ROLES.items() if role in roles) for role in Role}


class Classification(NamedTuple):
    """What the classifier found. Each list is a column with one value for each row of the tensor table."""

    roles: list[Role]
    evidence: list[Evidence]
    labels: list[str]
    scopes: list[str]
    # The name of the weight that a slot or an average belongs to.
    owners: list[str | None]
    devices: Mapping[str, str]
    # The members of the sets that the files record. The other sets follow from the roles.
    recorded_sets: Mapping[str, set[str]]
    optimizers: tuple[str, ...]
    style: Style
    # By key, the label that an earlier release gave, where it differs. Users' patterns and files still hold those.
    former_labels: Mapping[str, str] = {}
    # By key, the real count of a packed tensor, or None if that is not known.
    parameters: Mapping[str, int | None] = {}
    adapters: Sequence[Adapter] = ()
    # The evidence disagrees on what trains, or leaves a part of it open.
    trained_is_uncertain: bool = False


class Totals(NamedTuple):
    variables: int
    elements: int
    bytes: int


class UnknownVariableError(NotFoundError, KeyError):
    """`checkpoint[name]` was given a name that is not in the checkpoint."""

    # KeyError would put the message in quotes.
    __str__ = Exception.__str__


class Checkpoint(Displayable):
    """A listed and classified checkpoint, as `scan` returns it.

    It is a collection of `Variable`s: `len`, `in` and iteration work, and `checkpoint[name]` looks one up by its key
    or label. `to_dict()` returns what `ls --format json` prints.

    Some formats keep a file open to read values from. Use `close()` or a `with` block to release it at once.
    A pickled checkpoint holds only its path, and is scanned again when it is unpickled.
    """

    def __init__(self, source: Source, columns: Classification) -> None:
        self.source = source
        self.columns = columns
        # How to open it again in another process.
        self.reopen: Callable[[], Checkpoint] | None = None

    @property
    def path(self) -> str:
        """The path to pass to a loader."""
        return str(self.source.location)

    @property
    def format(self) -> str:
        return self.source.format

    @property
    def naming(self) -> Naming:
        return self.source.naming

    @property
    def optimizers(self) -> tuple[str, ...]:
        return self.columns.optimizers

    @property
    def style(self) -> Style:
        """The framework that wrote it, which can be unknown."""
        return self.columns.style

    @property
    def set_sources(self) -> dict[str, str]:
        """For each set, whether the files record it or it is derived from the roles."""
        return {name: "recorded" if name in self.columns.recorded_sets else "derived" for name in SET_ROLES}

    @property
    def warnings(self) -> list[str]:
        return [str(problem) for problem in self.source.problems]

    # Rows by number, which cost no object for each tensor

    @cached_property
    def _rows_by_role(self) -> dict[Role, list[int]]:
        rows: dict[Role, list[int]] = {role: [] for role in Role}
        for row, role in zip(self.source.entries.row_numbers(), self.columns.roles, strict=True):
            rows[role].append(row)
        return rows

    def rows_with_role(self, *roles: Role) -> list[int]:
        return sorted(chain.from_iterable(self._rows_by_role[role] for role in set(roles)))

    @cached_property
    def totals_by_role(self) -> dict[Role, Totals]:
        """For the roles that it has. Shared bytes count each time."""
        table = self.source.entries
        return {
            role: Totals(
                len(rows),
                sum([table.types[row].elements for row in rows]),
                sum([table.sizes[row] or 0 for row in rows]),
            )
            for role, rows in self._rows_by_role.items()
            if rows
        }

    def rows_in_set(self, set_name: str) -> list[int]:
        recorded = self.columns.recorded_sets.get(set_name)
        if recorded is None:
            return self.rows_with_role(*SET_ROLES[set_name])
        return [row for row, name in enumerate(self.source.entries.names) if name in recorded]

    def rows_matching(self, patterns: Iterable[str]) -> list[int]:
        """The rows whose key or label is one of the patterns, or fits one as a glob. A former label counts too."""
        patterns = list(patterns)
        if not patterns:
            return []
        matches = Selector(patterns, self.naming).matches
        pairs = zip(self.source.entries.names, self.columns.labels, strict=True)
        rows = [row for row, (name, label) in enumerate(pairs) if matches(name, label)]
        by_former_label = [row for row, label in self._former_labels.items() if matches(label, label)]
        return sorted({*rows, *by_former_label}) if by_former_label else rows

    @cached_property
    def _former_labels(self) -> dict[int, str]:
        """By row. One that is now another tensor's label means only that tensor."""
        if not self.columns.former_labels:
            return {}
        current = set(self.columns.labels)
        row_of = self.source.entries.row_of
        return {row_of[name]: label for name, label in self.columns.former_labels.items() if label not in current}

    def rows_under(self, patterns: Sequence[str]) -> list[int]:
        """As `rows_matching`, but a scope's name also stands for all that is in it."""
        separator = self.naming.separator
        return self.rows_matching([*patterns, *(f"{pattern.rstrip(separator)}{separator}*" for pattern in patterns)])

    def bytes_of(self, rows: Iterable[int]) -> int:
        """Bytes that several of the rows share count once."""
        table = self.source.entries
        sizes = table.sizes
        return sum([sizes[row] or 0 for row in table.distinct(rows)])

    def repeats(self, rows: Iterable[int]) -> set[int]:
        """Those of the rows that a total leaves out. What a weight shares with another role counts as the weight's."""
        roles = self.columns.roles
        return self.source.entries.repeats(
            rows, lambda row: (roles[row] is not Role.TRAINABLE) + (roles[row] not in INFERENCE_ROLES)
        )

    def distinct(self, variables: Iterable[Variable]) -> list[Variable]:
        """Without those whose bytes another of them has, such as the second name of a tied weight."""
        variables = list(variables)
        table = self.source.entries
        repeated = self.repeats(table.row_of[variable.name] for variable in variables)
        if not repeated:
            return variables
        return [variable for variable in variables if table.row_of[variable.name] not in repeated]

    def with_tied(self, keys: Iterable[str]) -> set[str]:
        """The keys, and every other key of the very same tensors."""
        keys = set(keys)
        table = self.source.entries
        firsts = {first for row, first in table.same_as.items() if {table.names[row], table.names[first]} & keys}
        tied = [row for row, first in table.same_as.items() if first in firsts]
        return keys | {table.names[row] for row in (*firsts, *tied)}

    def parameters_of(self, rows: Iterable[int]) -> int | None:
        """None if the count of a packed tensor among them is not known."""
        table = self.source.entries
        packed = self.columns.parameters
        counts = [packed.get(table.names[row], table.types[row].elements) for row in table.distinct(rows)]
        return None if None in counts else sum(filter(None, counts))

    # Rows as `Variable`s, which are made when they are asked for

    @cached_property
    def variables(self) -> list[Variable]:
        """One row for each stored tensor."""
        table = self.source.entries
        columns = self.columns
        elements = [tensor_type.elements for tensor_type in table.types]
        sets: Iterable[tuple[str, ...]] = map(_SETS_OF_ROLE.__getitem__, columns.roles)
        if columns.recorded_sets:
            sets = map(self._sets_of, table.names, columns.roles)
        fields = zip(
            table.names,
            columns.labels,
            [tensor_type.dtype.name for tensor_type in table.types],
            [tensor_type.shape for tensor_type in table.types],
            elements,
            table.sizes,
            table.stored_column(),
            columns.roles,
            sets,
            columns.scopes,
            columns.owners,
            columns.evidence,
            map(columns.devices.get, table.names),
            table.shards,
            map(columns.parameters.get, table.names, elements) if columns.parameters else elements,
            strict=True,
        )
        # This is what `Variable._make` does, without a Python call for each row.
        return list(map(tuple.__new__, repeat(Variable), fields))

    def variable(self, row: int) -> Variable:
        table = self.source.entries
        columns = self.columns
        name = table.names[row]
        tensor_type = table.types[row]
        return Variable(
            name=name,
            label=columns.labels[row],
            dtype=tensor_type.dtype.name,
            shape=tensor_type.shape,
            elements=tensor_type.elements,
            bytes=table.sizes[row],
            stored_bytes=table.stored_bytes(row),
            role=columns.roles[row],
            sets=self._sets_of(name, columns.roles[row]),
            scope=columns.scopes[row],
            slot_of=columns.owners[row],
            evidence=columns.evidence[row],
            device=columns.devices.get(name),
            shard=table.shards[row],
            parameters=columns.parameters.get(name, tensor_type.elements),
        )

    def variables_at(self, rows: Sequence[int]) -> list[Variable]:
        # For more than a small share of the rows, making all of them at once is faster.
        if len(rows) * 8 < len(self.columns.roles) and "variables" not in vars(self):
            return [self.variable(row) for row in rows]
        variables = self.variables
        return [variables[row] for row in rows]

    def _sets_of(self, name: str, role: Role) -> tuple[str, ...]:
        derived = _SETS_OF_ROLE[role]
        recorded = self.columns.recorded_sets
        if not recorded:
            return derived
        sets = []
        for set_name in SET_ROLES:
            is_member = name in recorded[set_name] if set_name in recorded else set_name in derived
            if is_member:
                sets.append(set_name)
        return tuple(sets)

    @cached_property
    def by_name(self) -> dict[str, Variable]:
        """The variables by their stored keys."""
        return dict(zip(self.source.entries.names, self.variables, strict=True))

    def with_role(self, *roles: Role) -> list[Variable]:
        return self.variables_at(self.rows_with_role(*roles))

    def matching(self, patterns: Iterable[str]) -> list[Variable]:
        return self.variables_at(self.rows_matching(patterns))

    def select(
        self,
        sets: str | Sequence[str] = (),
        roles: str | Sequence[str] = (),
        include: str | Sequence[str] = (),
        exclude: str | Sequence[str] = (),
    ) -> list[Variable]:
        """The variables that pass every kind of filter given, by any one of its values.

        Args:
            sets: Names of sets, such as `inference` or `optimizer-slot`.
            roles: Roles, such as `trainable`.
            include: Keys, labels or globs of the variables to keep.
            exclude: Keys, labels or globs of the variables to leave out.

        Raises:
            CkptError: A set or role does not exist.
        """
        return self.variables_at(self.select_rows(filters_of(sets, roles, include, exclude)))

    def select_rows(self, filters: Filters) -> Sequence[int]:
        sets, roles, include, exclude = filters
        rows: Sequence[int] = self.rows_matching(include) if include else range(len(self.columns.roles))
        if exclude:
            excluded = set(self.rows_matching(exclude))
            rows = [row for row in rows if row not in excluded]
        if sets:
            members = {row for set_name in sets for row in self.rows_in_set(set_name)}
            rows = [row for row in rows if row in members]
        if roles:
            rows = [row for row in rows if self.columns.roles[row] in roles]
        return rows

    def find(self, pattern: str) -> list[Variable]:
        """The variables that a key, label or glob names.

        Raises:
            NotFoundError: It names none. The message suggests near matches.
        """
        table = self.source.entries
        if pattern in table:
            return [self.variable(table.row_of[pattern])]
        found = self.matching([pattern])
        if found:
            return found
        raise NotFoundError(f"no variable matches '{pattern}'", where=self.path, hint=self._hint_for(pattern))

    def _hint_for(self, missing: str) -> str:
        pairs = zip(self.columns.labels, self.source.entries.names, strict=True)
        known = dict.fromkeys(self.naming.tidy(name) for pair in pairs for name in pair)
        return suggestion(missing, known).strip() or "`ckptinspect ls` lists them."

    @cached_property
    def _rows_by_label(self) -> dict[str, list[int]]:
        """A key without its framework's suffix counts as a label too, as it does in `find`."""
        tidy = self.naming.tidy
        rows: dict[str, list[int]] = {}
        for row, (name, label) in enumerate(zip(self.source.entries.names, self.columns.labels, strict=True)):
            for spelling in {label, tidy(label), tidy(name)}:
                rows.setdefault(spelling, []).append(row)
        return {label: [row] for row, label in self._former_labels.items()} | rows

    def _rows_named(self, name: str) -> list[int]:
        table = self.source.entries
        return [table.row_of[name]] if name in table else self._rows_by_label.get(name, [])

    def __getitem__(self, name: str) -> Variable:
        """The variable with this key or label. For a glob, use `find`."""
        if not isinstance(name, str):
            raise TypeError(f"Expected a key or a label, not {type(name).__name__}. For positions, use `.variables`.")
        rows = self._rows_named(name)
        if not rows:
            raise UnknownVariableError(f"no variable is named '{name}'", where=self.path, hint=self._hint_for(name))
        if len(rows) > 1:
            keys = some_of(self.source.entries.names[row] for row in rows)
            raise CkptError(f"'{name}' is the label of {keys}", where=self.path, hint="Use one of these keys.")
        return self.variable(rows[0])

    def __contains__(self, item: object) -> bool:
        if isinstance(item, Variable):
            return item.name in self.source.entries and self[item.name] == item
        return isinstance(item, str) and bool(self._rows_named(item))

    def __iter__(self) -> Iterator[Variable]:
        return iter(self.variables)

    def __reversed__(self) -> Iterator[Variable]:
        return reversed(self.variables)

    def __len__(self) -> int:
        return len(self.columns.roles)

    def __bool__(self) -> bool:
        """True even if it is empty, so that `if checkpoint:` tells it from None."""
        return True

    def get_tensor(self, name: str) -> Any:
        """The values of one variable, by key or label, as NumPy holds them."""
        found = self.find(name)
        if len(found) > 1:
            names = some_of(variable.name for variable in found)
            raise CkptError(f"'{name}' matches {names}", where=self.path, hint="Use the name of one of them.")
        try:
            return self.source.get_tensor(found[0].name)
        except CkptError as error:
            from ckptinspect.model.argument_names import name_arguments

            name_arguments(error, given=[name])
            raise

    def to_dataframe(self) -> pd.DataFrame:
        """One row for each stored tensor, with the columns of `ls --format json`."""
        import pandas as pd

        frame = pd.DataFrame(self.variables, columns=list(Variable._fields))
        counts = {"bytes": "Int64", "stored_bytes": "Int64", "parameters": "Int64"}
        return frame.astype({**counts, "role": str, "evidence": str})

    def close(self) -> None:
        """Release its files. The listing stays usable, and values can no longer be read."""
        self.source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Callable[[], Checkpoint], tuple[()]]:
        if self.reopen is None:
            raise CkptError("cannot be pickled, since it did not come from `scan`", where=self.path)
        return self.reopen, ()

    def __repr__(self) -> str:
        saved = self.rows_in_set("global")
        facts = [
            plural(len(saved), "variable"),
            format_bytes(self.bytes_of(saved)),
            f"{format_bytes(self.bytes_of(self.rows_in_set('inference')))} for inference",
        ]
        if self.optimizers:
            facts.append(f"optimizer {' + '.join(self.optimizers)}")
        return f"<Checkpoint {shortened(repr(self.path), _LONGEST_PATH)} ({self.format}): {', '.join(facts)}>"
