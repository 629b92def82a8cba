"""Choosing the checkpoints to average, and checking that they belong together."""

from collections.abc import Mapping, Sequence, Set
from itertools import combinations
from typing import NamedTuple

from ckptinspect.discovery.runs import Run
from ckptinspect.discovery.steps import place_of, step_of
from ckptinspect.errors import CkptError
from ckptinspect.formats.base import Target
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.disk import Part
from ckptinspect.model.dtypes import Kind
from ckptinspect.model.roles import INFERENCE_ROLES
from ckptinspect.model.source import Source
from ckptinspect.model.variable import Variable
from ckptinspect.progress import Meter
from ckptinspect.text import format_shape, plural, some_of
from ckptinspect.values.blocks import blocks
from ckptinspect.values.sweep import readable_names, sweep

_MOST_NAMED = 20


class Input(NamedTuple):
    """A checkpoint to average. `keys` leads from the last checkpoint's keys to its own."""

    checkpoint: Checkpoint
    keys: Mapping[str, str]


def last_steps(run: Run, count: int) -> list[Target]:
    if len(run.steps) < count:
        cause = f"has {plural(len(run.steps), 'step')}, and --last asks for {count:,}"
        raise CkptError(cause, where=run.path, hint="Use a smaller number, or list the checkpoints.")
    chosen = run.steps[-count:]
    for one, other in combinations(run.steps[-count - 1 :], 2):
        if step_of(one) == step_of(other):
            cause = f"{place_of(one).name} and {place_of(other).name} have the same step"
            raise CkptError(cause, where=run.folder, hint="List the checkpoints to average.")
    return chosen


def require_distinct(checkpoints: Sequence[Checkpoint]) -> None:
    files = [(checkpoint, _data_files(checkpoint.source)) for checkpoint in checkpoints]
    for (one, its_files), (other, other_files) in combinations(files, 2):
        if its_files <= other_files or other_files <= its_files:
            alias = "" if one.path == other.path else f", also as {one.path}"
            raise CkptError(f"is given twice{alias}", where=other.path, hint="List each checkpoint only once.")


def _data_files(source: Source) -> set[object]:
    locations = [file.location for file in source.files if file.part is Part.DATA] or [source.location]
    return {location.identity for location in locations}


def matched(checkpoint: Checkpoint, last: Checkpoint, needed: Sequence[Variable]) -> Input:
    """`needed` are variables of `last`. Optimizers need not match, so a stripped step can be mixed with full ones."""
    keys = {variable.name: variable.name for variable in needed}
    if checkpoint is last:
        return Input(checkpoint, keys)
    own = checkpoint.by_name
    counterparts = set(last.by_name)
    if own.keys().isdisjoint(keys):
        # One model's keys can start differently, as they do in a Trainer's folder and in its stripped copy.
        by_label = {variable.label: variable.name for variable in checkpoint.variables}
        keys = {variable.name: by_label.get(variable.label, variable.name) for variable in needed}
        counterparts = set(keys.values())
    mismatches = []
    for variable in needed:
        found = own.get(keys[variable.name])
        if found is None:
            mismatches.append(f"{variable.label} is missing")
        elif (found.dtype, found.shape) != (variable.dtype, variable.shape):
            mismatches.append(f"{variable.label} is {_type_of(found)} and not {_type_of(variable)}")
    mismatches += [f"{v.label} is extra" for v in checkpoint.with_role(*INFERENCE_ROLES) if v.name not in counterparts]
    if mismatches:
        cause = f"its variables do not match those of {last.path}: {some_of(mismatches, _MOST_NAMED)}"
        raise CkptError(cause, where=checkpoint.path, hint="Average checkpoints of one model.")
    return Input(checkpoint, keys)


def _type_of(variable: Variable) -> str:
    return f"{variable.dtype} {format_shape(variable.shape)}"


def require_intact(source: Source, apart_from: Set[str]) -> None:
    """Check the checksums of the tensors that averaging does not read, such as slots."""
    if not source.checksums:
        return
    names = [name for name in readable_names(source) if name not in apart_from]
    for problem in source.diagnose(sweep(source, names, None, Meter(None, 0)).damage):
        raise problem.as_error()


def require_unquantized(checkpoint: Checkpoint) -> None:
    source = checkpoint.source
    weights = [variable for variable in checkpoint.with_role(*INFERENCE_ROLES) if variable.elements]
    quantized = [variable.label for variable in weights if _is_quantized(source, variable)]
    if quantized:
        cause = f"has quantized weights, which cannot be averaged: {some_of(quantized, _MOST_NAMED)}"
        raise CkptError(cause, where=checkpoint.path, hint="Average the float checkpoints, and quantize the result.")


def _is_quantized(source: Source, variable: Variable) -> bool:
    dtype = source.entries.dtype(variable.name)
    if dtype.is_real_or_complex:
        # Floats of one byte go with scales.
        return dtype.width < 2
    is_packed = variable.parameters != variable.elements
    if dtype.name.startswith("q") or source.quantization_of(variable.name) is not None:
        return True
    if dtype.kind is not Kind.INTEGER or len(variable.shape) < 2:
        return False
    if is_packed or dtype.block_elements > 1:
        return True
    # A matrix of bytes is taken for a weight, unless it is a mask.
    return dtype.width == 1 and any(((block != 0) & (block != 1)).any() for block in blocks(source, variable.name))
