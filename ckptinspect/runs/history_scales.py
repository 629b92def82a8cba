"""Whether a weight's scale has jumped as it does in a divergence. A scale is the root mean square of the elements.

A ratio alone cannot tell: a bias that starts at zero grows without bound in healthy training. So a weight must
outgrow both its own recent scale and the scale that weights of its kind ordinarily have.
"""

import re
from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

from ckptinspect.classify.weight_names import STATISTIC
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role
from ckptinspect.model.variable import Variable
from ckptinspect.runs.history_reading import Reading

_JUMP = 10.0
# A weight has returned once it is within this factor of where it was.
_RETURN = 3.0
# Growth up to these scales says nothing. Initializers give a matrix about this much, and a norm's gain starts at 1.
_ORDINARY_MATRIX = 0.1
_ORDINARY_VECTOR = 1.0
# Healthy weights drift as the root of the time trained, so a long gap allows more, up to this factor.
_MOST_DRIFT = 4.0
# A small matrix whose scale has been steady is past its start, so a larger jump counts even below the ordinary scale.
_STEADY = 1.5
_STEADY_JUMP = 20.0
_LEAST_STEADY_SCALE = 0.005
_SMALL_MATRIX = 0.02
# A jump may be spread over so many checkpoints.
_LOOK_BACK = 3
# A kernel of this scale had diverged before it was first saved.
_ABSURD = 1000.0
# From this scale it may have. Some healthy embeddings come near it, so it gives only a warning.
_DOUBTFUL = 30.0

_NAMED_LIKE_A_KERNEL = re.compile(r"(?i)(?:kernel|weights?|embeddings?|\bw\d*)(?::0)?$")
# Where the files do not say what trains, these may be statistics or counts, which follow the data.
_NAMED_LIKE_A_STATISTIC = re.compile(
    r"(?i)(?:\b|_)(?:mean|var|variance|std|avg|count|counts|total|sum|size|min|max|amax|mask|cache|queue)(?:_\w+)?$"
)
_NUMBERED = re.compile(r"/\d+(?:#\d+)?$")


class Point(NamedTuple):
    """The scale of a weight in one checkpoint. `place` is that of the checkpoint in the run."""

    place: int
    step: int | None
    scale: float


class Jump(NamedTuple):
    """`before` is None for a weight that was too large when it was first seen."""

    scale: float
    before: Point | None
    # The growth beyond what is ordinary for this kind of weight, by which jumps are ranked.
    excess: float


def is_matrix(weight: Variable) -> bool:
    return sum(length > 1 for length in weight.shape) > 1


def _is_kernel(weight: Variable) -> bool:
    return len(weight.shape) > 1 and _NAMED_LIKE_A_KERNEL.search(weight.label) is not None


def is_learned(weight: Variable) -> bool:
    """Only what the optimizer updates is judged. Statistics, counters and loss scales may jump at any time."""
    if _is_kernel(weight):
        return True
    if weight.role is Role.STATE or weight.elements < 2 or STATISTIC.search(weight.label.replace(".", "/")):
        return False
    if weight.role is Role.TRAINABLE and weight.evidence is not Evidence.ASSUMED:
        return True
    if _NAMED_LIKE_A_STATISTIC.search(weight.label):
        return False
    return is_matrix(weight) or not _NUMBERED.search(weight.label)


def ordinary_scale(weight: Variable) -> float:
    return _ORDINARY_MATRIX if is_matrix(weight) else _ORDINARY_VECTOR


def scales_of(readings: Sequence[Reading]) -> dict[tuple[str, tuple[int, ...]], tuple[Variable, list[Point]]]:
    """Of the learned weights, by name and shape, so that a resized weight starts afresh."""
    found: dict[tuple[str, tuple[int, ...]], tuple[Variable, list[Point]]] = {}
    for place, reading in enumerate(readings):
        for name, norm in reading.norms.items():
            weight = reading.layout.weights[name]
            if weight.elements and not norm.non_finite:
                _, points = found.setdefault((name, weight.shape), (weight, []))
                points.append(Point(place, reading.step, norm.norm / sqrt(weight.elements)))
    return {key: (weight, points) for key, (weight, points) in found.items() if is_learned(weight)}


