"""What a Keras file shows of LoRA: ranks in its config, or the adapters alone in KerasHub's `.lora.h5`."""

from ckptinspect.classify.ledger import Ledger
from ckptinspect.formats.keras.config import settings
from ckptinspect.formats.keras.groups import Groups
from ckptinspect.formats.keras.names import LORA_KEY, LORA_RANK_KEY
from ckptinspect.model.adapters import Adapter
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role


def read_lora_ranks(groups: Groups) -> None:
    """A layer with a `lora_rank` trains an adapter, and not its kernel."""
    ledger = groups.ledger
    for path in groups.layer_paths:
        config = settings(groups.tree.configs.get(path))
        rank = config.get("lora_rank")
        kernel = groups.keys[path][0]
        if not isinstance(rank, int) or rank < 1 or len(ledger.shape(kernel)) < 2:
            continue
        if config.get("trainable") is False:
            continue
        groups.trainable.discard(kernel)
        groups.frozen.add(kernel)
        ledger.add_adapter(Adapter.for_kernel(ledger.shape(kernel), rank, kernel))
        if not ledger.can_train(kernel) and settings(config.get("dtype")).get("mode") != "int8":
            # The kernel is packed, so the adapter's true shape shows only in its slots.
            ledger.trained_is_uncertain = True


def read_adapter_file(ledger: Ledger) -> None:
    ledger.decide(LORA_RANK_KEY, Role.METADATA, Evidence.KEY)
    for key in ledger.entries:
        match = LORA_KEY.fullmatch(key)
        if match:
            ledger.decide(key, Role.TRAINABLE, Evidence.KEY)
            # The number is a place in the base model's flat list of layers, which is not in this file.
            ledger.labels[key] = f"lora/{match['layer']}/{match['matrix']}"
