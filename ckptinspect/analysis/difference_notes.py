"""Sentences that explain why two checkpoints differ."""

from collections.abc import Sequence

from ckptinspect.classify.weight_names import STATISTIC
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.naming import VALUE_SUFFIX
from ckptinspect.model.plan import Item
from ckptinspect.text import plural


def keys_note(example_key: str, rule: str | None) -> str:
    """For weights that have the same labels under other keys."""
    note = "The same weights have different keys, so one checkpoint cannot be restored in place of the other."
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
        return [f"{found} Batch norm was probably folded into {theirs}'s kernels, so its weights differ from {ours}'s."]
    return [f"{found} If batch norm was folded into {theirs}'s kernels, their values will differ too."]
