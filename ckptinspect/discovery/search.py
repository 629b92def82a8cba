"""Every checkpoint under some folders."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ckptinspect.discovery.folder import claim, in_its_step_folder, single_files, with_step_folder
from ckptinspect.discovery.locate import index_in, locate, steps_of_run
from ckptinspect.discovery.steps import base_name, run_of
from ckptinspect.errors import CkptError
from ckptinspect.formats.base import Target
from ckptinspect.formats.registry import FORMATS
from ckptinspect.storage.atomic import STAGING_PREFIX
from ckptinspect.storage.location import Info, Location, PathLike
from ckptinspect.storage.paths import location_of


class Folder(NamedTuple):
    """A folder that was searched. `error` says why it could not be listed."""

    location: Location
    members: dict[str, Info]
    targets: list[Target]
    error: CkptError | None = None


def search(roots: Iterable[PathLike | Location]) -> Iterator[Folder]:
    """Each folder once, however many links lead to it. A root may also be a single checkpoint."""
    seen: set[str] = set()
    for root in map(location_of, roots):
        if root.is_dir():
            yield from _search_below(root, seen)
        else:
            steps = _steps_of(root)
            yield Folder(steps[0].location.parent, {}, steps)


def _search_below(root: Location, seen: set[str]) -> Iterator[Folder]:
    pending = deque([root])
    while pending:
        folder = pending.pop()
        if folder.identity in seen:
            continue
        seen.add(folder.identity)
        try:
            members = folder.listing()
        except CkptError as error:
            if folder is root:
                raise
            yield Folder(folder, {}, [], error)
            continue
        claimed = claim(folder, members)
        for name, info in sorted(claimed.rest.items(), reverse=True):
            inner = folder.child(name)
            if not info.is_dir or name == ".git" or is_scratch_folder(inner):
                continue
            # Links wait until last, so that a folder is reported under its own name.
            if not folder.remote and os.path.islink(inner.path):
                pending.appendleft(inner)
            else:
                pending.append(inner)
        candidates = {name: info for name, info in claimed.rest.items() if not _is_left_out_of_searches(name)}
        yield Folder(folder, members, with_step_folder(folder, claimed.targets + single_files(folder, candidates)))


def _is_left_out_of_searches(name: str) -> bool:
    return any(name.endswith(format.suffixes + format.weak_suffixes) for format in FORMATS if not format.is_searched)


def _steps_of(root: Location) -> list[Target]:
    """Of a folder that cannot be listed, or of a run's prefix. Any other path is one checkpoint."""
    index = index_in(root) if root.remote else None
    listed = index.kind.listed(index.file) if index else []
    if listed:
        return listed
    target = in_its_step_folder(locate(root))
    names_a_run = run_of(target) == root.name and base_name(target) != root.name
    return steps_of_run(root.parent, root.name) if names_a_run else [target]


def is_scratch_folder(folder: Location) -> bool:
    """Whether it is the working folder of a save that has not finished: our own, or a framework's."""
    return folder.name.startswith(STAGING_PREFIX) or any(format.finder.is_scratch(folder) for format in FORMATS)


def all_targets(folders: Iterable[Folder]) -> list[Target]:
    """Each checkpoint once, though a link such as `best.keras` may name it again."""
    found: dict[str, Target] = {}
    for folder in folders:
        for target in folder.targets:
            main_file = target.format.finder.main_file(target.location) if target.format else target.location
            found.setdefault(main_file.identity, target)
    return list(found.values())
