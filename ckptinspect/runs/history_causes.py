"""Which variables went wrong in a checkpoint, the likeliest cause first."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ckptinspect.model.roles import INFERENCE_ROLES
from ckptinspect.runs.history_reading import Reading
from ckptinspect.runs.history_scales import Jump, is_learned, ordinary_scale, scales_of
from ckptinspect.runs.results import Culprit
from ckptinspect.values.norms import Norm

# Growth over so many checkpoints before the NaN, by at least this factor, points to a weight.
_LOOK_BACK = 3
_TELLING_GROWTH = 2.0
# Growth from below this share of the ordinary scale is that of a weight that started near zero.
_NEAR_ZERO = 0.2


class Causes(NamedTuple):
    """`is_ranked` is false where several weights went wrong at once, and nothing sets the first one apart."""

    culprits: list[Culprit]
    is_ranked: bool = True


def causes_of(reading: Reading, jumps: Mapping[str, Jump], earlier: Sequence[Reading]) -> Causes:
    """`earlier` are the steps before it."""
    if reading.damage:
        return Causes(_damaged(reading))
    variables = reading.layout.variables
    growth = _growth(earlier[-_LOOK_BACK:]) if reading.non_finite else {}

    def signs(name: str) -> tuple[float, bool, bool]:
        # Statistics only follow the weights. An overflow gives Inf where it happens, and NaN wherever it spreads to.
        return growth.get(name, 0), is_learned(variables[name]), reading.non_finite[name].inf > 0

    def culprit(name: str) -> Culprit:
        reason = _counts(reading.non_finite[name], variables[name].elements)
        if name in growth:
            reason += f", after it grew {_times(growth[name])} in the steps before"
        return Culprit(name, variables[name].label, reason)

    broken = sorted(reading.non_finite, key=signs, reverse=True)
    weights = [name for name in broken if variables[name].role in INFERENCE_ROLES]
    others = [name for name in broken if variables[name].role not in INFERENCE_ROLES]
    jumped = sorted(jumps, key=lambda name: jumps[name].excess, reverse=True)
    grown = [Culprit(name, variables[name].label, _describe(jumps[name])) for name in jumped]
    is_ranked = len(weights) < 2 or signs(weights[0]) != signs(weights[1])
    return Causes([*map(culprit, weights), *grown, *map(culprit, others)], is_ranked)


def _damaged(reading: Reading) -> list[Culprit]:
    culprits = {}
    for finding in reading.damage:
        for name in finding.variables:
            variable = reading.layout.variables.get(name)
            culprits[name] = Culprit(name, variable.label if variable else name, f"fails verify ({finding.rule})")
    return list(culprits.values())


def _growth(readings: Sequence[Reading]) -> dict[str, float]:
    """The factors by which weights grew over these steps, where that stands out from ordinary training."""
    growth = {}
    for weight, points in scales_of(readings).values():
        start = min(point.scale for point in points)
        if start >= _NEAR_ZERO * ordinary_scale(weight):
            factor = points[-1].scale / start
        else:
            factor = points[-1].scale / ordinary_scale(weight)
        if factor >= _TELLING_GROWTH:
            growth[weight.name] = factor
    return growth


def _counts(norm: Norm, elements: int) -> str:
    counts = [f"{count:,} {kind}" for count, kind in ((norm.nan, "NaN"), (norm.inf, "Inf")) if count]
    return f"{' and '.join(counts)} of {elements:,}"


def _describe(jump: Jump) -> str:
    if jump.before is None:
        return f"its scale is already {jump.scale:.3g}"
    scales = f"from {jump.before.scale:.3g} at step {jump.before.step} to {jump.scale:.3g}"
    if not jump.before.scale:
        return f"its scale grew {scales}"
    return f"its scale grew {_times(jump.scale / jump.before.scale)}, {scales}"


def _times(factor: float) -> str:
    return f"{factor:,.0f}x" if 10 <= factor < 1e6 else f"{factor:.2g}x"
