"""Choose one checkpoint from a run, and tell the user about the others."""

from collections.abc import Sequence

from ckptinspect.discovery.grouping import group, unfinished_steps
from ckptinspect.discovery.steps import by_step, is_chosen_copy, place_of, run_of, step_of
from ckptinspect.errors import CkptError, NotFoundError
from ckptinspect.formats.base import Target
from ckptinspect.formats.finder import Members
from ckptinspect.model.problem import Problem
from ckptinspect.rules import Caveat
from ckptinspect.storage.location import Location
from ckptinspect.text import natural_key, some_of


def choose(found: Sequence[Target], folder: Location, step: int | None) -> Target:
    """The one with the step, or else the latest. They must all be of one run."""
    runs, stepless = group(found)
    if step is not None:
        runs, stepless = _only_at(step, runs, folder), []
    if len(runs) == 1 and all(map(is_chosen_copy, stepless)):
        (steps,) = runs.values()
        chosen = steps[-1]
        # `last.ckpt` or `final.keras` can be newer than every step.
        rivals = [target for target in stepless if "best" not in target.location.name.lower()]
        rivals += [target for target in steps[:-1] if step_of(target) == step_of(chosen)]
        return chosen._replace(problems=passed_over(folder, [place_of(target).name for target in rivals]))
    candidates = [steps[-1] for steps in runs.values()] + stepless
    if len(candidates) == 1:
        return candidates[0]
    names = sorted((place_of(target).name for target in candidates), key=natural_key)
    are_lone_arrays = all(target.format is not None and not target.format.is_searched for target in candidates)
    what = "arrays, which are read one at a time" if are_lone_arrays else "several unrelated checkpoints"
    raise CkptError(f"contains {what}: {some_of(names, 10)}", where=folder, hint="Use the path of one of them.")


def _only_at(step: int, runs: dict[str, list[Target]], folder: Location) -> dict[str, list[Target]]:
    numbers = sorted({by_step(target) for steps in runs.values() for target in steps})
    if step not in numbers:
        hint = (
            f"Available steps: {some_of(map(str, numbers), 12)}."
            if numbers
            else "None of the checkpoint names contains a step."
        )
        raise NotFoundError(f"has no checkpoint at step {step}", where=folder, hint=hint)
    matches = {name: [target for target in steps if step_of(target) == step] for name, steps in runs.items()}
    return {name: steps for name, steps in matches.items() if steps}


def later_steps(chosen: Target, found: Sequence[Target]) -> tuple[Problem, ...]:
    """Those after the one that a state file names."""
    later = [target for target in found if run_of(target) == run_of(chosen) and by_step(target) > by_step(chosen)]
    if not later or step_of(chosen) is None:
        return ()
    newest = max(later, key=by_step)
    message = f"The state file points to {chosen.location.name}, but {newest.location.name} is in the same folder."
    return (Problem(Caveat.LATER_STEP, message, fix=f"Pass --step {step_of(newest)} to read that one."),)


def later_unfinished_steps(chosen: Target, folder: Location, members: Members) -> tuple[Problem, ...]:
    unfinished = unfinished_steps(run_of(chosen), [chosen], folder, members, after=by_step(chosen))
    return tuple(Problem(Caveat.LATER_STEP, str(step.error)) for step in unfinished)


def passed_over(folder: Location, names: list[str]) -> tuple[Problem, ...]:
    if not names:
        return ()
    message = f"{folder}: also contains {some_of(sorted(names, key=natural_key))}."
    return (Problem(Caveat.OTHER_CHECKPOINTS, message, fix="To read one of those instead, use its path."),)
