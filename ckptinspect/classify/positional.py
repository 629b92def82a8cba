"""Tying a Keras optimizer's numbered variables to the weights, by their order and shapes."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations
from math import prod
from typing import NamedTuple

from ckptinspect.classify.ledger import Ledger
from ckptinspect.classify.optimizers import OPTIMIZERS, Optimizer, Passes, Shape, slot_shape
from ckptinspect.errors import CkptError
from ckptinspect.formats import dtypes
from ckptinspect.model import Role
from ckptinspect.readers.source import Source

AVERAGE, ACCUMULATOR, _EITHER = "average", "gradient_accumulator", "average_or_accumulator"
_MOST_SCALARS = 8
_SAMPLE, _MOST_TWINS = 256, 8
# Keras 2.1 to 2.3 kept a stub in place of each amsgrad slot.
_OLD_ADAM: Passes = (("m",), ("v",), ("unused",))

Layers = Sequence[Sequence[str]]


class Unfamiliar(list[str]):
    """A layer that may train only some of its variables. Keras stores those first."""


class _Reading(NamedTuple):
    first: int
    weights: list[Shape]
    slots: list[tuple[str, int]]  # each variable's slot name, and its weight's place in `weights`


def match(
    ledger: Ledger,
    state: Sequence[str],
    layers: Layers,
    optimizer: str | None,
    options: Collection[str] | None,
    evidence: str,
) -> bool:
    """Give a role to each key in `state`, if some layout explains them as slots of weights in `layers`.

    `options` are those that the config switches on, or None without a config.
    """
    shapes = [ledger.entries[key].shape for key in state]
    weights = [key for layer in layers for key in layer]
    available = Counter(ledger.entries[key].shape for key in weights)
    labels = {ledger.entries[key].shape: "embedding" for key in weights if "embedding" in ledger.word(key).lower()}
    for layouts in _layouts(optimizer, options, ledger.style):
        readings = [
            r for passes in layouts for r in _readings(shapes, passes, labels) if Counter(r.weights) <= available
        ]
        if readings:
            best = max(readings, key=lambda reading: (len(reading.slots), len(reading.weights)))
            _record(ledger, state, best, owners_for(ledger, best.weights, layers), options is None, evidence)
            return True
    return False


def match_in_part(ledger: Ledger, state: Sequence[str], layers: Layers, name: str, options: Collection[str]) -> None:
    """Where some trained weights are not in the file: Keras saves a LoRA layer's pair merged into its kernel."""
    shapes = [ledger.entries[key].shape for key in state]
    for passes in next(_layouts(name, options, ledger.style)):
        for reading in (found for found in _readings(shapes, passes, {}) if any(found.weights)):
            _record(ledger, state, reading, owners_for(ledger, reading.weights, layers), False, "order")
            return


def meant_for(optimizer: str, path: str) -> bool:
    """Whether the optimizer's name points at this part of the model, as `d_optimizer` does at `discriminator`."""
    stem = re.sub(r"(?i)_?opt(?:im\w*)?_?", "", optimizer.rpartition("/")[2])
    return bool(stem) and any(part.startswith(stem) for part in path.split("/")[:2] if part != "layers")


def settle(ledger: Ledger, state: Sequence[str], may_hold_averages: bool, evidence: str) -> None:
    """Whatever else is in an optimizer's list is its own, though we cannot say for which weight."""
    for key in ledger.undecided(state):
        if not ledger.entries[key].shape:
            ledger.decide(key, Role.OPTIMIZER, evidence)
        else:
            ledger.decide(key, Role.UNKNOWN if may_hold_averages else Role.SLOT, evidence)


def _layouts(optimizer: str | None, options: Collection[str] | None, own_style: str) -> Iterator[list[Passes]]:
    """Layouts in rounds, from what the config describes to anything that we know."""

    def variants(row: Optimizer) -> list[Passes]:
        found = [_OLD_ADAM] if row.name == "adam" else []
        for style in sorted(row.styles.keys() - {"tf1"}, reverse=True):
            names = row.options(style)
            found += [row.passes(style, c) for n in range(len(names) + 1) for c in combinations(names, n)]
        return found

    def with_extras(layouts: list[Passes]) -> list[Passes]:
        extras: tuple[Passes, ...] = ((), ((_EITHER,),), ((AVERAGE,), (ACCUMULATOR,)))
        return list(dict.fromkeys(extra + passes for extra in extras for passes in layouts))

    row = OPTIMIZERS.get(optimizer or "")
    if row and options is not None:
        first = tuple((slot,) for slot in (AVERAGE, ACCUMULATOR) if slot in options)
        styles = sorted(row.styles.keys() - {"tf1"}, key=lambda style: (style != own_style, style))
        yield [first + row.passes(style, options) for style in styles]
    if row:
        yield with_extras(variants(row))
    interleaved: list[Passes] = [(tuple(f"slot{number}" for number in range(count)),) for count in (3, 4, 5)]
    yield with_extras([passes for other in OPTIMIZERS.values() for passes in variants(other)]) + interleaved


def _readings(shapes: list[Shape], passes: Passes, labels: dict[Shape, str]) -> Iterator[_Reading]:
    leading = next((place for place, shape in enumerate(shapes) if shape), len(shapes))
    factored = any("r" in slots for slots in passes)
    # The step counter always leads, and Nadam puts one more scalar at the end.
    for first in range(min(leading, _MOST_SCALARS), min(leading, 1) - 1, -1) if passes else ():
        for last in {len(shapes), len(shapes) - (shapes[-1:] == [()])}:
            for placeholders in (True, False) if factored else (True,):
                if reading := _read(shapes[first:last], passes, labels, placeholders):
                    yield reading._replace(first=first)


