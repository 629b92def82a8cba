"""How many parameters the framework would count as trainable."""

from collections.abc import Sequence

from ckptinspect.classify import optimizers
from ckptinspect.model.adapters import Adapter
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import INFERENCE_ROLES, Role
from ckptinspect.text import plural


def trained_parameters(checkpoint: Checkpoint) -> int | None:
    """From what the files record, or else from the slots. None if neither shows it."""
    if not _is_known(checkpoint):
        return None
    table = checkpoint.source.entries
    stored = sum(table.types[row].elements for row in table.distinct(checkpoint.rows_in_set("trainable")))
    return stored + sum(adapter.elements for adapter in checkpoint.columns.adapters)


def _is_known(checkpoint: Checkpoint) -> bool:
    columns = checkpoint.columns
    if columns.trained_is_uncertain or checkpoint.source.holds_constants:
        return False
    if "trainable" in columns.recorded_sets:
        return True
    evidence = {columns.evidence[row] for row in checkpoint.rows_with_role(*INFERENCE_ROLES)}
    if Evidence.ASSUMED in evidence or checkpoint.rows_with_role(Role.UNKNOWN):
        return False
    if columns.adapters:
        return True
    # A saved listing shows that there were adapters, and not their shapes.
    if Evidence.LORA in evidence:
        return False
    if None in map(columns.owners.__getitem__, checkpoint.rows_with_role(Role.SLOT)):
        return False
    # A weight without slots may be trained by a second optimizer that keeps none.
    names = [name for name in checkpoint.optimizers if name != optimizers.LOSS_SCALE]
    if Evidence.NO_SLOT in evidence and len(names) > 1 and any(map(optimizers.can_be_slotless, names)):
        return False
    return bool(checkpoint.rows_with_role(Role.TRAINABLE))


def lora_sentence(checkpoint: Checkpoint) -> str:
    adapters: Sequence[Adapter] = checkpoint.columns.adapters
    if not adapters:
        return ""
    ranks = " and ".join(map(str, sorted({adapter.rank for adapter in adapters})))
    sentence = f"It trains LoRA adapters of rank {ranks} on {plural(len(adapters), 'layer')}"
    trained = trained_parameters(checkpoint)
    if trained is not None:
        sentence += f": {trained:,} trained parameters in all"
    return f"{sentence}. The adapters are not in the file: Keras saves each kernel with its adapter merged in."
