"""Evidence that `strip` leaves on the averages that it keeps in a Keras file."""

from ckptinspect.classify.ledger import Ledger
from ckptinspect.model import Role


def read(ledger: Ledger) -> None:
    assert ledger.source.keras
    for key, owner in ledger.source.keras.averages.items():
        ledger.attach(key, owner if owner in ledger.entries else None, "slot-record", "average", Role.AVERAGE)
