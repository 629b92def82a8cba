"""Matches a list of shapes to weights."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ckptinspect.classify.ledger import Ledger
from ckptinspect.model.dtypes import Shape

_MOST_WEIGHTS_IN_A_LAYER = 16


class Layer(NamedTuple):
    """The keys of a layer's weights that could train, in the order in which it made them."""

    keys: Sequence[str]
    # A layer that we do not know may train only some of them. Keras stores those first.
    is_unfamiliar: bool = False
    # The matrix that LoRA could adapt, whether or not it trains.
    kernel: str | None = None


def owners_for(ledger: Ledger, wanted: list[Shape], layers: Sequence[Layer]) -> Sequence[str | None]:
    """A weight for each shape, as far as there are any."""
    owners = whole_layer_owners(ledger, wanted, layers)
    _fill_gaps(ledger, owners, wanted, layers)
    return owners


def whole_layer_owners(ledger: Ledger, wanted: list[Shape], layers: Sequence[Layer]) -> list[str | None]:
    """Layers train whole, and where there is a choice the early ones are frozen. None where no layer fits."""
    unfamiliar = [len(layer.keys) for layer in layers if layer.is_unfamiliar]
    familiar_weights = sum(len(layer.keys) for layer in layers) - sum(unfamiliar)
    for most_trained in range(1, max(unfamiliar, default=1) + 1):
        if familiar_weights + sum(min(count, most_trained) for count in unfamiliar) < len(wanted):
            continue
        in_order = _in_layer_order(ledger, wanted, layers, most_trained)
        if len(in_order) == len(wanted):
            return list(in_order)
    # The file does not always show the order in which the model made its layers.
    return _by_whole_layers(ledger, wanted, layers)


def _shapes(ledger: Ledger, keys: Sequence[str]) -> tuple[Shape, ...]:
    return tuple(map(ledger.shape, keys))


def _in_layer_order(ledger: Ledger, wanted: list[Shape], layers: Sequence[Layer], most_trained: int) -> list[str]:
    """From the last layer back, each that fits the last shapes still wanted."""
    backwards: list[str] = []
    for layer in reversed(layers):
        end = len(wanted) - len(backwards)
        keys = layer.keys[:most_trained] if layer.is_unfamiliar else layer.keys
        shapes = list(_shapes(ledger, keys))
        counts = range(len(keys), 0, -1) if layer.is_unfamiliar else [len(keys)]
        for count in counts:
            if count <= end and shapes[:count] == wanted[end - count : end]:
                backwards.extend(reversed(keys[:count]))
                break
    return backwards[::-1]


def _by_whole_layers(ledger: Ledger, wanted: list[Shape], layers: Sequence[Layer]) -> list[str | None]:
    """From the last shape back, the longest layer that fits, in any order. None where no layer does."""
    whole: dict[tuple[Shape, ...], list[Sequence[str]]] = defaultdict(list)
    partial: dict[tuple[Shape, ...], list[Sequence[str]]] = defaultdict(list)
    for keys, is_unfamiliar, _ in layers:
        if keys:
            whole[_shapes(ledger, keys)].append(keys)
        if is_unfamiliar:
            for count in range(2, min(len(keys), _MOST_WEIGHTS_IN_A_LAYER + 1)):
                partial[_shapes(ledger, keys[:count])].append(keys[:count])

    backwards: list[str | None] = []
    taken: set[str] = set()
    while len(backwards) < len(wanted):
        end = len(wanted) - len(backwards)
        runs = [tuple(wanted[end - count : end]) for count in range(min(end, _MOST_WEIGHTS_IN_A_LAYER), 0, -1)]
        fitting = [table[run] for table in (whole, partial) for run in runs if table.get(run)]
        if not fitting:
            backwards.append(None)
            continue
        keys = fitting[0].pop()
        if taken.isdisjoint(keys):
            backwards.extend(reversed(keys))
            taken.update(keys)
    return backwards[::-1]


def _fill_gaps(ledger: Ledger, owners: list[str | None], wanted: list[Shape], layers: Sequence[Layer]) -> None:
    """With any weight of the right shape that is left over."""
    taken = set(owners)
    spare: dict[Shape, list[str]] = defaultdict(list)
    for layer in layers:
        for key in layer.keys:
            if key not in taken:
                spare[ledger.shape(key)].append(key)
    for place in reversed(range(len(owners))):
        if owners[place] is None and spare[wanted[place]]:
            owners[place] = spare[wanted[place]].pop()
