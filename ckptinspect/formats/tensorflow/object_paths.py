"""What the keys of an object-based checkpoint show of the layers that they belong to."""

import re
from collections.abc import Collection, Sequence
from itertools import groupby

from ckptinspect.classify.ledger import Ledger
from ckptinspect.classify.slot_owners import Layer
from ckptinspect.classify.weight_names import STATISTIC, creation_rank
from ckptinspect.model.naming import OBJECT_PATHS

_POSITION = re.compile(r"(?:^|/)(?:layer_with_weights-|layer-)?[0-9]+/")
# Attributes that together mark an optimizer, even one without slots.
_OPTIMIZER_SCALARS = ({"iter", "decay"}, {"beta1_power", "beta2_power"})


def is_positional(key: str) -> bool:
    return _POSITION.search(key) is not None


def has_optimizer_scalars(attributes: Collection[str]) -> bool:
    return any(all(name in attributes for name in marks) for marks in _OPTIMIZER_SCALARS)


def group_into_layers(ledger: Ledger, keys: Sequence[str]) -> list[Layer]:
    """The keys that could train, layer by layer."""
    weights = [key for key in keys if ledger.can_train(key) and not STATISTIC.search(key)]
    layers = []
    for _, members in groupby(weights, OBJECT_PATHS.scope_of):
        layers.append(Layer(sorted(members, key=lambda key: creation_rank(OBJECT_PATHS.leaf_of(key)))))
    return layers
