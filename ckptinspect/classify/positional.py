"""Tying a Keras optimizer's numbered variables to the weights, by their order and shapes."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from math import prod
from typing import NamedTuple

from ckptinspect.classify import optimizers
from ckptinspect.classify.ledger import Ledger
from ckptinspect.classify.resemblance import resembles
from ckptinspect.classify.slot_lists import (
    ACCUMULATOR,
    AVERAGE,
    AVERAGE_OR_ACCUMULATOR,
    Reading,
    layouts_to_try,
    readings,
)
from ckptinspect.classify.slot_owners import Layer, owners_for
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role
from ckptinspect.model.style import Style

_MOST_WEIGHTS_COMPARED = 8


class OptimizerList(NamedTuple):
    """An optimizer's variables in its own order, with what the files say of it."""

    keys: Sequence[str]
    style: Style
    name: str | None = None
    # The options that the config switches on. None without a config.
    options: Collection[str] | None = None


def match(ledger: Ledger, optimizer: OptimizerList, layers: Sequence[Layer]) -> bool:
    """Give a role to each of its variables, if some layout explains them as slots of weights in `layers`."""
    shapes = [ledger.shape(key) for key in optimizer.keys]
    weights = [key for layer in layers for key in layer.keys]
    available = Counter(map(ledger.shape, weights))
    embeddings = {ledger.shape(key) for key in weights if optimizers.is_embedding(ledger.plain_name(key))}
    for layouts in layouts_to_try(optimizer.name, optimizer.options, optimizer.style):
        found = [reading for passes in layouts for reading in readings(shapes, passes, embeddings)]
        possible = [reading for reading in found if Counter(reading.weights) <= available]
        if possible:
            best = max(possible, key=lambda reading: (len(reading.slots), len(reading.weights)))
            _record(ledger, optimizer, best, layers)
            return True
    return False


def match_in_part(ledger: Ledger, optimizer: OptimizerList, layers: Sequence[Layer]) -> None:
    """Where some trained weights are not in the file: Keras saves a LoRA layer's pair merged into its kernel."""
    optimizer = optimizer._replace(options=optimizer.options or ())
    shapes = [ledger.shape(key) for key in optimizer.keys]
    for passes in next(layouts_to_try(optimizer.name, optimizer.options, optimizer.style)):
        for reading in readings(shapes, passes):
            if any(reading.weights):
                _record(ledger, optimizer, reading, layers)
                return


def meant_for(optimizer_path: str, path: str) -> bool:
    """Whether the optimizer's name points at this part of the model, as `d_optimizer` does at `discriminator`."""
    stem = re.sub(r"(?i)_?opt(?:im\w*)?_?", "", optimizer_path.rpartition("/")[2])
    return bool(stem) and any(part.startswith(stem) for part in path.split("/")[:2] if part != "layers")


def decide_unmatched(ledger: Ledger, keys: Sequence[str], evidence: Evidence, *, may_be_averages: bool = False) -> None:
    """Whatever else is in an optimizer's list is its own, though we cannot say for which weight."""
    for key in ledger.undecided(keys):
        if ledger.is_scalar(key):
            ledger.decide(key, Role.OPTIMIZER, evidence)
        else:
            ledger.decide(key, Role.UNKNOWN if may_be_averages else Role.SLOT, evidence)


def _record(ledger: Ledger, optimizer: OptimizerList, reading: Reading, layers: Sequence[Layer]) -> None:
    owners = owners_for(ledger, reading.weights, layers)
    keys = optimizer.keys[reading.start :]
    roles = {AVERAGE: Role.AVERAGE, AVERAGE_OR_ACCUMULATOR: Role.UNKNOWN}
    first_slot = reading.slots[0].name
    fills_a_pass = all(slot.name == first_slot for slot in reading.slots[: len(owners)])
    if fills_a_pass and (optimizer.options is None or first_slot == AVERAGE_OR_ACCUMULATOR):
        # Averages, accumulators and a lone momentum lie alike in the list. Only their values differ.
        are_averages = _are_averages(ledger, keys, owners)
        if are_averages is not None:
            roles[first_slot] = Role.AVERAGE if are_averages else Role.SLOT
    for key, slot in zip(keys, reading.slots, strict=False):
        role = roles.get(slot.name, Role.SLOT)
        owner = None if role is Role.UNKNOWN else owners[slot.weight]
        ledger.attach(key, owner, Evidence.ORDER, _slot_label(slot.name, role), role)
    decide_unmatched(ledger, optimizer.keys, Evidence.ORDER)


def _are_averages(ledger: Ledger, keys: Sequence[str], owners: Sequence[str | None]) -> bool | None:
    """Judged by the largest weight, and those of its shape. None if the values are not there."""
    weights = [owner for owner in owners if owner]
    largest = max(weights, key=lambda weight: prod(ledger.shape(weight)))
    same_shape = [weight for weight in weights if ledger.shape(weight) == ledger.shape(largest)]
    key = keys[owners.index(largest)]
    answers = [resembles(ledger.source, key, weight) for weight in same_shape[:_MOST_WEIGHTS_COMPARED]]
    return None if None in answers else any(answers)


def _slot_label(slot: str, role: Role) -> str:
    if role is Role.AVERAGE:
        return AVERAGE
    if slot == AVERAGE_OR_ACCUMULATOR:
        return ACCUMULATOR
    return slot.removeprefix("muon_")
