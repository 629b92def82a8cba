"""Every checkpoint under some folders."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ckptinspect.errors import CkptError
from ckptinspect.formats.state import STATE_NAME
from ckptinspect.readers.folder import UNFINISHED, Target, checkpoints_in, is_saved_model
from ckptinspect.readers.locate import all_in, listed_in_state, locate
from ckptinspect.storage.atomic import STAGING_PREFIX
from ckptinspect.storage.location import Info, Location, PathLike
from ckptinspect.storage.paths import location_of

_INSIDE_A_SAVED_MODEL = ("variables", "assets", "assets.extra", "debug")


class Folder(NamedTuple):
    location: Location
    members: dict[str, Info]
    targets: list[Target]
    error: CkptError | None = None


def search(roots: Iterable[PathLike]) -> Iterator[Folder]:
    """Each folder once, however many links lead to it. A root may also be a single checkpoint."""
    seen: set[str] = set()
    for root in map(location_of, roots):
        if not root.is_dir():
            steps = _steps_of(root)
            yield Folder(steps[0].location.parent, {}, steps)
            continue
        pending = [root]
        while pending:
            place = pending.pop()
            if place.identity in seen:
                continue
            seen.add(place.identity)
            try:
                members = place.listing()
            except CkptError as error:
                if place is root:
                    raise
                yield Folder(place, {}, [], error)
                continue
            skipped = (".git", *(_INSIDE_A_SAVED_MODEL if is_saved_model(members) else ()))
            for name, info in sorted(members.items(), reverse=True):
                if info.is_dir and name not in skipped and not is_unfinished_folder(place.child(name)):
                    # Links wait until last, so that a folder is reported under its own name.
                    is_link = not place.remote and os.path.islink(place.child(name).path)
                    pending.insert(0 if is_link else len(pending), place.child(name))
            # A lone array in a store is far likelier to be data than a model.
            candidates = {name: info for name, info in members.items() if not name.endswith(".npy")}
            yield Folder(place, members, checkpoints_in(place, candidates))


def _steps_of(root: Location) -> list[Target]:
    """Of a folder that cannot be listed, or of a run's prefix. Any other path is one checkpoint."""
    if root.remote and (listed := listed_in_state(root.child(STATE_NAME))):
        return listed
    target = locate(root)
    is_run = target.run == root.name != target.prefix_name
    return [step for step in all_in(root.parent) if step.run == root.name] if is_run else [target]


def is_unfinished_folder(folder: Location) -> bool:
    if folder.name.startswith(STAGING_PREFIX):
        return True
    try:
        return bool(UNFINISHED.fullmatch(folder.name)) and all(n.startswith("part-") for n in folder.listing())
    except CkptError:
        return False


def all_targets(folders: Iterable[Folder]) -> list[Target]:
    """Each checkpoint once, though a link such as `best.keras` may name it again."""
    found: dict[str, Target] = {}
    for folder in folders:
        for target in folder.targets:
            main = target.location.with_suffix(".index") if target.kind == "bundle" else target.location
            found.setdefault(main.identity, target)
    return list(found.values())
