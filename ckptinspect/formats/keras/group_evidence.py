"""Evidence from `.keras` and `.weights.h5` files, whose keys are positions: `layers/dense/vars/0`."""

from ckptinspect.classify.ledger import Ledger
from ckptinspect.formats.keras.config import class_of
from ckptinspect.formats.keras.flags import compare_with_slots, doubt_inherited_flags
from ckptinspect.formats.keras.groups import Groups
from ckptinspect.formats.keras.lora import read_lora_ranks
from ckptinspect.formats.keras.optimizer_evidence import OptimizerGroups
from ckptinspect.formats.keras.record import KerasRecord
from ckptinspect.model.problem import Problem
from ckptinspect.rules import Caveat


def read_groups(ledger: Ledger, record: KerasRecord) -> None:
    ledger.decide_style(record.style)
    model = record.model_config
    if model is not None and not (class_of(model) and isinstance(model.get("config"), dict | list)):
        message = (
            f"{ledger.source.location}: its config does not describe a model, so roles come from names and shapes."
        )
        ledger.warn(Problem(Caveat.UNREADABLE_CONFIG, message))
    groups = Groups(ledger, record)
    groups.read_layers()
    read_lora_ranks(groups)
    OptimizerGroups(groups).read()
    groups.decide_from_config()
    doubt_inherited_flags(ledger, groups.frozen_from_above | (groups.frozen_parts & set(ledger.owners.values())))
    compare_with_slots(ledger, groups.trainable - groups.slotless, groups.frozen)
