"""Evidence from a Keras file of any layout."""

from ckptinspect.classify.ledger import Ledger
from ckptinspect.classify.slot_lists import AVERAGE
from ckptinspect.formats.keras.group_evidence import read_groups
from ckptinspect.formats.keras.legacy_evidence import read_legacy
from ckptinspect.formats.keras.lora import read_adapter_file
from ckptinspect.formats.keras.names import LORA_RANK_KEY
from ckptinspect.formats.keras.record import KerasRecord
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role


def read_keras_file(ledger: Ledger, record: KerasRecord) -> None:
    ledger.slots_are_known = True
    # The marks that `strip` left on the averages that it kept. They say what the order of the whole list showed.
    for key, owner in record.averages.items():
        ledger.attach(key, owner if owner in ledger.entries else None, Evidence.ORDER, AVERAGE, Role.AVERAGE)
    if LORA_RANK_KEY in ledger.entries:
        read_adapter_file(ledger)
    if record.is_legacy:
        read_legacy(ledger, record)
    else:
        read_groups(ledger, record)
