"""Finding LoRA's adapters among the weights that a Keras optimizer has slots for."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ckptinspect.classify.ledger import Ledger
from ckptinspect.classify.slot_owners import Layer, whole_layer_owners
from ckptinspect.model.adapters import Adapter
from ckptinspect.model.dtypes import Shape


class AdaptedOwners(NamedTuple):
    """An owner for each weight of a reading. Adapters are not stored, so their slots have none."""

    owners: list[str | None]
    # By the place of its first matrix among the weights.
    adapters: dict[int, Adapter]


def find_adapters(ledger: Ledger, wanted: list[Shape], layers: Sequence[Layer]) -> AdaptedOwners | None:
    """None unless some of the shapes are adapters, and all the others are stored weights."""
    adapters = _pairs(ledger, wanted, layers)
    if not adapters:
        return None
    _name_kernels(ledger, adapters, layers)
    # A layer's bias comes before its adapter. Keras trains it, and KerasHub freezes it.
    for biases_train in (True, False):
        found = _with_other_owners(ledger, wanted, layers, adapters, biases_train)
        if found is not None:
            return found
    return None


def _pairs(ledger: Ledger, wanted: list[Shape], layers: Sequence[Layer]) -> dict[int, Adapter]:
    stored = {ledger.shape(key) for layer in layers for key in layer.keys}
    recorded = {(adapter.down, adapter.up) for adapter in ledger.adapters}
    kernels = {ledger.shape(layer.kernel) for layer in layers if layer.kernel}
    # Packing changes a kernel's stored shape.
    has_packed_kernels = any(layer.kernel and not ledger.can_train(layer.kernel) for layer in layers)
    adapters = {}
    for place, (down, up) in enumerate(itertools.pairwise(wanted)):
        if len(down) < 2 or len(up) != 2 or down[-1] != up[0] or place - 1 in adapters:
            continue
        adapter = Adapter(down, up)
        could_be_layers = down in stored and up in stored
        fits_a_kernel = adapter.kernel_shape in kernels or has_packed_kernels
        if (down, up) in recorded or (fits_a_kernel and not could_be_layers):
            adapters[place] = adapter
    return adapters


def _name_kernels(ledger: Ledger, adapters: dict[int, Adapter], layers: Sequence[Layer]) -> None:
    """Where there are as many adapters of a shape as kernels that they could belong to, they do so in order."""
    recorded = {adapter.kernel for adapter in ledger.adapters}
    kernels: dict[Shape, list[str]] = defaultdict(list)
    recorded_kernels: dict[Shape, list[str]] = defaultdict(list)
    for layer in layers:
        if layer.kernel:
            kernels[ledger.shape(layer.kernel)].append(layer.kernel)
        if layer.kernel and layer.kernel in recorded:
            recorded_kernels[ledger.shape(layer.kernel)].append(layer.kernel)
    for shape, count in Counter(adapter.kernel_shape for adapter in adapters.values()).items():
        keys = recorded_kernels[shape] or kernels[shape]
        if len(keys) == count:
            places = [place for place, adapter in adapters.items() if adapter.kernel_shape == shape]
            for place, key in zip(places, keys, strict=True):
                adapters[place] = adapters[place]._replace(kernel=key)


def _with_other_owners(
    ledger: Ledger, wanted: list[Shape], layers: Sequence[Layer], pairs: dict[int, Adapter], biases_train: bool
) -> AdaptedOwners | None:
    by_kernel = {layer.kernel: layer for layer in layers if layer.kernel}
    stored = {ledger.shape(key) for layer in layers for key in layer.keys}
    owners: list[str | None] = [None] * len(wanted)
    adapters = dict(pairs)
    explained = {*pairs, *(place + 1 for place in pairs)}
    for place, adapter in pairs.items():
        before = place - 1
        if not biases_train or before < 0 or before in explained or wanted[before][-1:] != adapter.up[-1:]:
            continue
        if adapter.kernel is not None:
            others = [key for key in by_kernel[adapter.kernel].keys if key != adapter.kernel]
            if others and ledger.shape(others[0]) == wanted[before]:
                owners[before] = others[0]
                explained.add(before)
        elif wanted[before] in stored and len(wanted[before]) < len(adapter.kernel_shape):
            adapters[place] = adapter._replace(bias=wanted[before])
            explained.add(before)

    adapted = {adapter.kernel for adapter in [*pairs.values(), *ledger.adapters]}
    plain_layers = [layer for layer in layers if not layer.kernel or layer.kernel not in adapted]
    places = [place for place in range(len(wanted)) if place not in explained]
    rest = whole_layer_owners(ledger, [wanted[place] for place in places], plain_layers)
    if None in rest:
        return None
    for place, owner in zip(places, rest, strict=True):
        owners[place] = owner
    return AdaptedOwners(owners, adapters)
