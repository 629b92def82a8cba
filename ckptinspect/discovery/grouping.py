"""Which of a folder's checkpoints are steps of one run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from ckptinspect.classify.inventory import classify
from ckptinspect.discovery.folder import listing_or_nothing, remains_in
from ckptinspect.discovery.steps import base_name, by_step, place_of, run_and_step, split_step
from ckptinspect.errors import CkptError, DamagedError
from ckptinspect.formats.base import Target
from ckptinspect.formats.finder import Members
from ckptinspect.formats.registry import FORMATS
from ckptinspect.model.roles import INFERENCE_ROLES
from ckptinspect.rules import Rule
from ckptinspect.storage.location import Location
from ckptinspect.text import natural_key


class Grouped(NamedTuple):
    """The steps of each run in order, by the run's name, and the checkpoints that are no step."""

    runs: dict[str, list[Target]]
    stepless: list[Target]


class Unfinished(NamedTuple):
    """A step that lacks the file that opens it. It may still be being written."""

    step: int
    location: Location
    error: DamagedError


def group(targets: Iterable[Target]) -> Grouped:
    """The targets must be in one folder."""
    named: dict[str, list[Target]] = defaultdict(list)
    grouped = Grouped({}, [])
    for target in targets:
        run, step, _ = run_and_step(target)
        (grouped.stepless if step is None else named[run]).append(target)
    for name in sorted(named, key=natural_key):
        steps = sorted(named[name], key=_order)
        if all(run_and_step(target).is_guess for target in steps) and _are_different_models(steps):
            grouped.stepless.extend(steps)
        else:
            grouped.runs[name] = steps
    return grouped


def _order(target: Target) -> tuple[int, int, str]:
    """Of two with one step, the longer name is the later copy: `-v1` follows the plain name."""
    return by_step(target), len(base_name(target)), base_name(target)


def _are_different_models(steps: Sequence[Target]) -> bool:
    """By the weights of the first and the last that can be read."""
    if len(steps) < 2:
        return False
    remaining = iter(steps)
    first = next(filter(None, map(_weight_shapes, remaining)), None)
    last = next(filter(None, map(_weight_shapes, reversed(list(remaining)))), None)
    return last is not None and first != last


def _weight_shapes(target: Target) -> list[str] | None:
    if target.format is None:
        return None
    try:
        with target.format.open(target.location) as source:
            variables = classify(source, partial(target.format.evidence, source)).variables
            return sorted(str(variable.shape) for variable in variables if variable.role in INFERENCE_ROLES)
    except CkptError:
        return None


def unfinished_steps(
    run: str, steps: Sequence[Target], folder: Location, members: Members, after: int = -1
) -> list[Unfinished]:
    found = {}
    for format in FORMATS:
        for place, error in format.finder.remains(folder, members):
            name, step, _ = split_step(format.finder.base_name(place), format.finder.dash_means_step)
            if name == run and step is not None and step > after and place is not folder:
                found[place.name] = Unfinished(step, place, error)
    finder = next((target.format.finder for target in steps if target.format), None)
    if finder is not None and any(place_of(target).is_dir() for target in steps[-1:]):
        taken = {place_of(target).name for target in steps} | set(found)
        for place in (folder.child(name) for name, info in members.items() if info.is_dir and name not in taken):
            name, step, _ = split_step(finder.base_name(place), finder.dash_means_step)
            if name == run and step is not None and step > after:
                found[place.name] = Unfinished(step, place, _why_no_checkpoint(place))
    return sorted(found.values(), key=lambda unfinished: unfinished.step)


def _why_no_checkpoint(folder: Location) -> DamagedError:
    for remains in remains_in(folder, listing_or_nothing(folder)):
        return remains.error
    hint = "Wait for the save to finish, or use an earlier step."
    return DamagedError(
        "is named like a step, but is not a single checkpoint", Rule.UNFINISHED_SAVE, where=folder, hint=hint
    )
