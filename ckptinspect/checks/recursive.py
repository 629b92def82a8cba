"""What a recursive check covers: every checkpoint under some folders, and the remains of broken ones."""

from collections.abc import Sequence
from typing import NamedTuple

from ckptinspect.checks.findings import Result, failure
from ckptinspect.discovery.folder import rank_of, remains_in
from ckptinspect.discovery.locate import IndexFile, index_among
from ckptinspect.discovery.opening import open_target
from ckptinspect.discovery.passed_over import NotChecked, passed_over_in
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


class Found(NamedTuple):
    """What there is to check, the results for what could not be found or opened, and the files that are skipped."""

    items: list[Target | Result]
    not_checked: list[NotChecked]


def everything_under(paths: Sequence[PathLike], step: int | None) -> Found:
    folders: list[Folder] = []
    failures: list[Result] = []
    for path in paths:
        try:
            found = list(search([path]))
            faults = [result for folder in found for result in _check_folder(folder)]
            if not faults and not any(folder.targets for folder in found):
                hint = _name_some(_passed_over(found, [])) or "Check the path."
                raise NotFoundError(
                    "no checkpoint was found in this folder or its subfolders", where=location_of(path), hint=hint
                )
        except CkptError as error:
            if len(paths) == 1 and not isinstance(error, DamagedError):
                raise
            failures.append(failure(str(location_of(path)), error))
        else:
            folders += found
            failures += faults
    targets = [target for target in all_targets(folders) if step is None or step_of(target) == step]
    foreign = {str(target.location): reason for target in targets if (reason := _why_foreign(target))}
    targets = [target for target in targets if str(target.location) not in foreign]
    not_checked = _passed_over(folders, [NotChecked(path, reason) for path, reason in foreign.items()])
    if not targets and not failures:
        where = some_of(str(location_of(path)) for path in paths)
        raise NotFoundError("no checkpoint in a supported format was found", where=where, hint=_name_some(not_checked))
    return Found([*targets, *failures], not_checked)


def _passed_over(folders: list[Folder], foreign: list[NotChecked]) -> list[NotChecked]:
    return sorted([*foreign, *(entry for folder in folders for entry in passed_over_in(folder))])


def _name_some(not_checked: list[NotChecked]) -> str | None:
    return f"Not checked: {some_of(entry.path for entry in not_checked)}." if not_checked else None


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


def _why_foreign(target: Target) -> str | None:
    """Another framework's model, or an HDF5 file of something else, is skipped and is not an error."""
    try:
        if target.format is None:
            identify(Probe(target.location))
        elif target.format.shares_container:
            open_target(target).close()
    except ForeignError as error:
        # A file that is only named like a model is checked, and fails.
        if target.format is not None or error.framework is not None:
            return f"It {error.cause}."
    except CkptError:
        pass
    return None
