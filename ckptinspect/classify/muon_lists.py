"""Reading the list of Keras's Muon, which keeps a velocity only for the weights that it leaves to AdamW.

Those are all but the matrices, and any matrix that its author excluded by name. The shapes show which.
"""

from collections.abc import Iterator
from itertools import groupby

from ckptinspect.classify.optimizer_table import Passes
from ckptinspect.classify.optimizers import MUON_VELOCITY
from ckptinspect.classify.slot_lists import ListedSlot, Reading
from ckptinspect.model.dtypes import Shape

# The step counter, and the learning rate unless it follows a schedule.
_STARTS = (2, 1)


def muon_readings(shapes: list[Shape], passes: Passes, model_weights: list[Shape]) -> Iterator[Reading]:
    """Each way in which Muon would give a list of these shapes. `model_weights` are those that could train."""
    if not passes or MUON_VELOCITY not in passes[-1]:
        return
    for start in _STARTS:
        if any(shapes[:start]):
            continue
        listed = shapes[start:]
        if len(passes) > 1:
            # The first pass has one variable for each weight, and the last has one or two.
            counts = range(len(listed) // (len(passes) + 1), len(listed) // len(passes) + 1)
            guesses = [listed[:count] for count in counts]
        else:
            guesses = [model_weights, _fewest_weights(listed)]
        for weights in guesses:
            slots = _slots(listed, passes, weights)
            if slots:
                yield Reading(start, weights, slots)


def _runs(shapes: list[Shape]) -> list[tuple[Shape, int]]:
    return [(shape, len(list(run))) for shape, run in groupby(shapes)]


def _fewest_weights(listed: list[Shape]) -> list[Shape]:
    return [shape for shape, count in _runs(listed) for _ in range((count + 1) // 2)]


def _slots(listed: list[Shape], passes: Passes, weights: list[Shape]) -> list[ListedSlot] | None:
    slots = [ListedSlot(name, place) for (name,) in passes[:-1] for place in range(len(weights))]
    if listed[: len(slots)] != weights * (len(passes) - 1):
        return None
    weight_runs = _runs(weights)
    slot_runs = _runs(listed[len(slots) :])
    if [shape for shape, _ in weight_runs] != [shape for shape, _ in slot_runs]:
        return None
    momentum, velocity = passes[-1]
    place = 0
    for (shape, weight_count), (_, slot_count) in zip(weight_runs, slot_runs, strict=True):
        velocities = slot_count - weight_count
        fewest = 0 if len(shape) == 2 else weight_count
        if not fewest <= velocities <= weight_count:
            return None
        for number in range(weight_count):
            slots.append(ListedSlot(momentum, place))
            # Among neighbours of one shape, the excluded layers are taken to be the last: mostly it is the head.
            if number >= weight_count - velocities:
                slots.append(ListedSlot(velocity, place))
            place += 1
    return slots
