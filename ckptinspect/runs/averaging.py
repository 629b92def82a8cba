"""The mean of several checkpoints, written as `strip` would write the last of them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ckptinspect.classify.weight_names import MOVING_MEAN, MOVING_VARIANCE, pruning_state
from ckptinspect.discovery.opening import format_of
from ckptinspect.errors import CkptError
from ckptinspect.formats.writers import LeftOut
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.displayable import Displayable
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.plan import Item
from ckptinspect.model.roles import INFERENCE_ROLES, Role
from ckptinspect.model.variable import Variable
from ckptinspect.progress import Progress
from ckptinspect.rewrite.soundness import require_sound
from ckptinspect.rewrite.strip import StripOptions, Stripped, strip
from ckptinspect.runs.average_inputs import Input, matched, require_distinct, require_intact, require_unquantized
from ckptinspect.runs.average_values import Means, differs
from ckptinspect.storage.location import PathLike
from ckptinspect.text import plural, some_of

_LORA_FACTOR = re.compile(r"(?i)(?<![a-z])lora[_./](?:(?:kernel|embeddings?)_)?(?:a|b|up|down)(?![a-z])")
_AS_FOR_INFERENCE = StripOptions(ema="drop", exclude=(), keep=(), rename=())


class _AveragedFields(NamedTuple):
    checkpoints: list[str]
    out: str
    warnings: list[str]
    out_bytes: int
    averaged: list[str]
    copied: list[str]
    dropped: list[str]
    notes: list[str]
    left_out: list[LeftOut]


class Averaged(Displayable, _AveragedFields):
    """The result of `average`.

    The three lists of keys are those of the last checkpoint: `averaged` hold the mean, `copied` keep their values,
    and `dropped` are not in the result. `left_out` has the files and links that it lacks.
    """


def average(checkpoints: Sequence[Checkpoint], out: PathLike, *, force: bool, progress: Progress | None) -> Averaged:
    require_distinct(checkpoints)
    last = checkpoints[-1]
    for checkpoint in checkpoints:
        require_sound(checkpoint.source)
        for loss in checkpoint.source.unreadable.values():
            raise loss.as_error()
    _require_writable(last)
    averaged: list[Variable] = []
    copied: list[Variable] = []
    notes: list[str] = []

    def means_for(items: Sequence[Item]) -> Means:
        for item in items:
            (averaged if _takes_the_mean(last, item.variable) else copied).append(item.variable)
        other_weights = [variable for variable in copied if variable.role in INFERENCE_ROLES]
        inputs = [matched(checkpoint, last, averaged + other_weights) for checkpoint in checkpoints]
        for checkpoint in checkpoints:
            require_unquantized(checkpoint)
        if not averaged:
            raise CkptError(
                "has no floating-point weights to average", where=last.path, hint="`ckptinspect ls` lists its tensors."
            )
        for checkpoint, keys in inputs:
            require_intact(checkpoint.source, apart_from={keys[variable.name] for variable in averaged})
        notes.extend(_copied_notes(inputs, copied))
        return Means(inputs, averaged)

    written = strip(last, out, _AS_FOR_INFERENCE, dry_run=False, force=force, progress=progress, new_values=means_for)
    assert written.out is not None
    warnings = [warning for checkpoint in checkpoints[:-1] for warning in checkpoint.warnings] + written.warnings
    return Averaged(
        checkpoints=[checkpoint.path for checkpoint in checkpoints],
        out=written.out,
        warnings=list(dict.fromkeys(warnings)) + _lora_warning(averaged) + _mask_warning(last, averaged),
        out_bytes=written.out_bytes,
        averaged=[variable.name for variable in averaged],
        copied=[variable.name for variable in copied],
        dropped=written.dropped,
        notes=notes + _statistics_note(averaged) + _dropped_notes(last, written) + written.notes,
        left_out=written.left_out,
    )


def _require_writable(last: Checkpoint) -> None:
    if not format_of(last.source).rewriter(last).can_write:
        raise CkptError(
            f"`average` cannot write this format ({last.source.description})",
            where=last.path,
            hint="Convert each checkpoint with `ckptinspect export`, and average the results.",
        )


def _takes_the_mean(checkpoint: Checkpoint, variable: Variable) -> bool:
    dtype = checkpoint.source.entries.dtype(variable.name)
    # A second copy of a weight, or anything of the optimizer's, is still here only if the model's outputs read it.
    is_record = variable.role in (Role.BOOKKEEPING, Role.METADATA) and variable.evidence is not Evidence.DUPLICATE
    return dtype.is_real_or_complex and variable.elements > 0 and not is_record


def _copied_notes(inputs: Sequence[Input], copied: Sequence[Variable]) -> list[str]:
    variables = [variable for variable in copied if variable.elements and variable.role is not Role.METADATA]
    if not variables:
        return []
    labels = some_of(variable.label for variable in variables)
    notes = [f"Integers and other values that are not float weights are taken from the last checkpoint: {labels}."]
    changing = [v.label for v in variables if v.role in INFERENCE_ROLES and differs(inputs, v.name)]
    if changing:
        notes.append(f"Some of these are part of the model and differ between the checkpoints: {some_of(changing)}.")
    return notes


def _statistics_note(averaged: Sequence[Variable]) -> list[str]:
    labels = [v.label for v in averaged if MOVING_MEAN.search(v.label) or MOVING_VARIANCE.search(v.label)]
    if not labels:
        return []
    advice = "For the best accuracy, compute them again by running training data through the result."
    return [f"Batch-norm statistics are averaged like the weights: {some_of(labels)}. {advice}"]


def _dropped_notes(last: Checkpoint, written: Stripped) -> list[str]:
    notes = []
    stale = {variable.name for variable in last.with_role(Role.AVERAGE)}.intersection(written.dropped)
    if stale:
        notes.append(f"Dropped {plural(len(stale), 'moving average')}, which would not match the new weights.")
    if written.dropped_by_name:
        notes.append(f"Dropped based only on their names: {some_of(written.dropped_by_name)}.")
    return notes


def _mask_warning(last: Checkpoint, averaged: Sequence[Variable]) -> list[str]:
    labels = {last.naming.with_slashes(variable.label): variable.label for variable in averaged}
    # PyTorch's pruning keeps `weight_orig` beside `weight_mask`.
    masks = {name for name in labels if name.endswith("_mask") and name.removesuffix("mask") + "orig" in labels}
    masks.update(name for name in pruning_state(labels) if "mask" in name)
    if not masks:
        return []
    names = some_of(labels[name] for name in sorted(masks))
    return [f"Pruning masks are averaged too, so where they changed they are no longer 0 or 1: {names}."]


def _lora_warning(averaged: Sequence[Variable]) -> list[str]:
    factors = [v.label for v in averaged if _LORA_FACTOR.search(v.label) or _LORA_FACTOR.search(v.name)]
    if not factors:
        return []
    cause = f"LoRA factors are multiplied together, so averaging them does not average the models: {some_of(factors)}."
    return [f"{cause} For the true mean, merge each adapter into its base model first."]
