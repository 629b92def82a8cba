"""Finding a weight's name inside the name of its slot, in each of the ways that Keras has spelt it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from ckptinspect.classify import optimizers
from ckptinspect.classify.ledger import Ledger
from ckptinspect.model import Role


class SlotPaths:
    def __init__(self, ledger: Ledger, weight_names: Mapping[str, str]) -> None:
        self._ledger = ledger
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for key, name in weight_names.items():
            for spelling in {name, name.replace("/", "_")}:
                self._by_name[spelling].append(key)

    def attach_all(self, slot_names: Mapping[str, str], evidence: str) -> bool:
        """Attach the slots, but only if each one that is no scalar names exactly one weight that it fits."""
        entries, found = self._ledger.entries, {}
        for key, name in slot_names.items():
            for weight_name, slot in _splits(name):
                owners = self._by_name.get(weight_name, ())
                shape = entries[key].shape
                if len(owners) == 1 and (not shape or optimizers.fits(shape, entries[owners[0]].shape)):
                    found[key] = owners[0], slot
                    break
            else:
                if entries[key].shape:
                    return False
        for key, (owner, slot) in found.items():
            self._ledger.attach(key, owner, evidence, slot, role_of_slot(slot))
        return bool(found)


def _splits(name: str) -> Iterator[tuple[str, str]]:
    """Each way to read the name as a weight's and a slot's."""
    parts = name.split("/")
    for start in range(1, len(parts)):
        yield "/".join(parts[start:]), parts[start - 1]  # Adam/m/dense/kernel
        yield "/".join(parts[start:-1]), parts[-1]  # Adam/dense/kernel/m
    words = parts[-1].split("_")
    for cut in range(len(words) - 1, max(len(words) - 4, 0), -1):
        yield "_".join(words[:cut]), "_".join(words[cut:])  # adam/dense_kernel_momentum


def role_of_slot(slot: str) -> Role:
    return Role.AVERAGE if optimizers.AVERAGE_WORD.fullmatch(slot) else Role.SLOT
