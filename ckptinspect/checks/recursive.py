"""What a recursive check covers: every checkpoint under some folders, and the remains of broken ones."""

from collections.abc import Sequence

from ckptinspect.checks.findings import Result, failure
from ckptinspect.discovery.folder import rank_of, remains_in
from ckptinspect.discovery.locate import IndexFile, index_among
from ckptinspect.discovery.opening import open_target
from ckptinspect.discovery.search import Folder, all_targets, search
from ckptinspect.discovery.steps import by_step, step_of
from ckptinspect.errors import COPY_AGAIN, CkptError, DamagedError, ForeignError, NotFoundError
from ckptinspect.formats.base import Rank, Target
from ckptinspect.formats.probe import Probe
from ckptinspect.formats.registry import identify
from ckptinspect.formats.run_index import Followed
from ckptinspect.model.problem import Problem
from ckptinspect.rules import Rule
from ckptinspect.storage.location import PathLike
from ckptinspect.storage.paths import location_of
from ckptinspect.text import some_of


def everything_under(paths: Sequence[PathLike], step: int | None) -> list[Target | Result]:
    folders: list[Folder] = []
    failures: list[Result] = []
    for path in paths:
        try:
            found = list(search([path]))
            faults = [result for folder in found for result in _check_folder(folder)]
            if not faults and not any(folder.targets for folder in found):
                raise NotFoundError("no checkpoint lies under it", where=location_of(path), hint="Check the path.")
        except CkptError as error:
            if len(paths) == 1 and not isinstance(error, DamagedError):
                raise
            failures.append(failure(str(location_of(path)), error))
        else:
            folders += found
            failures += faults
    targets = [target for target in all_targets(folders) if step is None or step_of(target) == step]
    targets = [target for target in targets if not _is_foreign(target)]
    if not targets and not failures:
        raise NotFoundError("holds nothing to check", where=some_of(str(location_of(path)) for path in paths))
    return [*targets, *failures]


def _check_folder(folder: Folder) -> list[Result]:
    """What is wrong with the folder itself goes with its newest checkpoint, or else is a failure of its own."""
    place = folder.location
    failures = [failure(str(remains.location), remains.error) for remains in remains_in(place, folder.members)]
    if folder.error:
        failures.append(failure(str(place), folder.error))
    index = index_among(place, folder.members)
    if index is None:
        return failures
    steps = [target for target in folder.targets if rank_of(target) < Rank.MODEL]
    try:
        named, problems = index.follow(steps)
    except CkptError as error:
        named, problems = Followed(None, (Problem(Rule.STALE_STATE, str(error)),))
    if steps:
        newest = max(steps, key=by_step)
        folder.targets[folder.targets.index(newest)] = newest._replace(problems=problems)
    elif problems and named is None and not failures and not folder.targets and _is_ours(index):
        failures.append(failure(str(place), DamagedError(f"{problems[0].message} {COPY_AGAIN}", Rule.MISSING_SHARD)))
    return failures


def _is_ours(index: IndexFile) -> bool:
    """Other frameworks have files of the same name."""
    try:
        return index.kind.recognises(Probe(index.file))
    except CkptError:
        return False


def _is_foreign(target: Target) -> bool:
    """Another framework's model, or an HDF5 file of something else, is no fault in a store."""
    try:
        if target.format is None:
            identify(Probe(target.location))
        elif target.format.shares_container:
            open_target(target).close()
    except ForeignError as error:
        # A file that is only named like a model is checked, and fails.
        return target.format is not None or error.framework is not None
    except CkptError:
        pass
    return False
