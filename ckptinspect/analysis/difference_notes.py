"""Sentences that explain why two checkpoints differ."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import ROUND_UP, Context
from math import isfinite
from typing import TYPE_CHECKING

from ckptinspect.classify.weight_names import STATISTIC
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.naming import VALUE_SUFFIX
from ckptinspect.model.plan import Item
from ckptinspect.text import plural

if TYPE_CHECKING:
    from ckptinspect.analysis.difference import Pair

# Half of the step between two neighbours of the type, rounded up. Near zero, float16's steps stop shrinking.
_ROUNDING = {"float16": "--rtol 0.0005 --atol 3e-8", "bfloat16": "--rtol 0.004"}


def keys_note(example_key: str, rule: str | None) -> str:
    """For weights that have the same labels under other keys."""
    note = "The same weights have different keys, so neither checkpoint restores the other."
    if rule is None or not example_key.endswith(VALUE_SUFFIX):
        return note
    old, _, new = rule.partition("=")
    root = (old or new).removesuffix("/")
    if (old and new) or not root.isidentifier():
        return note
    side = "A" if old else "B"
    return f"{note} {side}'s keys start with {root}/: restore it with tf.train.Checkpoint({root}=...)."


def folding_note(only_here: Sequence[Item], other: Checkpoint, ours: str, theirs: str) -> list[str]:
    """`ours` names the side that has `only_here`, and `theirs` the other."""
    layers = {item.variable.scope for item in only_here if STATISTIC.search(item.label)}
    if not layers or any(map(STATISTIC.search, other.columns.labels)):
        return []
    found = f"{ours} has the batch-norm statistics of {plural(len(layers), 'layer')}, and {theirs} has none."
    if other.source.holds_constants:
        return [f"{found} Batch norm was probably folded into {theirs}'s kernels, so its weights are not {ours}'s."]
    return [f"{found} If batch norm was folded into {theirs}'s kernels, their values will differ too."]


def tolerance_notes(changed: Sequence[Pair], *, ignore_dtype: bool) -> list[str]:
    """Where types differ: the options under which the values count as equal."""
    retyped = [pair for pair in changed if pair.dtype != pair.other_dtype and pair.max_abs is not None]
    if not retyped:
        return []
    flag = "" if ignore_dtype else "--ignore-dtype "
    if not any(pair.differing for pair in retyped):
        return ["The retyped values are within the tolerances: --ignore-dtype lets them pass."]
    # Only these count: a tolerance for the other variables would hide a change that the new type does not explain.
    largest = max(pair.max_abs or 0 for pair in retyped)
    if not isfinite(largest):
        return ["One side has NaN or Inf where the other does not, which no tolerance lets pass."]
    needed = float(Context(prec=2, rounding=ROUND_UP).create_decimal(largest))
    notes = [f"The retyped values would pass with {flag}--atol {needed:g}."]
    for dtype, options in _ROUNDING.items():
        if any(pair.differing and dtype in (pair.dtype, pair.other_dtype) for pair in retyped):
            notes.append(f"A cast to {dtype} that changed nothing else passes with {flag}{options}.")
    return notes
