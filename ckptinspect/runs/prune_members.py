"""Which files are a checkpoint's own, and what else `prune` must know before it touches them."""

import os
from pathlib import Path
from typing import NamedTuple

from ckptinspect.discovery.opening import scan_target
from ckptinspect.discovery.steps import place_of
from ckptinspect.errors import AccessError, CkptError, DamagedError, TransferError
from ckptinspect.formats.base import Target
from ckptinspect.model.disk import Part
from ckptinspect.model.roles import Role
from ckptinspect.model.source import Source
from ckptinspect.rules import Rule
from ckptinspect.storage.in_place import Stamp, entries_below, is_plainly_inside, stamp_of
from ckptinspect.storage.location import Location

_DOUBTFUL_RULES = {
    Rule.UNFINISHED_SAVE: "its save has not finished",
    Rule.LFS_POINTER: "it is a Git LFS pointer, whose content was not checked",
}


class Candidate(NamedTuple):
    """A checkpoint of the folder. Paths are relative to the folder.

    Attributes:
        name: Its own name, or that of the step's folder that holds it.
        files: Its own files, starting with the one that opens it.
        others: The other files in its folder, if the checkpoint is a folder.
        roles: Those of its tensors.
        best: The checkpoint that it calls the best of its run.
        doubt: Why it must be left alone.
    """

    target: Target
    name: str
    step: int | None
    files: dict[str, Stamp]
    others: list[str]
    roles: frozenset[Role]
    best: str | None
    doubt: str | None


def relative_path(location: Location, folder: Location) -> str:
    return Path(os.path.relpath(location.path, folder.path)).as_posix()


def own_files(source: Source, main_file: Location) -> list[Location]:
    own = [file for file in source.files if file.part is not Part.OTHER or source.was_saved_with_it(file.location)]
    own.sort(key=lambda file: (file.location.path != main_file.path, file.part is not Part.INDEX))
    return [file.location for file in own]


def main_file_of(target: Target) -> Location:
    return target.format.finder.main_file(target.location) if target.format else target.location


def survey(target: Target, step: int | None, folder: Location) -> Candidate:
    """Raises `AccessError` if a file of it may not be read."""
    roles: frozenset[Role] = frozenset()
    best = None
    try:
        with scan_target(target) as checkpoint:
            source = checkpoint.source
            files = own_files(source, main_file_of(target))
            roles = frozenset(role for role in Role if checkpoint.rows_with_role(role))
            best = source.best_of_run()
            rules = {problem.rule for problem in source.problems}
            doubt = next((reason for rule, reason in _DOUBTFUL_RULES.items() if rule in rules), None)
    except (AccessError, TransferError):
        raise
    except CkptError as error:
        files = _files_by_name(target)
        doubt = _doubt_about_unopened(target, error)

    root = Path(folder.identity)
    stamps = {}
    for file in files:
        path = relative_path(file, folder)
        if not is_plainly_inside(root, path):
            doubt = doubt or f"{path} is reached through a link, or is outside the folder"
        if stamp := stamp_of(root / path):
            stamps[path] = stamp
            # This raises if we may not read it.
            file.read(0, 1)
    name = relative_path(place_of(target), folder)
    others = []
    if step is not None and not doubt and place_of(target).is_dir():
        others = sorted({entry.relative_to(root).as_posix() for entry in entries_below(root / name)} - stamps.keys())
    return Candidate(target, name, step, stamps, others, roles, best, doubt)


def _files_by_name(target: Target) -> list[Location]:
    location = target.location
    if target.format is None:
        return [location]
    files = target.format.finder.files_of(location, location.parent.listing())
    return sorted(files, key=lambda file: file.path != main_file_of(target).path)


def _doubt_about_unopened(target: Target, error: CkptError) -> str | None:
    if not isinstance(error, DamagedError):
        return f"it cannot be checked: {error.cause}"
    if target.location.is_dir():
        return "it cannot be opened, so its files cannot be distinguished from other files in its folder"
    return _DOUBTFUL_RULES.get(error.rule)


def link_targets(root: Path) -> dict[Path, str]:
    """Where the links anywhere in the folder lead, each with the link's path."""
    links = (entry for entry in entries_below(root) if entry.is_symlink())
    return {Path(os.path.realpath(link)): link.relative_to(root).as_posix() for link in sorted(links)}


def link_to(candidate: Candidate, root: Path, targets: dict[Path, str]) -> str | None:
    """A link that leads to it, to one of its files, or into its folder."""
    files = {root / path for path in candidate.files}
    place = root / candidate.name
    return next((link for target, link in targets.items() if target in files or target.is_relative_to(place)), None)
