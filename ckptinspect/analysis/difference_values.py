"""Measuring the pairs of a comparison by their real values."""

from collections.abc import Sequence
from decimal import ROUND_UP, Context
from math import isfinite, prod, sqrt
from typing import NamedTuple

from ckptinspect.analysis.difference_sides import Side, may_be_codes
from ckptinspect.analysis.pairing import Match
from ckptinspect.model.dtypes import Kind, Shape
from ckptinspect.model.plan import Item
from ckptinspect.model.quantization import Decoding
from ckptinspect.model.roles import INFERENCE_ROLES
from ckptinspect.progress import Meter, Progress
from ckptinspect.values.distance import Distance, Operand, Tolerance, distances

# Half of the step between two neighbours of the type, rounded up. Near zero, float16's steps stop shrinking.
_ROUNDING = {"float16": "--rtol 0.0005 --atol 3e-8", "bfloat16": "--rtol 0.004"}


class Measured(NamedTuple):
    """A pair's types and shapes as real values, and how far apart these are."""

    dtype: str
    other_dtype: str
    shape: Shape
    other_shape: Shape
    is_reshaped: bool
    # None if the values were not compared.
    distance: Distance | None = None
    # For weights without real values: both sides store them alike, with other codes or scales.
    is_stored_differently: bool = False


class ValueComparison:
    """Compares the values of two sides."""

    def __init__(self, a: Side, b: Side, tolerance: Tolerance, progress: Progress | None) -> None:
        self.a = a
        self.b = b
        self.tolerance = tolerance
        self.progress = progress

    def measure(self, matches: Sequence[Match], reshaped: Sequence[bool]) -> list[Measured]:
        """`reshaped` tells for each match whether its stored shapes differ."""
        results = []
        operands = {}
        for place, match in enumerate(matches):
            ours, theirs = self._operands(match)
            result = self._described(match, ours, theirs, reshaped[place])
            if _lacks_real_values(self.a, ours) or _lacks_real_values(self.b, theirs):
                result = self._as_stored(match, result)
            elif not result.is_reshaped:
                operands[place] = (ours, theirs)
            results.append(result)
        meter = Meter(self.progress, sum(self.a.source.entries.size(ours.key) for ours, _ in operands.values()))
        found = distances(self.a.source, self.b.source, list(operands.values()), self.tolerance, meter)
        for place, distance in zip(operands, found, strict=True):
            if distance is not None and not (distance.max_abs and self._has_lost_its_scales(*operands[place])):
                results[place] = results[place]._replace(distance=distance)
        return results

    def relative_error(self, matches: Sequence[Match], results: Sequence[Measured]) -> float | None:
        """Over the weights that were compared. Counters and optimizer state would drown them."""
        gaps = []
        norms = []
        for (ours, theirs), result in zip(matches, results, strict=True):
            is_weight = ours.variable.role in INFERENCE_ROLES and theirs.variable.role in INFERENCE_ROLES
            is_measured = result.distance is not None and result.distance.max_abs is not None
            if result.distance and is_measured and is_weight and self.a.holds_reals(ours.key):
                gaps.append(result.distance.gap_squares)
                norms.append(result.distance.first_squares)
        if sum(norms):
            return sqrt(sum(gaps) / sum(norms))
        return 0.0 if gaps and not any(gaps) else None

    def _operands(self, match: Match) -> tuple[Operand, Operand]:
        """A side whose packing lost the shape takes it from the other."""
        ours, theirs = match
        their_decoding = self.b.decoding(theirs.key, _real_shape(self.a, ours, self.a.decoding(ours.key, None)))
        our_decoding = self.a.decoding(ours.key, _real_shape(self.b, theirs, their_decoding))
        return Operand(ours.key, our_decoding), Operand(theirs.key, their_decoding)

    def _described(self, match: Match, ours: Operand, theirs: Operand, is_reshaped: bool) -> Measured:
        shape = (ours.decoding or match.ours.variable).shape
        other_shape = (theirs.decoding or match.theirs.variable).shape
        if ours.decoding or theirs.decoding:
            is_reshaped = shape != other_shape
        dtype = ours.decoding.dtype if ours.decoding else None
        other_dtype = theirs.decoding.dtype if theirs.decoding else None
        return Measured(
            dtype or match.ours.variable.dtype,
            other_dtype or match.theirs.variable.dtype,
            shape,
            other_shape,
            is_reshaped,
        )

    def _as_stored(self, match: Match, result: Measured) -> Measured:
        """Without real values, only the very same codes and scales are known to be equal."""
        ours = _stored_keys(self.a, match.ours.key)
        theirs = _stored_keys(self.b, match.theirs.key)
        if _types(self.a, ours) != _types(self.b, theirs):
            # A packed shape says nothing about the real one.
            counts = {match.ours.variable.parameters, match.theirs.variable.parameters}
            is_packed = any(item.variable.parameters != prod(item.variable.shape) for item in match)
            is_resized = len(counts) == 2 and None not in counts
            return result._replace(is_reshaped=is_resized if is_packed else result.is_reshaped)
        pairs = [(Operand(one), Operand(other)) for one, other in zip(ours, theirs, strict=True)]
        found = list(distances(self.a.source, self.b.source, pairs, Tolerance(0, 0), Meter(None, 0)))
        variable = match.ours.variable
        result = Measured(variable.dtype, variable.dtype, variable.shape, variable.shape, is_reshaped=False)
        if any(distance and distance.differing for distance in found):
            return result._replace(is_stored_differently=True)
        return result if None in found else result._replace(distance=Distance(0))

    def _has_lost_its_scales(self, ours: Operand, theirs: Operand) -> bool:
        """Whether one side has bare integers where the other has a matrix of real numbers."""
        for side, operand, other, partner in ((self.a, ours, self.b, theirs), (self.b, theirs, self.a, ours)):
            entry = side.source.entries[operand.key]
            if operand.decoding is None and entry.dtype.kind is Kind.INTEGER and other.holds_reals(partner.key):
                return partner.decoding is not None or may_be_codes(entry.dtype, entry.shape)
        return False


