"""What differs between two checkpoints, or between a checkpoint and what a graph will restore."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from math import isfinite, isnan
from typing import TYPE_CHECKING

from ckptinspect.analysis.difference_notes import folding_note, keys_note
from ckptinspect.analysis.difference_results import Change, Difference, Pair, Renamed, RoleChange, Unmatched
from ckptinspect.analysis.difference_sides import Side, quantized_sides
from ckptinspect.analysis.pairing import (
    Match,
    Pairing,
    pair_by_a_rule,
    pair_renamed,
    relabelling_warning,
    rule_for_keys,
    under_other_keys,
)
from ckptinspect.analysis.plan import plan
from ckptinspect.discovery.opening import classified, format_of
from ckptinspect.errors import CkptError
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.plan import Item
from ckptinspect.model.roles import INFERENCE_ROLES, OPTIMIZER_ROLES, Role
from ckptinspect.model.selector import Filters
from ckptinspect.progress import Progress
from ckptinspect.text import command_line, natural_key, plural, some_of

if TYPE_CHECKING:
    from ckptinspect.analysis.difference_values import Measured


class Comparison:
    """Pairs the variables of two checkpoints. The methods then narrow and measure the pairs, in their order here."""

    def __init__(self, a: Checkpoint, b: Checkpoint, ema: str | None, rename: Sequence[str], *, values: bool) -> None:
        """With `values`, a quantized weight and its scales are one variable."""
        self.a = _aligned(a, b)
        self.b = _aligned(b, a)
        self.warnings = a.warnings + b.warnings
        self._ours, self._theirs = Side(self.a, {}), Side(self.b, {})
        if values:
            for side in (self.a, self.b):
                if not side.source.has_values:
                    raise CkptError("has no values to compare", where=side.path, hint="Leave out --values.")
            self._ours, self._theirs = quantized_sides(self.a, self.b)
        our_items = self._ours.as_before_quantizing(_items(self.a, self.b, ema))
        their_items = self._theirs.as_before_quantizing(_items(self.b, self.a, ema))
        pairing = pair_renamed(our_items, their_items, rename, a.path)
        self.matches = pairing.matches
        self.rule = None
        by_rule = Pairing([], pairing.removed, pairing.added)
        if pairing.removed and pairing.added and not rename:
            self.rule, by_rule = pair_by_a_rule(pairing, a.naming)
        self.renamed, self.removed, self.added = by_rule
        self._moved = under_other_keys(self.matches) if a.format == b.format else []
        if self._moved:
            self._count_as_renamed()
        if self._ours.weights or self._theirs.weights:
            self._use_stored_variables()
        if a.source.holds_constants != b.source.holds_constants:
            self._keep_only_weights()

    def _use_stored_variables(self) -> None:
        def as_stored(match: Match) -> Match:
            return Match(self._ours.as_stored(match.ours), self._theirs.as_stored(match.theirs))

        self.matches = list(map(as_stored, self.matches))
        self.renamed = list(map(as_stored, self.renamed))
        self.removed = self._ours.unpaired(self.removed)
        self.added = self._theirs.unpaired(self.added)

    def _count_as_renamed(self) -> None:
        keys = {match.ours.name for match in self._moved}
        self.matches = [match for match in self.matches if match.ours.name not in keys]
        self.rule = None if self.renamed else rule_for_keys(self._moved, self.a.naming)
        self.renamed = self.renamed + self._moved

    def _keep_only_weights(self) -> None:
        before = len(self.removed) + len(self.added)
        self.removed = [item for item in self.removed if _is_weight(self._ours, item)]
        self.added = [item for item in self.added if _is_weight(self._theirs, item)]
        left_out = before - len(self.removed) - len(self.added)
        if left_out:
            source = self.a.source if self.a.source.holds_constants else self.b.source
            kind = "converted model" if format_of(source).is_converted else "frozen graph"
            others = plural(left_out, "other tensor")
            self.warnings.append(f"Only weights are compared with a {kind}; {others} left out.")

    def narrow(self, filters: Filters) -> None:
        """A filter holds for a pair if either side passes: a listing or an export may not know the roles."""
        in_a = _names(self.a, self.a.select_rows(filters))
        in_b = _names(self.b, self.b.select_rows(filters))
        excluded_in_a = _names(self.a, self.a.rows_matching(filters.exclude))
        excluded_in_b = _names(self.b, self.b.rows_matching(filters.exclude))

        def passes(match: Match) -> bool:
            ours = match.ours.variable.name
            theirs = match.theirs.variable.name
            return (ours in in_a or theirs in in_b) and ours not in excluded_in_a and theirs not in excluded_in_b

        self.matches = list(filter(passes, self.matches))
        self.renamed = list(filter(passes, self.renamed))
        self.removed = [item for item in self.removed if item.variable.name in in_a]
        self.added = [item for item in self.added if item.variable.name in in_b]
        if not (self.matches or self.renamed or self.removed or self.added):
            raise CkptError("The filters leave nothing to compare", hint="Check them against `ckptinspect ls`.")

    def of_structure(self) -> Difference:
        return self._result(list(map(self._describe, self.matches + self.renamed)), values_compared=False)

    def of_values(self, atol: float, rtol: float, progress: Progress | None, *, ignore_dtype: bool) -> Difference:
        from ckptinspect.analysis.difference_values import ValueComparison, tolerance_notes
        from ckptinspect.values.distance import Tolerance

        matches = self.matches + self.renamed
        pairs = list(map(self._describe, matches))
        comparison = ValueComparison(self._ours, self._theirs, Tolerance(atol, rtol), progress)
        results = comparison.measure(matches, [Change.SHAPE in row.changes for row in pairs])
        pairs = [_with_values(row, result, ignore_dtype) for row, result in zip(pairs, results, strict=True)]
        difference = self._result(pairs, values_compared=True)
        unread = [row for row in pairs if row.differing is None and Change.SHAPE not in row.changes]
        if unread:
            labels = some_of(row.label for row in unread)
            warning = f"The values of {labels} were not compared: their type or quantization cannot be compared."
            if difference.equal:
                raise CkptError(f"{self.a.path}: {warning} Everything else is equal. Use --exclude to skip them.")
            difference.warnings.append(warning)
        changed = [result for row, result in zip(pairs, results, strict=True) if row.changes]
        return difference._replace(
            notes=difference.notes + tolerance_notes(changed, ignore_dtype=ignore_dtype),
            relative_error=comparison.relative_error(matches, results),
            not_compared=tuple(row.name for row in unread),
        )

    def _describe(self, match: Match) -> Pair:
        ours = match.ours.variable
        theirs = match.theirs.variable
        our_table = self.a.source.entries
        their_table = self.b.source.entries
        changes = []
        if ours.shape != theirs.shape and not (
            ours.name in our_table.assumed_shapes or theirs.name in their_table.assumed_shapes
        ):
            changes.append(Change.SHAPE)
        if ours.dtype != theirs.dtype and not (
            ours.name in our_table.assumed_dtypes or theirs.name in their_table.assumed_dtypes
        ):
            changes.append(Change.DTYPE)
        return Pair(
            name=ours.name,
            other_name=theirs.name,
            label=match.ours.label,
            role=ours.role,
            scope=ours.scope,
            changes=tuple(changes),
            dtype=ours.dtype,
            other_dtype=theirs.dtype,
            shape=ours.shape,
            other_shape=theirs.shape,
        )

    def _result(self, pairs: list[Pair], *, values_compared: bool) -> Difference:
        pairs.sort(key=lambda row: natural_key(row.label))
        changed = [row for row in pairs if row.changes]
        matches = self.matches + self.renamed
        return Difference(
            a=self.a.path,
            b=self.b.path,
            equal=not (self.added or self.removed or changed or self.renamed),
            values_compared=values_compared,
            warnings=self.warnings + relabelling_warning(self.matches),
            added=_unmatched(self.added),
            removed=_unmatched(self.removed),
            changed=changed,
            renamed=[Renamed(ours.variable.name, theirs.variable.name) for ours, theirs in self.renamed],
            unchanged=[row for row in pairs if not row.changes],
            rename=self.rule,
            fix=self._strip_command(),
            sizes=_sizes(
                self._ours,
                [m.ours for m in matches] + self.removed,
                self._theirs,
                [m.theirs for m in matches] + self.added,
            ),
            notes=self._notes(),
        )

    def _notes(self) -> list[str]:
        notes = folding_note(self.removed, self.b, "A", "B") + folding_note(self.added, self.a, "B", "A")
        if self._moved and self.renamed:
            notes.append(keys_note(self._moved[0].ours.name, self.rule))
        return notes

    def _strip_command(self) -> str | None:
        if self.rule is None or not self.a.source.restores_by_name:
            return None
        # Where the other side wants the optimizer's state too, the copy must keep it.
        wants_state = any(match.ours.variable.role in OPTIMIZER_ROLES for match in self.renamed)
        keep = ["--keep", "*"] if wants_state else []
        return command_line("strip", self.a.path, "--rename", self.rule, *keep, "-o", "OUT")


def _with_values(row: Pair, found: Measured, ignore_dtype: bool) -> Pair:
    distance = found.distance
    is_as_stored = (found.dtype, found.other_dtype) == (row.dtype, row.other_dtype)
    is_retyped = Change.DTYPE in row.changes if is_as_stored else found.dtype != found.other_dtype
    changes = []
    if found.is_reshaped:
        changes.append(Change.SHAPE)
    if is_retyped and not ignore_dtype:
        changes.append(Change.DTYPE)
    if found.is_stored_differently or (distance and distance.differing):
        changes.append(Change.VALUES)
    row = row._replace(
        changes=tuple(changes),
        dtype=found.dtype,
        other_dtype=found.other_dtype,
        shape=found.shape,
        other_shape=found.other_shape,
    )
    if distance is None:
        return row
    return row._replace(
        differing=distance.differing,
        max_abs=distance.max_abs,
        mean_abs=distance.mean_abs,
        relative_norm=distance.relative_norm,
    )


def by_size_of_change(difference: Difference) -> Difference:
    """First a change to or from NaN or Inf, then what has no relative size, then the rest from the largest down."""

    def rank(pair: Pair) -> tuple[int, float]:
        if pair.max_abs is not None and not isfinite(pair.max_abs):
            return 0, -(pair.differing or 0)
        if pair.relative_norm is None or isnan(pair.relative_norm):
            return 1, -(pair.max_abs or 0)
        return 2, -pair.relative_norm

    return difference._replace(changed=sorted(difference.changed, key=rank))


def with_averages_note(
    difference: Difference, a: Checkpoint, b: Checkpoint, averaged: Callable[[], Difference]
) -> Difference:
    """Says so if one side holds the other's moving averages. `averaged` compares the two with those in place."""
    a_has_averages = bool(a.rows_with_role(Role.AVERAGE))
    weights_differ = any(row.differing and row.role in INFERENCE_ROLES for row in difference.changed)
    if not weights_differ or a_has_averages == bool(b.rows_with_role(Role.AVERAGE)):
        return difference
    try:
        changed = averaged().changed
    except CkptError:
        return difference
    if any(row.role in INFERENCE_ROLES for row in changed):
        return difference
    holder, other = ("B", "A") if a_has_averages else ("A", "B")
    note = f"{holder} holds {other}'s moving averages: with --ema use, the values of the paired weights are equal."
    return difference._replace(notes=[*difference.notes, note])


