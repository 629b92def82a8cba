"""Checking a config's `trainable` flags against the slots."""

from ckptinspect.classify import optimizers
from ckptinspect.classify.ledger import Ledger, Verdict
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role


def compare_with_slots(ledger: Ledger, trainable: set[str], frozen: set[str]) -> None:
    """A config has a flag for each layer, and none for one variable. So it is a record only while the slots agree."""
    with_slots = set(ledger.owners.values())
    if ledger.adapters:
        # The variables that train are not the stored ones.
        ledger.recorded_sets.pop("trainable", None)
        if ledger.has_slots():
            for key in trainable - with_slots:
                ledger.verdicts[key] = Verdict(Role.STATE, Evidence.NO_SLOT)
    elif with_slots and trainable - with_slots and not _has_slotless_optimizer(ledger):
        # One variable was frozen alone, or a layer was unfrozen after the optimizer was built.
        ledger.recorded_sets.pop("trainable", None)
        ledger.trained_is_uncertain = True
    if frozen & with_slots and "trainable" not in ledger.recorded_sets:
        ledger.trained_is_uncertain = True


def doubt_inherited_flags(ledger: Ledger, keys: set[str]) -> None:
    """Only the slots can confirm that the parts of a frozen custom layer are frozen too."""
    are_confirmed = ledger.has_slots() and keys.isdisjoint(ledger.owners.values())
    if keys and (not are_confirmed or _has_slotless_optimizer(ledger)):
        ledger.recorded_sets.pop("trainable", None)
        ledger.trained_is_uncertain = True


def _has_slotless_optimizer(ledger: Ledger) -> bool:
    names = [name for name in ledger.optimizers if name != optimizers.LOSS_SCALE]
    return len(names) > 1 and any(map(optimizers.can_be_slotless, names))