def tolerance_notes(changed: Sequence[Measured], *, ignore_dtype: bool) -> list[str]:
    """Where types differ: the options under which the values count as equal."""
    retyped = [
        (found.distance, (found.dtype, found.other_dtype))
        for found in changed
        if found.dtype != found.other_dtype and found.distance and found.distance.max_abs is not None
    ]
    if not retyped:
        return []
    flag = "" if ignore_dtype else "--ignore-dtype "
    if not any(distance.differing for distance, _ in retyped):
        return ["The values with a different dtype are within the tolerances. Add --ignore-dtype to accept them."]
    # Only these count: a tolerance for the other variables would hide a change that the new type does not explain.
    largest = max(distance.max_abs or 0 for distance, _ in retyped)
    if not isfinite(largest):
        return ["One side has NaN or Inf where the other does not, so they differ at any tolerance."]
    needed = float(Context(prec=2, rounding=ROUND_UP).create_decimal(largest))
    notes = [f"The values with a different dtype would count as equal with {flag}--atol {needed:g}."]
    for dtype, options in _ROUNDING.items():
        if any(distance.differing and dtype in types for distance, types in retyped):
            notes.append(f"If the only change is a cast to {dtype}, the values count as equal with {flag}{options}.")
    return notes


def _real_shape(side: Side, item: Item, decoding: Decoding | None) -> Shape | None:
    if decoding is not None:
        return decoding.shape
    return None if item.key in side.weights else item.variable.shape


def _lacks_real_values(side: Side, operand: Operand) -> bool:
    return operand.key in side.weights and operand.decoding is None


def _stored_keys(side: Side, key: str) -> list[str]:
    """The codes and then their parts, in an order that does not depend on the format."""
    labels = side.checkpoint.columns.labels
    return [key, *sorted(side.parts_of(key), key=lambda part: labels[side.source.entries.row_of[part]])]


def _types(side: Side, keys: list[str]) -> list[tuple[str, Shape]]:
    return [(side.source.entries.dtype(key).name, side.source.entries.shape(key)) for key in keys]
