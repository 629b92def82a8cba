"""Tying a Keras optimizer's numbered variables to the weights, by their order and shapes."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import dropwhile
from math import prod
from typing import NamedTuple

from ckptinspect.classify import optimizers
from ckptinspect.classify.adapter_slots import AdaptedOwners, find_adapters
from ckptinspect.classify.ledger import Ledger
from ckptinspect.classify.muon_lists import muon_readings
from ckptinspect.classify.resemblance import Pass, Resemblance
from ckptinspect.classify.slot_lists import (
    ACCUMULATOR,
    AVERAGE,
    AVERAGE_OR_ACCUMULATOR,
    Reading,
    layouts_to_try,
    readings,
)
from ckptinspect.classify.slot_owners import Layer, owners_for, whole_layer_owners
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role
from ckptinspect.model.style import Style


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
        found = _after_the_learning_rate(found, optimizer.style)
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


def _after_the_learning_rate(found: list[Reading], style: Style) -> list[Reading]:
    """Keras 3's second variable is the learning rate, unless a schedule sets it. It looks like a scalar's slot."""
    if style is not Style.KERAS3:
        return found
    return [reading for reading in found if reading.start > 1 or reading.weights[0]]


def _best_reading(
    ledger: Ledger, optimizer: OptimizerList, possible: list[Reading], layers: Sequence[Layer]
) -> Reading:
    """The one that explains the most. Without a config, the values show where any averages end."""
    best = max(possible, key=lambda reading: (len(reading.slots), len(reading.weights)))
    if optimizer.options is not None:
        return best
    if len({sum(map(prod, filter(None, reading.weights))) for reading in possible}) > 1:
        ledger.trained_is_uncertain = True
    rivals = [reading for reading in possible if len(reading.slots) == len(best.slots)]
    with_a_pass = list(filter(_fills_a_pass, rivals))
    if len(with_a_pass) == len(rivals) and all(reading.weights == best.weights for reading in rivals):
        return best
    keys = optimizer.keys[best.start :]
    longest = max((len(reading.weights) for reading in with_a_pass), default=0)
    least, most = _resemblance(ledger, layers).count_averages(keys[:longest])
    fitting = [reading for reading in with_a_pass if least <= len(reading.weights) <= most]
    lengths = {len(reading.weights) for reading in fitting}
    if not least or len(lengths) != 1:
        _keep_as_averages(ledger, keys[: max(lengths, default=most)])
    return max(fitting, key=lambda reading: len(reading.weights), default=best)


def _fills_a_pass(reading: Reading) -> bool:
    """Whether the list starts with one tensor for each weight, as it does with averages."""
    return all(slot.name == reading.slots[0].name for slot in reading.slots[: len(reading.weights)])


def _resemblance(ledger: Ledger, layers: Sequence[Layer]) -> Resemblance:
    """With the weights that another optimizer has taken, perhaps wrongly."""
    return Resemblance(ledger, ledger.weights.union(*(layer.keys for layer in layers)))


def _keep_as_averages(ledger: Ledger, keys: Sequence[str]) -> None:
    """An average without an owner is the safe guess: `strip` keeps it, and `--ema use` refuses."""
    for key in keys:
        ledger.decide(key, Role.AVERAGE, Evidence.ORDER)


def keep_possible_averages(ledger: Ledger, optimizer: OptimizerList) -> None:
    """For a list that fits no layout, and has no config to say whether it holds averages."""
    keys = list(dropwhile(ledger.is_scalar, optimizer.keys))
    _keep_as_averages(ledger, keys[: Resemblance(ledger, ledger.weights).count_averages(keys).most])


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
    """The rest of an optimizer's list is optimizer state, although the owners are unknown."""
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
    if _fills_a_pass(reading) and (optimizer.options is None or first_slot == AVERAGE_OR_ACCUMULATOR):
        # Averages, accumulators and a single momentum look the same in the list. Only their values differ.
        owned = [key for key, owner in zip(keys, owners, strict=False) if owner]
        verdict = _resemblance(ledger, layers).judge_pass(owned)
        if verdict is Pass.AVERAGES:
            roles[first_slot] = Role.AVERAGE
        elif verdict is Pass.SLOTS:
            roles[first_slot] = Role.SLOT
        elif verdict is Pass.DOUBTFUL:
            _keep_as_averages(ledger, keys[: len(owners)])
    for key, slot in zip(keys, reading.slots, strict=False):
        role = roles.get(slot.name, Role.SLOT)
        owner = None if role is Role.UNKNOWN else owners[slot.weight]
        ledger.attach(key, owner, Evidence.ORDER, _slot_label(slot.name, role), role)
        if owner is not None:
            # Keras averages only what it trains.
            ledger.decide(owner, Role.TRAINABLE, Evidence.ORDER)
    decide_unmatched(ledger, optimizer.keys, Evidence.ORDER)


def _slot_label(slot: str, role: Role) -> str:
    if role is Role.AVERAGE:
        return AVERAGE
    if slot == AVERAGE_OR_ACCUMULATOR:
        return ACCUMULATOR
    return slot.removeprefix("muon_")