def find_jumps(readings: Sequence[Reading]) -> list[dict[str, Jump]]:
    """For each checkpoint, the weights that have jumped and have not returned."""
    jumps: list[dict[str, Jump]] = [{} for _ in readings]
    for weight, points in scales_of(readings).values():
        for place, jump in _jumps_of(weight, points).items():
            jumps[place][weight.name] = jump
    return jumps


def _jumps_of(weight: Variable, points: list[Point]) -> dict[int, Jump]:
    ordinary = ordinary_scale(weight)
    jumps = {}
    sound: list[Point] = []
    # The last sound point before a jump that still lasts.
    origin: Point | None = None

    def record(point: Point, before: Point | None) -> None:
        jumps[point.place] = Jump(point.scale, before, point.scale / max(before.scale if before else 0, ordinary))

    for point in points:
        if not sound:
            if _is_kernel(weight) and point.scale > _ABSURD:
                record(point, None)
            elif point.step is not None:
                sound.append(point)
        elif point.step is None:
            # It may be from any time in the run, so it is held to the largest sound scale.
            largest = max(sound, key=lambda earlier: earlier.scale)
            if point.scale > _limit(weight, largest, point):
                record(point, largest)
        elif origin is not None and point.scale > _RETURN * max(origin.scale, ordinary):
            record(point, origin)
        elif _has_jumped(weight, sound, point):
            onset = _take_onset(sound, ordinary)
            origin = sound[-1]
            for grown in [*onset, point]:
                record(grown, origin)
        else:
            origin = None
            sound.append(point)
    return jumps


def large_from_the_start(reading: Reading) -> list[Variable]:
    """The kernels of a run's first step whose scale is in doubt. No jump can show, since nothing comes before."""
    found = scales_of([reading]).values()
    return [weight for weight, (point,) in found if _is_kernel(weight) and point.scale > _DOUBTFUL]


def _has_jumped(weight: Variable, sound: list[Point], point: Point) -> bool:
    if any(point.scale > _limit(weight, earlier, point) for earlier in sound[-_LOOK_BACK:]):
        return True
    if len(sound) < 2 or not is_matrix(weight):
        return False
    before, last = sound[-2:]
    is_steady = _LEAST_STEADY_SCALE < last.scale < _STEADY * before.scale
    return is_steady and point.scale > _STEADY_JUMP * _drift(last, point) * max(last.scale, _SMALL_MATRIX)


def _limit(weight: Variable, earlier: Point, point: Point) -> float:
    """The largest scale that healthy training could reach at `point`."""
    limit = _JUMP * _drift(earlier, point) * max(earlier.scale, ordinary_scale(weight))
    if is_matrix(weight):
        return limit
    # A bias climbs at a steady pace to the mean of its targets, however large. At step 0 that pace is not known.
    if not earlier.step or point.step is None:
        return max(limit, _ABSURD)
    return max(limit, min(_RETURN * earlier.scale * point.step / earlier.step, _ABSURD))


def _drift(earlier: Point, point: Point) -> float:
    if not earlier.step or point.step is None:
        return _MOST_DRIFT
    return min(sqrt(max(point.step / earlier.step, 1)), _MOST_DRIFT)


def _take_onset(sound: list[Point], ordinary: float) -> list[Point]:
    """Remove the last points if the weight was already growing fast in them. Only the jump after them shows that."""
    onset = []
    while len(sound) > 1:
        before, last = sound[-2:]
        if last.scale <= _RETURN * _drift(before, last) * max(before.scale, ordinary):
            break
        onset.append(sound.pop())
    return onset