def _aligned(side: Checkpoint, other: Checkpoint) -> Checkpoint:
    if other.source.holds_constants:
        return side
    source = side.source.aligned_with(other.source.entries)
    return side if source is side.source else classified(source)


def _items(side: Checkpoint, other: Checkpoint, ema: str | None) -> list[Item]:
    """`ema` applies to each side that has averages. If neither has any, the plan says so."""
    only_other_has_averages = not side.rows_with_role(Role.AVERAGE) and other.rows_with_role(Role.AVERAGE)
    items = plan(side, side.select("global"), ema=None if only_other_has_averages else ema)
    former = side.columns.former_labels
    if not former:
        return items
    return [item._replace(former_label=former.get(item.variable.name, "")) for item in items]


def _names(side: Checkpoint, rows: Sequence[int]) -> set[str]:
    return {side.source.entries.names[row] for row in rows}


def _is_weight(side: Side, item: Item) -> bool:
    """A frozen graph lacks the training state, and has constants of its own for shapes and arithmetic."""
    variable = item.variable
    if not side.source.holds_constants:
        return variable.role in INFERENCE_ROLES
    # A constant that its author did not name is called after its op.
    return side.holds_reals(item.key) and variable.elements > 1 and "Const" not in variable.name


def _unmatched(items: list[Item]) -> list[Unmatched]:
    rows = []
    for item in sorted(items, key=lambda item: natural_key(item.label)):
        v = item.variable
        rows.append(Unmatched(v.name, item.label, v.dtype, v.shape, v.bytes, v.role, v.scope))
    return rows


def _sizes(a: Side, ours: list[Item], b: Side, theirs: list[Item]) -> list[RoleChange]:
    before = _bytes_by_role(a, ours)
    after = _bytes_by_role(b, theirs)
    return [RoleChange(role, before[role], after[role]) for role in Role if role in before or role in after]


def _bytes_by_role(side: Side, items: list[Item]) -> Counter[Role]:
    sizes: Counter[Role] = Counter()
    for variable in side.checkpoint.distinct(side.variables_with_parts(items)):
        sizes[variable.role] += variable.bytes or 0
    return sizes
