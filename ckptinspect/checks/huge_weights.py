"""The rule about weights that have become very large but are still finite."""

import re
from collections.abc import Iterator

from ckptinspect.checks.context import Context, check
from ckptinspect.checks.hits import Hit, Hits, Skip, listed
from ckptinspect.checks.value_rules import NAMED_LIKE_A_WEIGHT, peak_of
from ckptinspect.model.evidence import GUESSES
from ckptinspect.model.roles import INFERENCE_ROLES, Role
from ckptinspect.model.variable import Variable
from ckptinspect.rules import Rule
from ckptinspect.values.statistics import Extremes

# T5's embeddings, which are unusually large for a healthy model, reach 792.
_MATRIX_LIMIT = 1e4
# An output's bias is in the units of the target, such as a price.
_VECTOR_LIMIT = 1e8
_NAMED_LIKE_A_BIAS = re.compile(r"(?i)bias|gamma|beta")
# Words for what is counted, measured or set, and not learned.
_NOT_LEARNED = re.compile(
    r"(?i)(?<![a-z])(?:mask|scale|amax|absmax|count|counter|step|total|sum|avg|mean|var|variance|cov|covariance|"
    r"std|stddev|min|max|freq|position|anchor|cache)s?(?![a-z])"
)


@check(Rule.HUGE_WEIGHTS)
def huge_weights(context: Context) -> Iterator[Hits | Skip]:
    suspects = context.suspects(INFERENCE_ROLES, lambda extremes: peak_of(extremes) > _MATRIX_LIMIT)
    measured = context.measure(weight for weight in suspects if _is_learned(context, weight))
    peaks = []
    for weight, extremes in measured.found:
        peak = max(extremes.low or 0, extremes.high or 0, key=abs)
        limit = _MATRIX_LIMIT if len(weight.shape) > 1 else _VECTOR_LIMIT
        if abs(peak) > limit and not _is_mask_or_table(context, weight, extremes):
            peaks.append((weight, peak))
    peaks.sort(key=lambda found: -abs(found[1]))
    hits = [Hit(weight.name, f"{weight.label} ({peak:.3g})") for weight, peak in peaks]
    fix = "If training diverged, go back to an earlier step and lower the learning rate."
    yield listed("{count} {has} much larger values than normal training produces", "weight", hits, fix)
    yield from measured.skips


def _is_learned(context: Context, weight: Variable) -> bool:
    # Float8 weights are stretched to fill their type's range.
    if not weight.shape or weight.dtype.startswith("float8"):
        return False
    leaf = _leaf(context, weight)
    if _NOT_LEARNED.search(leaf):
        return False
    if NAMED_LIKE_A_WEIGHT.search(leaf):
        return True
    if context.source.holds_constants or weight.role is not Role.TRAINABLE:
        return False
    # Where the role is only a guess, an unfamiliar vector could just as well be a statistic.
    return weight.evidence not in GUESSES or len(weight.shape) > 1 or _NAMED_LIKE_A_BIAS.search(leaf) is not None


def _is_mask_or_table(context: Context, weight: Variable, extremes: Extremes) -> bool:
    """A mask runs from a large negative number to exactly 0 or 1, and a table of counts starts at exactly 0."""
    if NAMED_LIKE_A_WEIGHT.search(_leaf(context, weight)):
        return False
    return extremes.high in (0, 1) or extremes.low == 0


def _leaf(context: Context, weight: Variable) -> str:
    return context.checkpoint.naming.with_slashes(weight.label).rpartition("/")[2]
