"""What a recursive check covers: every checkpoint under some folders, and the remains of broken ones."""

from collections.abc import Sequence

from ckptinspect.checks.examine import failure
from ckptinspect.checks.rules import Result
from ckptinspect.errors import COPY_AGAIN, CkptError, DamagedError, ForeignError, NotFoundError
from ckptinspect.formats.state import STATE_NAME
from ckptinspect.model import Problem
from ckptinspect.readers.detect import detect
from ckptinspect.readers.folder import Target, is_saved_model, without_an_index
from ckptinspect.readers.locate import follow_state
from ckptinspect.readers.registry import open_target
from ckptinspect.readers.search import Folder, all_targets, search
from ckptinspect.rules import Rule
from ckptinspect.storage.location import Location, PathLike
from ckptinspect.storage.paths import location_of
from ckptinspect.text import some_of


def everything_under(paths: Sequence[PathLike], step: int | None) -> list[Target | Result]:
    folders: list[Folder] = []
    failures = []
    for path in paths:
        try:
            found = list(search([path]))
            faults = [result for folder in found for result in _look_over(folder)]
            if not any(folder.targets for folder in found) and not faults:
                raise NotFoundError(f"{location_of(path)}: no checkpoint lies under it. Check the path.")
        except CkptError as error:
            if len(paths) == 1 and not isinstance(error, DamagedError):
                raise
            found, faults = [], [failure(str(location_of(path)), error)]
        folders += found
        failures += faults
    targets = [t for t in all_targets(folders) if (step is None or t.step == step) and not _is_foreign(t)]
    if not targets and not failures:
        raise NotFoundError(f"{some_of(str(location_of(path)) for path in paths)}: holds nothing to check.")
    return [*targets, *failures]


def _look_over(folder: Folder) -> list[Result]:
    """What is wrong with the folder itself goes with its newest checkpoint, or else is a failure of its own."""
    place, members = folder.location, folder.members
    failures = [failure(str(place), folder.error)] if folder.error else []
    for lone in without_an_index(place, members):
        message = f"{lone.location} has data and no index: its save never finished, or it was not copied."
        failures.append(failure(str(lone.location), DamagedError(message, Rule.UNFINISHED_SAVE)))
    if (
        "variables" in members
        and members.keys() & {"fingerprint.pb", "keras_metadata.pb"}
        and not is_saved_model(members)
    ):
        failures.append(
            failure(str(place), DamagedError(f"{place}: lacks its saved_model.pb. {COPY_AGAIN}", Rule.DAMAGED_GRAPH))
        )
    saved = [target for target in folder.targets if target.kind in ("bundle", "v1")]
    try:
        named, problems = follow_state(place.child(STATE_NAME), saved) if STATE_NAME in members else (None, ())
    except CkptError as error:
        named, problems = None, (Problem(Rule.STALE_STATE, str(error)),)
    if newest := max(saved, key=lambda target: target.step or 0, default=None):
        folder.targets[folder.targets.index(newest)] = newest._replace(problems=problems)
    elif problems and not (named or failures or folder.targets) and _is_state_file(place.child(STATE_NAME)):
        failures.append(failure(str(place), DamagedError(f"{problems[0].message} {COPY_AGAIN}", Rule.MISSING_SHARD)))
    return failures


def _is_state_file(file: Location) -> bool:
    """Other frameworks have files of that name too."""
    try:
        return detect(file) == "state"
    except CkptError:
        return False


def _is_foreign(target: Target) -> bool:
    """Another framework's model, or a zip or HDF5 file of something else, is no fault in a store."""
    try:
        if (
            target.kind == "file"
            and detect(target.location) in ("zip", "hdf5")
            and not target.location.name.endswith(".keras")
        ):
            open_target(target)
    except CkptError as error:
        return isinstance(error, ForeignError)
    return False
