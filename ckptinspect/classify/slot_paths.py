"""Finding a weight's name inside the name of its slot, in each of the ways that Keras has spelt it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ckptinspect.classify import optimizers
from ckptinspect.classify.ledger import Ledger
from ckptinspect.model.evidence import Evidence

_MOST_WORDS_IN_A_SLOT_NAME = 3


class _Slot(NamedTuple):
    owner: str
    name: str


def attach_by_names(
    ledger: Ledger, weight_names: Mapping[str, str], slot_names: Mapping[str, str], evidence: Evidence
) -> bool:
    """Attach the slots, but only if each one that is not a scalar names exactly one weight that it fits.

    Both mappings give the variable's own name for each key. Returns whether any slot was attached.
    """
    weights: dict[str, list[str]] = defaultdict(list)
    for key, name in weight_names.items():
        for spelling in {name, name.replace("/", "_")}:
            weights[spelling].append(key)
    found = {}
    for key, name in slot_names.items():
        slot = _find_owner(ledger, key, name, weights)
        if slot is not None:
            found[key] = slot
        elif not ledger.is_scalar(key):
            return False
    for key, slot in found.items():
        ledger.attach(key, slot.owner, evidence, slot.name, optimizers.role_of_slot(slot.name))
    return bool(found)


def _find_owner(ledger: Ledger, key: str, name: str, weights: Mapping[str, list[str]]) -> _Slot | None:
    shape = ledger.shape(key)
    for weight_name, slot_name in _splits(name):
        owners = weights.get(weight_name, [])
        if len(owners) == 1 and (not shape or optimizers.fits(shape, ledger.shape(owners[0]))):
            return _Slot(owners[0], slot_name)
    return None


def _splits(name: str) -> Iterator[tuple[str, str]]:
    """Each way to read the name as a weight's and a slot's."""
    parts = name.split("/")
    for start in range(1, len(parts)):
        yield "/".join(parts[start:]), parts[start - 1]  # Adam/m/dense/kernel
        yield "/".join(parts[start:-1]), parts[-1]  # Adam/dense/kernel/m
    words = parts[-1].split("_")
    for length in range(1, min(_MOST_WORDS_IN_A_SLOT_NAME + 1, len(words))):
        yield "_".join(words[:-length]), "_".join(words[-length:])  # adam/dense_kernel_momentum
