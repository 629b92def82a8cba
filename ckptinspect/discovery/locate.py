"""From whatever path a user has at hand to the one checkpoint that it means."""

from collections.abc import Sequence
from typing import NamedTuple

from ckptinspect.discovery import folder as folders
from ckptinspect.discovery.choosing import choose, later_steps, later_unfinished_steps, passed_over
from ckptinspect.discovery.steps import by_step, is_chosen_copy, place_of, run_of, step_of
from ckptinspect.errors import CkptError, DamagedError, ForeignError, NotFoundError
from ckptinspect.formats.base import Rank, Target
from ckptinspect.formats.finder import Members
from ckptinspect.formats.foreign import refuse_foreign_folder
from ckptinspect.formats.probe import Probe
from ckptinspect.formats.registry import FORMATS, RUN_INDEXES, identify
from ckptinspect.formats.run_index import Followed, RunIndex
from ckptinspect.model.problem import Problem
from ckptinspect.storage.location import Location
from ckptinspect.text import some_of, suggestion

_MOST_FOLDERS_LOOKED_IN = 200


class IndexFile(NamedTuple):
    """A run's index, such as TensorFlow's state file, and its location."""

    kind: RunIndex
    file: Location

    def follow(self, beside: Sequence[Target]) -> Followed:
        newest = max(beside, key=by_step, default=None)
        return self.kind.follow(self.file, newest.location if newest else None, _checkpoint_at)


def index_in(folder: Location) -> IndexFile | None:
    for kind in RUN_INDEXES:
        if folder.child(kind.file_name).is_file():
            return IndexFile(kind, folder.child(kind.file_name))
    return None


def index_among(folder: Location, members: Members) -> IndexFile | None:
    """For a folder that has been listed."""
    for kind in RUN_INDEXES:
        if kind.file_name in members and not members[kind.file_name].is_dir:
            return IndexFile(kind, folder.child(kind.file_name))
    return None


def locate(path: Location, step: int | None = None) -> Target:
    """Raises `NotFoundError` if the path means no checkpoint, and `CkptError` if it could mean several."""
    target = _found_by_name(path)
    if target is not None:
        return _at_step(target, step)
    if path.is_file():
        probe = Probe(path)
        index = _as_index(probe)
        if index is not None:
            return _in_folder(path.parent, step, index)
        return _at_step(Target(identify(probe), path), step)
    # HTTP has no folders, only the files that a folder would hold.
    if path.is_dir() or (path.remote and index_in(path) is not None):
        return _in_folder(path, step, index_in(path))
    steps = steps_of_run(path.parent, path.name.rstrip("-*."))
    if steps:
        return choose(steps, path.parent, step)
    raise _why_absent(path)


def locate_like_tensorflow(path: Location) -> Target:
    """If a folder has a state file, use the checkpoint that it points to, even if there are other candidates."""
    index = index_in(path)
    if index is None:
        return locate(path)
    place = index.kind.named_place(index.file)
    named = None if place is None or place.is_dir() else _checkpoint_at(place)
    if named is None:
        named, problems = index.follow([])
        if named is not None:
            named = named._replace(problems=problems)
    return named or locate(path)


def steps_of_run(folder: Location, run: str) -> list[Target]:
    found = folders.everything_in(folder, folder.listing())
    return [target for target in found if run_of(target) == run]


def _found_by_name(path: Location) -> Target | None:
    for format in FORMATS:
        location = format.finder.find(path)
        if location is not None:
            return Target(format, location)
    return None


def _checkpoint_at(path: Location) -> Target | None:
    """For the path in a run's index."""
    target = _found_by_name(path)
    if target is None and path.is_file():
        try:
            return Target(identify(Probe(path)), path)
        except CkptError:
            return Target(None, path)
    return target


def _as_index(probe: Probe) -> IndexFile | None:
    """The path of an index selects its folder. With the usual name, this works even if the index is damaged."""
    for kind in RUN_INDEXES:
        has_its_name = probe.location.name == kind.file_name
        if (has_its_name and not _holds_a_checkpoint(probe)) or kind.recognises(probe):
            return IndexFile(kind, probe.location)
    return None


def _holds_a_checkpoint(probe: Probe) -> bool:
    try:
        return identify(probe).rank is not None
    except (DamagedError, ForeignError):
        return False


def _at_step(target: Target, step: int | None) -> Target:
    """The target, or the checkpoint of its run that has the step."""
    place = target.location
    if step is None or step_of(target) == step:
        return target._replace(problems=_training_checkpoints_inside(target)) if place.is_dir() else target
    if place.is_dir() and step_of(target) is None and not _lies_beside_its_run(target):
        return _in_folder(place, step, index_in(place))
    target = folders.in_its_step_folder(target)
    folder = place_of(target).parent
    if is_chosen_copy(target):
        return choose(folders.everything_in(folder, folder.listing()), folder, step)
    return choose(steps_of_run(folder, run_of(target)), folder, step)


