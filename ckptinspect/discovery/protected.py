"""The files that a printed result must not replace, for the commands that hold no open source."""

import os
from collections.abc import Iterable
from contextlib import suppress

from ckptinspect.discovery.locate import locate
from ckptinspect.discovery.opening import open_target
from ckptinspect.errors import CkptError
from ckptinspect.formats.finder import Finder
from ckptinspect.formats.registry import RUN_INDEXES
from ckptinspect.storage.atomic import output_path
from ckptinspect.storage.location import LocalPath, Location, PathLike
from ckptinspect.storage.paths import location_of


def protected_files(out: PathLike | None, paths: Iterable[PathLike]) -> list[Location]:
    """The files behind `paths` that `out` could be. Each path is a checkpoint, a folder that was searched, or a file.

    A checkpoint is opened for this only if `out` exists beside it or below it. The locations returned are new, so
    the writer does not check them for changes.
    """
    if out is None or out == "-":
        return []
    target = output_path(out)
    if not os.path.lexists(target):
        return []
    folders = {*target.resolve().parents, *(target.parent.resolve() / target.name).parents}
    folders_above = set(map(str, folders))
    files: list[Location] = []
    for location in map(location_of, dict.fromkeys(paths)):
        if location.remote or location.is_pipe():
            continue
        folder = location if location.is_dir() else location.parent
        files += [folder.child(kind.file_name) for kind in RUN_INDEXES]
        if location.is_file():
            files.append(location)
        if folder.identity in folders_above:
            files += _files_of(location)
    if _is_a_run_index(target.name):
        # A search reads the state file of every folder, even of one whose checkpoints are gone.
        files.append(LocalPath(str(target)))
    return [LocalPath(file.path) for file in files if not file.remote]


def _is_a_run_index(name: str) -> bool:
    return any(name == kind.file_name for kind in RUN_INDEXES)


def _files_of(location: Location) -> list[Location]:
    """Those of a damaged checkpoint too. Empty if the path does not mean one checkpoint."""
    files: list[Location] = []
    with suppress(CkptError):
        target = locate(location)
        finder = target.format.finder if target.format else Finder()
        try:
            with open_target(target) as source:
                files = source.inputs
        except CkptError:
            files = finder.files_of(target.location, target.location.parent.listing())
    return files