def _read(shapes: list[Shape], passes: Passes, labels: dict[Shape, str], placeholders: bool) -> _Reading | None:
    def created(slots: tuple[str, ...], weight: Shape) -> list[tuple[str, Shape]]:
        made = ((slot, slot_shape(slot, weight, labels.get(weight, ""), placeholders)) for slot in slots)
        return [(slot, shape) for slot, shape in made if shape is not None]

    weights, position, total = [], 0, 0
    while total < len(shapes):
        # A weight's last slot in a pass has the weight's own shape.
        for count in range(min(len(passes[0]), len(shapes) - position), 0, -1):
            weight = shapes[position + count - 1]
            if [shape for _, shape in created(passes[0], weight)] == shapes[position : position + count]:
                break
        else:
            return None
        weights.append(weight)
        position += count
        total += sum(len(created(slots, weight)) for slots in passes)
    made = [(slot, n, shape) for slots in passes for n, w in enumerate(weights) for slot, shape in created(slots, w)]
    return _Reading(0, weights, [item[:2] for item in made]) if made and [m[2] for m in made] == shapes else None


def owners_for(ledger: Ledger, wanted: list[Shape], layers: Layers) -> Sequence[str | None]:
    """Weights for these shapes. Layers train whole, and where there is a choice the early ones are frozen."""

    def signature(layer: Sequence[str]) -> tuple[Shape, ...]:
        return tuple(ledger.entries[key].shape for key in layer)

    for most in range(1, max((len(layer) for layer in layers if isinstance(layer, Unfamiliar)), default=1) + 1):
        in_order: list[str] = []
        for layer in reversed(layers):
            end = len(wanted) - len(in_order)
            for part in [layer[:n] for n in range(most, 0, -1)] if isinstance(layer, Unfamiliar) else [layer]:
                if len(part) <= end and signature(part) == tuple(wanted[end - len(part) : end]):
                    in_order[:0] = part
                    break
        if len(in_order) == len(wanted):
            return in_order
    # The file does not always show the order in which the model made its layers.
    unused, partial = defaultdict(list), defaultdict(list)
    for layer in filter(None, layers):
        unused[signature(layer)].append(layer)
        for count in range(2, min(len(layer), 17)) if isinstance(layer, Unfamiliar) else ():
            partial[signature(layer[:count])].append(layer[:count])
    owners, taken = list[str | None](), set[str]()
    while (end := len(wanted) - len(owners)) > 0:
        runs = [tuple(wanted[end - n : end]) for n in range(min(end, 16), 0, -1)]
        fitting = next(filter(None, (table.get(run) for table in (unused, partial) for run in runs)), [[None]])
        if taken.isdisjoint(found := fitting.pop()):
            owners[:0] = found
            taken.update(filter(None, found))
    spare = defaultdict(list)
    for key in (key for layer in layers for key in layer if key not in taken):
        spare[ledger.entries[key].shape].append(key)
    pairs = zip(owners[::-1], wanted[::-1], strict=True)
    return [owner or (spare[shape].pop() if spare[shape] else None) for owner, shape in pairs][::-1]


def _record(
    ledger: Ledger, state: Sequence[str], reading: _Reading, owners: Sequence[str | None], guessing: bool, evidence: str
) -> None:
    keys, first_slot = state[reading.first :], reading.slots[0][0]
    roles = {AVERAGE: Role.AVERAGE, _EITHER: Role.UNKNOWN}
    alone = all(slot == first_slot for slot, _ in reading.slots[: len(owners)])
    if alone and (guessing or first_slot == _EITHER):
        # Averages, accumulators and a lone momentum lie alike in the list. Only their values differ.
        shapes = {owner: ledger.entries[owner].shape for owner in owners if owner}
        weight = max(shapes, key=lambda owner: prod(shapes[owner]))
        key, twins = keys[owners.index(weight)], [owner for owner in shapes if shapes[owner] == shapes[weight]]
        if None not in (alike := [resembles(ledger.source, key, twin) for twin in twins[:_MOST_TWINS]]):
            roles[first_slot] = Role.AVERAGE if any(alike) else Role.SLOT
    for key, (slot, place) in zip(keys, reading.slots, strict=False):
        role = roles.get(slot, Role.SLOT)
        name = AVERAGE if role is Role.AVERAGE else ACCUMULATOR if slot == _EITHER else slot.removeprefix("muon_")
        ledger.attach(key, None if role is Role.UNKNOWN else owners[place], evidence, name, role)
    settle(ledger, state, False, evidence)


def resembles(source: Source, key: str, weight: str) -> bool | None:
    """Whether a small sample of the tensor lies close to the weight. None if the values are not there."""
    import numpy as np

    def sample(name: str) -> "np.ndarray":
        entry = source.entries[name]
        data = b"".join(source.chunks(name, 0, min(prod(entry.shape), _SAMPLE)))
        return (
            np.abs(values)
            if (values := np.frombuffer(data, dtypes.numpy_dtype(entry.dtype))).dtype.kind == "c"
            else values
        )

    try:
        copy, original = sample(key).astype(float), sample(weight).astype(float)
    except CkptError:
        return None
    with np.errstate(all="ignore"):
        return bool(np.linalg.norm(copy - original) < 0.5 * np.linalg.norm(original))
