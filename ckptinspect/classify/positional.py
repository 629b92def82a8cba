"""Tying a Keras optimizer's numbered variables to the weights, by their order and shapes."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from enum import Enum, auto
from math import prod
from typing import NamedTuple

from ckptinspect.classify import optimizers
from ckptinspect.classify.adapter_slots import AdaptedOwners, find_adapters
from ckptinspect.classify.ledger import Ledger
from ckptinspect.classify.muon_lists import muon_readings
from ckptinspect.classify.resemblance import Resemblance
from ckptinspect.classify.slot_lists import (
    ACCUMULATOR,
    AVERAGE,
    AVERAGE_OR_ACCUMULATOR,
    Reading,
    layouts_to_try,
    readings,
)
from ckptinspect.classify.slot_owners import Layer, owners_for, whole_layer_owners
from ckptinspect.errors import CkptError
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role
from ckptinspect.model.style import Style

_TENSORS_JUDGED = 4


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
        if optimizer.name == "muon":
            in_order = list(map(ledger.shape, weights))
            found += [reading for passes in layouts for reading in muon_readings(shapes, passes, in_order)]
        # Adapters that a config records come first: a stored weight may have an adapter's shape by chance.
        if ledger.adapters and _match_with_adapters(ledger, optimizer, found, layers):
            return True
        possible = [reading for reading in found if Counter(reading.weights) <= available]
        if possible:
            best = _best_reading(ledger, optimizer, possible, layers)
            _record(ledger, optimizer, best, owners_for(ledger, best.weights, layers), layers)
            return True
        if _match_with_adapters(ledger, optimizer, found, layers):
            return True
    return False


def _best_reading(
    ledger: Ledger, optimizer: OptimizerList, possible: list[Reading], layers: Sequence[Layer]
) -> Reading:
    """The one that explains the most. Without a config, the values show where any averages end."""
    best = max(possible, key=lambda reading: (len(reading.slots), len(reading.weights)))
    rivals = [reading for reading in possible if len(reading.slots) == len(best.slots)]
    if optimizer.options is not None or all(reading.weights == best.weights for reading in rivals):
        return best
    ledger.trained_is_uncertain = True
    rivals = [reading for reading in rivals if _fills_a_pass(reading)]
    keys = optimizer.keys[best.start :][: max((len(reading.weights) for reading in rivals), default=0)]
    resemblance = _resemblance(ledger, layers)
    try:
        averages = [place for place, key in enumerate(keys) if resemblance.is_near_a_weight(key)]
    except CkptError:
        return best
    if not averages:
        return best
    covering = [reading for reading in rivals if len(reading.weights) > averages[-1]]
    return min(covering, key=lambda reading: len(reading.weights))


def _fills_a_pass(reading: Reading) -> bool:
    """Whether the list starts with one tensor for each weight, as it does with averages."""
    return all(slot.name == reading.slots[0].name for slot in reading.slots[: len(reading.weights)])


def _resemblance(ledger: Ledger, layers: Sequence[Layer]) -> Resemblance:
    return Resemblance(ledger.source, [key for layer in layers for key in layer.keys])


def _match_with_adapters(
    ledger: Ledger, optimizer: OptimizerList, found: list[Reading], layers: Sequence[Layer]
) -> bool:
    """The reading with the fewest weights goes first: others take each adapter's slots for several adapters."""
    for reading in sorted(found, key=lambda reading: len(reading.weights)):
        adapted = find_adapters(ledger, reading.weights, layers)
        if adapted is not None:
            _record(ledger, optimizer, reading, adapted.owners, layers)
            _record_adapters(ledger, optimizer, reading, adapted)
            return True
    return False


def _record_adapters(ledger: Ledger, optimizer: OptimizerList, reading: Reading, adapted: AdaptedOwners) -> None:
    recorded = {adapter.kernel for adapter in ledger.adapters}
    for adapter in adapted.adapters.values():
        if adapter.kernel is None or adapter.kernel not in recorded:
            ledger.add_adapter(adapter)
    for key, slot in zip(optimizer.keys[reading.start :], reading.slots, strict=False):
        for first_place, matrix in ((slot.weight, "a"), (slot.weight - 1, "b")):
            kernel = adapted.adapters[first_place].kernel if first_place in adapted.adapters else None
            if kernel is not None:
                scope = ledger.source.naming.scope_of(ledger.labels.get(kernel, kernel))
                ledger.scopes[key] = scope
                ledger.labels[key] = f"{scope}/lora_{matrix}/{ledger.slot_names[key]}"
                ledger.former_labels[key] = key


def match_in_part(ledger: Ledger, optimizer: OptimizerList, layers: Sequence[Layer]) -> None:
    """Where some trained weights are not in the file, and nothing explains why."""
    ledger.trained_is_uncertain = True
    optimizer = optimizer._replace(options=optimizer.options or ())
    shapes = [ledger.shape(key) for key in optimizer.keys]
    for passes in next(layouts_to_try(optimizer.name, optimizer.options, optimizer.style)):
        for reading in readings(shapes, passes):
            if any(reading.weights):
                _record(ledger, optimizer, reading, whole_layer_owners(ledger, reading.weights, layers), layers)
                return


