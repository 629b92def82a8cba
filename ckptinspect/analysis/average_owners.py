"""Confirming which weight a moving average belongs to, where only the order of an optimizer's list says so.

Order can mix up weights of one shape. So each average needs one of these, and the values must not speak against it:

- The values: it equals one weight, or varies with one weight far more closely than with any other.
- The layer: the average beside it belongs to the same layer's other weight, as a bias goes with its kernel.
- The record: every weight of its shape has an average, and the file records the order of them all.
- Elimination: it is the last average of its shape, and one such weight is left.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from math import log
from typing import TYPE_CHECKING

import numpy as np

from ckptinspect.classify.resemblance import sample
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import INFERENCE_ROLES, Role
from ckptinspect.model.variable import Variable
from ckptinspect.text import some_of

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array

_SAMPLE_ELEMENTS = 4096
# The logarithm of the odds against chance that we ask for: about 20,000 to 1.
_LEAST_LOG_ODDS = 10
# Closeness is -log(1 - r^2), for a correlation r. A lead of this size leaves a quarter as much unexplained.
_CLEAR_LEAD = log(4)
_RELATED = -log(1 - 0.5**2)
_SMALLEST_RESIDUAL = 1e-12


class UnconfirmedError(Exception):
    """The values do not show which weight some average belongs to."""


def confirmed_owners(checkpoint: Checkpoint, averages: Sequence[Variable]) -> dict[str, str]:
    """The key of each average's weight, by the average's key."""
    return _Matching(checkpoint, averages).owners()


class _OneType:
    """The averages and the weights of one dtype and shape, with how closely each pair varies together."""

    def __init__(self, checkpoint: Checkpoint, averages: list[Variable], weights: list[Variable]) -> None:
        self.averages = averages
        self.weights = weights
        average_values = np.stack([sample(checkpoint.source, v.name, _SAMPLE_ELEMENTS) for v in averages])
        weight_values = np.stack([sample(checkpoint.source, v.name, _SAMPLE_ELEMENTS) for v in weights])
        self.are_all_zero = not average_values.any()
        self._average_bytes = [values.tobytes() for values in average_values]
        self._weight_bytes = [values.tobytes() for values in weight_values]
        # Distance is not enough: every norm's scale is near 1, and a frozen one is the nearest.
        correlation = (_standardised(average_values) @ _standardised(weight_values).T).clip(0, 1)
        self._closeness = -np.log((1 - correlation**2).clip(_SMALLEST_RESIDUAL))
        self._log_odds_per_closeness = (average_values.shape[1] - 2) / 2
        self._least_log_odds = _LEAST_LOG_ODDS + log(len(averages) * len(weights))

    def _weights_with(self, values: bytes) -> list[Variable]:
        return [weight for weight, own in zip(self.weights, self._weight_bytes, strict=True) if own == values]

    def equal_to(self, number: int) -> list[Variable]:
        return self._weights_with(self._average_bytes[number])

    def chosen_by_values(self, number: int) -> list[Variable]:
        """The weight that this average clearly follows, with any that equal it. Empty if none stands out."""
        equal = self.equal_to(number)
        if equal:
            return equal
        closeness = self._closeness[number]
        best = int(closeness.argmax())
        best_values = self._weight_bytes[best]
        rivals = [value for value, own in zip(closeness, self._weight_bytes, strict=True) if own != best_values]
        second = max(rivals, default=0)
        lead = closeness[best] - second
        if self._is_beyond_chance(lead) and lead >= min(second, _CLEAR_LEAD):
            return self._weights_with(best_values)
        return []

    def related_to(self, number: int) -> list[Variable]:
        pairs = zip(self.weights, self._closeness[number], strict=True)
        return [weight for weight, value in pairs if value >= _RELATED and self._is_beyond_chance(value)]

    def _is_beyond_chance(self, closeness: float) -> bool:
        return bool(closeness * self._log_odds_per_closeness >= self._least_log_odds)


def _standardised(rows: Array) -> Array:
    """Each row around its mean, at length 1. A row that is constant or not finite becomes zeros."""
    with np.errstate(all="ignore"):
        centred = rows - rows.mean(axis=1, keepdims=True)
        scaled: Array = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    return np.where(np.isfinite(scaled), scaled, 0)


class _Matching:
    """`_owners` grows as one kind of confirmation after another is applied."""

    def __init__(self, checkpoint: Checkpoint, averages: Sequence[Variable]) -> None:
        self._checkpoint = checkpoint
        self._averages = averages
        self._owners: dict[str, Variable] = {}
        self._taken: set[str] = set()
        self._by_values: dict[str, list[Variable]] = {}
        weights = [weight for weight in checkpoint.with_role(*INFERENCE_ROLES) if _could_train(weight)]
        self._in_layers = {self._place_in_layer(weight): weight for weight in weights}
        weights_by_type = _by_type(weights)
        self._types = []
        for tensor_type, alike in _by_type(averages).items():
            if tensor_type not in weights_by_type:
                raise UnconfirmedError(f"no trained weight has the shape of {alike[0].name}")
            self._types.append(_OneType(checkpoint, alike, weights_by_type[tensor_type]))

    def owners(self) -> dict[str, str]:
        if all(one_type.are_all_zero for one_type in self._types):
            raise UnconfirmedError("its moving averages are all zero, as they are before the first step")
        for one_type in self._types:
            for number, average in enumerate(one_type.averages):
                self._by_values[average.name] = one_type.chosen_by_values(number)
        for one_type in self._types:
            self._use_values(one_type)
            self._use_record(one_type)
        count = -1
        while count < len(self._owners):
            count = len(self._owners)
            self._use_layers()
            for one_type in self._types:
                self._use_elimination(one_type)
        for one_type in self._types:
            self._use_equal_weights(one_type)
            self._require_all(one_type)
        return {key: owner.name for key, owner in self._owners.items()}

    def _settle(self, average: Variable, owner: Variable) -> None:
        earlier = self._owners.get(average.name)
        if earlier == owner:
            return
        by_values = self._by_values[average.name]
        if earlier is not None or owner.name in self._taken or (by_values and owner not in by_values):
            raise UnconfirmedError(
                f"the order and the values disagree on whether {average.name} is the average of {owner.label}"
            )
        self._owners[average.name] = owner
        self._taken.add(owner.name)

    def _guess(self, average: Variable) -> Variable:
        return self._checkpoint.by_name[average.slot_of or ""]

    def _use_values(self, one_type: _OneType) -> None:
        for average in one_type.averages:
            if len(self._by_values[average.name]) == 1:
                self._settle(average, self._by_values[average.name][0])

    def _use_record(self, one_type: _OneType) -> None:
        source = self._checkpoint.source
        lists = {self._place_in_layer(average)[0] for average in one_type.averages}
        if len(lists) > 1 or set(map(self._guess, one_type.averages)) != set(one_type.weights):
            return
        if all(source.records_order_of(weight.name) for weight in one_type.weights):
            for average in one_type.averages:
                self._settle(average, self._guess(average))

    def _use_layers(self) -> None:
        for first, second in zip(self._averages, self._averages[1:], strict=False):
            self._follow(first, second)
            self._follow(second, first)

    def _follow(self, known: Variable, neighbour: Variable) -> None:
        """If order gave both to one layer and the first belongs to another layer, the second goes with it."""
        if known.name not in self._owners or neighbour.name in self._owners:
            return
        guessed_layer, guessed_part = self._place_in_layer(self._guess(known))
        neighbours_layer, neighbours_part = self._place_in_layer(self._guess(neighbour))
        layer, part = self._place_in_layer(self._owners[known.name])
        # In a layer that we do not know, a variable has only a number, and may not train at all.
        if guessed_layer != neighbours_layer or part != guessed_part or part.isdigit():
            return
        owner = self._in_layers.get((layer, neighbours_part))
        if owner is not None and owner.shape == neighbour.shape and owner.dtype == neighbour.dtype:
            self._settle(neighbour, owner)

    def _place_in_layer(self, variable: Variable) -> tuple[str, str]:
        naming = self._checkpoint.naming
        return naming.scope_of(variable.name), naming.leaf_of(variable.label).partition("#")[0]

    def _use_elimination(self, one_type: _OneType) -> None:
        averages = [average for average in one_type.averages if average.name not in self._owners]
        weights = [weight for weight in one_type.weights if weight.name not in self._taken]
        if len(averages) == 1 and len(weights) == 1:
            self._settle(averages[0], weights[0])

    def _use_equal_weights(self, one_type: _OneType) -> None:
        """An average that equals several weights changes none of them, so any of them will do."""
        for number, average in enumerate(one_type.averages):
            free = [weight for weight in one_type.equal_to(number) if weight.name not in self._taken]
            if free and average.name not in self._owners:
                self._settle(average, free[0])

    def _require_all(self, one_type: _OneType) -> None:
        left = [weight for weight in one_type.weights if weight.name not in self._taken]
        for number, average in enumerate(one_type.averages):
            possible = left
            if average.name in self._owners:
                # An average lags, so it can be closer to a frozen copy of the starting point than to its own weight.
                rivals = [weight for weight in one_type.related_to(number) if weight in left]
                if not rivals or one_type.equal_to(number):
                    continue
                possible = [self._owners[average.name], *rivals]
            names = some_of(weight.label for weight in possible or one_type.weights)
            raise UnconfirmedError(
                f"the file does not show which weight {average.name} is the average of: it could be any of {names}"
            )


def _could_train(weight: Variable) -> bool:
    return weight.role is not Role.STATE or weight.evidence not in (Evidence.CONFIG, Evidence.LAYER, Evidence.DTYPE)


def _by_type(variables: Sequence[Variable]) -> dict[tuple[str, tuple[int, ...]], list[Variable]]:
    groups = defaultdict(list)
    for variable in variables:
        groups[variable.dtype, variable.shape].append(variable)
    return dict(groups)