def _lies_beside_its_run(target: Target) -> bool:
    """A folder such as `best` does. A Trainer's output folder holds its run, whatever its name."""
    place = target.location
    return is_chosen_copy(target) and not any(map(step_of, folders.everything_in(place, place.listing())))


def _training_checkpoints_inside(target: Target) -> tuple[Problem, ...]:
    """A model is often exported into the folder that it was trained in."""
    folder = target.location
    members = folder.listing()
    claimed = folders.claim(folder, members)
    # A prefix can have the name of a folder, which is then no part of it.
    if target not in claimed.targets:
        return ()
    others = [other for other in claimed.targets if other != target and folders.rank_of(other) is Rank.TRAINING]
    return passed_over(folder, [place_of(other).name for other in others + folders.run_folders(folder, claimed.rest)])


def _in_folder(folder: Location, step: int | None, index: IndexFile | None) -> Target:
    if step is not None and index is None and folders.is_step_folder(folder):
        inside = folders.with_step_folder(folder, folders.likeliest_in(folder, folder.listing()))
        if inside and inside[0].step_folder is not None:
            return _at_step(inside[0], step)
    return _choose_in_folder(folder, step, index)._replace(run_index=index.file if index else None)


def _choose_in_folder(folder: Location, step: int | None, index: IndexFile | None) -> Target:
    members = folder.listing()
    found = folders.likeliest_in(folder, members)
    if index is not None and step is not None and not members:
        found = index.kind.listed(index.file)
    named, problems = index.follow(found) if index else Followed()
    in_folders = [] if named and step is None else folders.run_folders(folder, members)
    has_steps = any(step_of(target) is not None for target in found)
    if not found and named:
        found = [named]
    elif all(map(is_chosen_copy, found)) or (step is not None and not has_steps):
        found, in_folders = found + in_folders, []
    if step is not None:
        in_named_run = [target for target in found if named and run_of(target) == run_of(named)]
        has_the_step = any(step_of(target) == step for target in in_named_run)
        return choose(in_named_run if has_the_step else found, folder, step)
    if not found:
        raise _why_empty(folder, members, problems)
    chosen = named or choose(found, folder, None)
    problems += chosen.problems + later_steps(chosen, found)
    others = [place_of(target).name for target in in_folders]
    if named is None and folders.rank_of(chosen) is Rank.TRAINING:
        others += [name for name in sorted(members) if _is_named_like_a_model(name)]
    problems += passed_over(folder, others) + later_unfinished_steps(chosen, folder, members)
    return chosen._replace(problems=problems)


def _is_named_like_a_model(name: str) -> bool:
    return any(name.endswith(format.suffixes) for format in FORMATS if format.rank is Rank.MODEL)


def _explained_by_a_format(path: Location) -> CkptError | None:
    for format in FORMATS:
        error = format.finder.explain_absence(path)
        if error is not None:
            return error
    return None


def _why_absent(path: Location) -> CkptError:
    path.confirm_absent()
    error = _explained_by_a_format(path)
    for kind in RUN_INDEXES:
        path.child(kind.file_name).confirm_absent()
    if error is not None:
        return error
    claimed = folders.claim(path.parent, path.parent.listing())
    names = [target.location.name for target in claimed.targets] + list(claimed.rest)
    hint = suggestion(path.name, names).strip() or "Check the path."
    return NotFoundError("no such file, folder or checkpoint prefix", where=path, hint=hint)


def _why_empty(folder: Location, members: Members, problems: Sequence[Problem]) -> CkptError:
    error = _explained_by_a_format(folder)
    if error is not None:
        return error
    subfolders = [folder.child(name) for name in sorted(members)[:_MOST_FOLDERS_LOOKED_IN] if members[name].is_dir]
    listings = {inner: folders.listing_or_nothing(inner) for inner in subfolders}
    holding = [inner.name for inner, listing in listings.items() if folders.claim(inner, listing).targets]
    if not holding:
        refuse_foreign_folder(folder, set(members).union(*listings.values()))
    if problems:
        return NotFoundError(f"{problems[0].message} There is no checkpoint in the same folder; copy one there.")
    hint = (
        f"There are checkpoints in {some_of(holding, 6)}."
        if holding
        else "Use `ckptinspect du` to search its subfolders."
    )
    return NotFoundError("no checkpoint found in this folder", where=folder, hint=hint)
