"""The training runs in a folder, and the run that a path means."""

from typing import NamedTuple

from ckptinspect.discovery import folder as folders
from ckptinspect.discovery.grouping import Unfinished, group, unfinished_steps
from ckptinspect.discovery.locate import IndexFile, index_in, locate
from ckptinspect.discovery.steps import base_name, is_chosen_copy, place_of, run_of, step_of
from ckptinspect.errors import CkptError, DamagedError, NotFoundError
from ckptinspect.formats.base import Target
from ckptinspect.formats.registry import suffix_of
from ckptinspect.storage.location import Location, PathLike
from ckptinspect.storage.paths import location_of
from ckptinspect.text import some_of


class Run(NamedTuple):
    """The checkpoints of one training job.

    `name` is what the steps' names have in common, and may be empty. `steps` is in step order and never empty. It
    includes those that will not open, and two can have the same step. `others` have no step, as `best.keras` has
    none, and can belong to several runs. `index` is the folder's, and may name another run's step. `unfinished` has
    the steps that lack the file that opens them, which are not in `steps`. A step can be alone in a subfolder,
    as `step_100/model.pt` is: `place_of` returns the entry in `folder`.
    """

    name: str
    folder: Location
    steps: list[Target]
    others: list[Target]
    index: IndexFile | None  # type: ignore[assignment]
    unfinished: list[Unfinished]

    @property
    def path(self) -> str:
        """A path that `find_run` takes for this run."""
        return str(self.folder.child(self.name) if self.name else self.folder)


def runs_in(folder: Location | PathLike) -> list[Run]:
    """Every run whose steps are directly in the folder, by name."""
    folder = location_of(folder)
    members = folder.listing()
    index = index_in(folder)
    found = folders.everything_in(folder, members)
    if index is not None and not members:
        found = index.kind.listed(index.file)
    runs, stepless = group(found)
    return [
        Run(
            name=name,
            folder=folder,
            steps=steps,
            others=[target for target in stepless if _belongs_beside(target, steps)],
            index=index,
            unfinished=unfinished_steps(name, steps, folder, members),
        )
        for name, steps in runs.items()
    ]


def _belongs_beside(target: Target, steps: list[Target]) -> bool:
    if is_chosen_copy(target):
        return True
    if step_of(target) is not None:
        return False
    if target.format is None:
        return suffix_of(target.location.name) == suffix_of(steps[-1].location.name)
    return any(step.format is target.format for step in steps)


def find_run(path: Location | PathLike) -> Run:
    """The run that a folder, a prefix, a state file or one of its checkpoints refers to.

    Raises `NotFoundError` if there is none, and `CkptError` if several could be meant.
    """
    path = location_of(path)
    runs = runs_in(path) if path.is_dir() or (path.remote and index_in(path) is not None) else []
    if runs:
        return _only(_named_by_index(runs) or runs, path)
    # A step that will not open, or the name that the steps share.
    for run in runs_in(path.parent) if path.parent.is_dir() else []:
        places = [place_of(target) for target in run.steps] + [step.location for step in run.unfinished]
        if path.name in {place.name for place in places} or (path.name == run.name and not path.is_dir()):
            return run
    try:
        target = locate(path)
    except (NotFoundError, DamagedError):
        raise
    except CkptError as error:
        if not path.is_dir():
            raise
        raise NotFoundError(f"does not contain a run. It {error.cause}", where=path, hint=_STEP_NAMES) from error
    return _run_with(folders.in_its_step_folder(target), path)


_STEP_NAMES = "A run is several saves of one model, with the step in their names, as in epoch_03.keras or ckpt-500."


def _run_with(target: Target, path: Location) -> Run:
    place = place_of(target)
    runs = [
        run
        for run in runs_in(place.parent)
        if any(base_name(member) == base_name(target) for member in run.steps)
        or (is_chosen_copy(target) and run.others)
    ]
    if not runs:
        raise NotFoundError("is a single checkpoint, and is not part of a run", where=path, hint=_STEP_NAMES)
    return _only(runs, place.parent)


def _named_by_index(runs: list[Run]) -> list[Run]:
    index = runs[0].index
    if index is None or len(runs) == 1:
        return []
    named = index.follow([target for run in runs for target in run.steps]).target
    return [run for run in runs if named and step_of(named) is not None and run.name == run_of(named)]


def _only(runs: list[Run], folder: Location) -> Run:
    if len(runs) > 1:
        names = some_of([place_of(run.steps[-1]).name for run in runs], 10)
        raise CkptError(
            f"contains several runs, whose last checkpoints are {names}",
            where=folder,
            hint="Use the path of a checkpoint in the run that you want.",
        )
    return runs[0]
