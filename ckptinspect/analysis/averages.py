"""Which moving average takes each weight's place."""

from collections.abc import Sequence
from hashlib import blake2b

from ckptinspect.errors import CkptError
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import INFERENCE_ROLES, Role
from ckptinspect.model.variable import Variable
from ckptinspect.text import natural_key

_LET_KERAS_DO_IT = "Load the model, and call optimizer.finalize_variable_values instead."


def averages_by_owner(checkpoint: Checkpoint, exclude: Sequence[str] = ()) -> dict[str, str]:
    """The key of each weight's average, by the weight's key. Averages that match `exclude` are not used."""
    if not checkpoint.rows_with_role(Role.AVERAGE):
        raise CkptError(
            "has no moving averages that can be identified", where=checkpoint.path, hint="Remove --ema use."
        )
    for variable in checkpoint.select(roles=[Role.UNKNOWN], exclude=exclude):
        if variable.evidence is Evidence.ORDER:
            cause = f"{variable.name} may be part of another optimizer, with averages of its own"
            raise CkptError(cause, where=checkpoint.path, hint=_LET_KERAS_DO_IT)
    chosen = checkpoint.select(roles=[Role.AVERAGE], exclude=exclude)
    for average in chosen:
        _require_an_owner(checkpoint, average)
    owners = {average.name: average.slot_of or "" for average in chosen if average.evidence is not Evidence.ORDER}
    if len(owners) < len(chosen):
        by_order = _owners_by_order(checkpoint)
        owners.update({average.name: by_order[average.name] for average in chosen if average.name in by_order})

    found: dict[str, str] = {}
    for key, owner in owners.items():
        first = found.setdefault(owner, key)
        # A wrapper, such as a loss scale, stores its inner optimizer's state a second time.
        if first != key and _digest(checkpoint, first) != _digest(checkpoint, key):
            cause = f"{checkpoint.by_name[owner].label} has two averages, {first} and {key}"
            raise CkptError(cause, where=checkpoint.path, hint="Exclude one of them with --exclude.")
    if checkpoint.source.keys_are_positional:
        _refuse_copies_left_behind(checkpoint, found)
    return found


def _require_an_owner(checkpoint: Checkpoint, average: Variable) -> None:
    owner = checkpoint.by_name.get(average.slot_of or "")
    if owner is not None and owner.dtype == average.dtype and owner.shape == average.shape:
        return
    if checkpoint.columns.adapters:
        cause = "has averages of LoRA adapters, and the adapters are not in the file"
        raise CkptError(cause, where=checkpoint.path, hint=_LET_KERAS_DO_IT)
    cause = f"the file does not show which weight {average.label} is the average of"
    raise CkptError(cause, where=checkpoint.path, hint="Remove --ema use.")


def _owners_by_order(checkpoint: Checkpoint) -> dict[str, str]:
    """Confirmed by the values, and corrected where they show the order to be wrong."""
    from ckptinspect.analysis.average_owners import UnconfirmedError, confirmed_owners

    distinct: dict[tuple[str, bytes], Variable] = {}
    original_of = {}
    for average in sorted(checkpoint.with_role(Role.AVERAGE), key=lambda average: natural_key(average.name)):
        if average.evidence is Evidence.ORDER and average.slot_of:
            identity = (average.slot_of, _digest(checkpoint, average.name))
            original_of[average.name] = distinct.setdefault(identity, average).name
    try:
        owners = confirmed_owners(checkpoint, list(distinct.values()))
    except UnconfirmedError as error:
        raise CkptError(str(error), where=checkpoint.path, hint=_LET_KERAS_DO_IT) from error
    return {key: owners[original] for key, original in original_of.items()}


def _refuse_copies_left_behind(checkpoint: Checkpoint, averages: dict[str, str]) -> None:
    """Keras stores a tied weight once for each layer that holds it, and loads the last copy.

    A frozen copy, such as a target network, looks just the same in the file, and must not get the average.
    """
    weights = checkpoint.with_role(*INFERENCE_ROLES)
    types_left = {(weight.dtype, weight.shape) for weight in weights if weight.name not in averages}
    types_left &= {(weight.dtype, weight.shape) for weight in weights if weight.name in averages}
    alike: dict[tuple[str, tuple[int, ...], bytes], list[Variable]] = {}
    for weight in weights:
        if (weight.dtype, weight.shape) in types_left:
            alike.setdefault((weight.dtype, weight.shape, _digest(checkpoint, weight.name)), []).append(weight)
    for (_, _, digest), copies in alike.items():
        left = [copy for copy in copies if copy.name not in averages]
        for copy in copies:
            if left and copy.name in averages and _digest(checkpoint, averages[copy.name]) != digest:
                cause = f"{copy.label} and {left[0].label} are equal, and the file does not say whether they are tied"
                raise CkptError(cause, where=checkpoint.path, hint=_LET_KERAS_DO_IT)


def _digest(checkpoint: Checkpoint, key: str) -> bytes:
    digest = blake2b()
    for chunk in checkpoint.source.chunks(key):
        digest.update(chunk)
    return digest.digest()