def meant_for(optimizer_path: str, path: str) -> bool:
    """Whether the optimizer's name points at this part of the model, as `d_optimizer` does at `discriminator`."""
    stem = re.sub(r"(?i)_?opt(?:im\w*)?_?", "", optimizer_path.rpartition("/")[2])
    return bool(stem) and any(part.startswith(stem) for part in path.split("/")[:2] if part != "layers")


def decide_unmatched(ledger: Ledger, keys: Sequence[str], evidence: Evidence, *, may_be_averages: bool = False) -> None:
    """Whatever else is in an optimizer's list is its own, though we cannot say for which weight."""
    undecided = ledger.undecided(keys)
    tensors = [key for key in undecided if not ledger.is_scalar(key)]
    if may_be_averages:
        for key in _first_pass(ledger, tensors, keys):
            ledger.decide(key, Role.AVERAGE, evidence)
    for key in undecided:
        ledger.decide(key, Role.OPTIMIZER if ledger.is_scalar(key) else Role.SLOT, evidence)


def _first_pass(ledger: Ledger, tensors: list[str], own_keys: Sequence[str]) -> list[str]:
    """Averages lead the list, one for each weight. So they end, at the latest, where a shape comes once too often."""
    own = set(own_keys)
    left = Counter(ledger.shape(key) for key in ledger.entries if key not in own)
    for place, key in enumerate(tensors):
        shape = ledger.shape(key)
        if shape in left:
            if not left[shape]:
                return tensors[:place]
            left[shape] -= 1
    return tensors


def _record(
    ledger: Ledger, optimizer: OptimizerList, reading: Reading, owners: Sequence[str | None], layers: Sequence[Layer]
) -> None:
    keys = optimizer.keys[reading.start :]
    roles = {AVERAGE: Role.AVERAGE, AVERAGE_OR_ACCUMULATOR: Role.AVERAGE if ledger.source.has_values else Role.UNKNOWN}
    first_slot = reading.slots[0].name
    doubtful = None
    if _fills_a_pass(reading) and (optimizer.options is None or first_slot == AVERAGE_OR_ACCUMULATOR):
        # Averages, accumulators and a lone momentum lie alike in the list. Only their values differ.
        verdict = _judge_first_pass(ledger, keys, owners, layers)
        if verdict is _FirstPass.SLOTS and first_slot != AVERAGE:
            roles[first_slot] = Role.SLOT
        elif verdict is not _FirstPass.UNREAD:
            roles[first_slot] = Role.AVERAGE
        if verdict in (_FirstPass.DOUBTFUL, _FirstPass.SLOTS) and roles[first_slot] is Role.AVERAGE:
            # An average without an owner is the safe guess: `strip` keeps it, and `--ema use` refuses.
            doubtful = first_slot
    for key, slot in zip(keys, reading.slots, strict=False):
        role = roles.get(slot.name, Role.SLOT)
        owner = None if role is Role.UNKNOWN or slot.name == doubtful else owners[slot.weight]
        ledger.attach(key, owner, Evidence.ORDER, _slot_label(slot.name, role), role)
        if owner is not None:
            # Keras averages only what it trains.
            ledger.decide(owner, Role.TRAINABLE, Evidence.ORDER)
    decide_unmatched(ledger, optimizer.keys, Evidence.ORDER)


class _FirstPass(Enum):
    AVERAGES = auto()
    SLOTS = auto()
    DOUBTFUL = auto()
    UNREAD = auto()


def _judge_first_pass(
    ledger: Ledger, keys: Sequence[str], owners: Sequence[str | None], layers: Sequence[Layer]
) -> _FirstPass:
    """By its largest tensors."""
    owned = [key for key, owner in zip(keys, owners, strict=False) if owner]
    largest = sorted(owned, key=lambda key: prod(ledger.shape(key)), reverse=True)[:_TENSORS_JUDGED]
    if not largest:
        return _FirstPass.UNREAD
    matrices = [key for key in largest if len(ledger.shape(key)) > 1]
    resemblance = _resemblance(ledger, layers)
    try:
        if any(map(resemblance.is_near_a_weight, matrices or largest)):
            return _FirstPass.AVERAGES
        # A matrix starts at random values, so its average is near it from the first step.
        if not matrices and any(map(resemblance.follows_a_weight, largest)):
            return _FirstPass.DOUBTFUL
    except CkptError:
        return _FirstPass.UNREAD
    return _FirstPass.SLOTS


def _slot_label(slot: str, role: Role) -> str:
    if role is Role.AVERAGE:
        return AVERAGE
    if slot == AVERAGE_OR_ACCUMULATOR:
        return ACCUMULATOR
    return slot.removeprefix("muon_")
