"""Group names with backslashes. Some releases of Keras wrote `layers\\dense` on Windows, for `layers/dense`."""

import shlex
from pathlib import Path

import h5py

from ckptinspect.errors import CkptError
from ckptinspect.formats.keras.hdf5 import Hdf5File
from ckptinspect.model.problem import Problem
from ckptinspect.rules import Rule
from ckptinspect.storage.location import Location
from ckptinspect.text import some_of


def backslash_groups(store: Hdf5File) -> list[str]:
    """In the order in which they can be moved: the deepest first, and a layer before the parts of it."""
    paths = [path for path in store.groups if "\\" in path.rpartition("/")[2]]
    return sorted(paths, key=lambda path: (-path.count("/"), path))


def separator_problem(checkpoint: Location, paths: list[str]) -> Problem:
    message = (
        f"{checkpoint} has Windows separators in its group names. Keras expects '/', "
        f"so it will not find these weights: {some_of(paths)}."
    )
    fix = f"ckptinspect strip {shlex.quote(str(checkpoint))} -o repaired/"
    return Problem(Rule.WINDOWS_SEPARATORS, message, fix=fix)


def repair_separators(store: Hdf5File, copy_path: Path) -> None:
    """Move the groups in a copy of the store to where Keras looks for them."""
    paths = backslash_groups(store)
    if not paths:
        return
    with copy_path.open("r+b") as file, h5py.File(file, "r+") as copy:
        for path in paths:
            old = store.path_of(path)
            parent, _, name = old.rpartition(b"/")
            if old not in copy:
                continue
            try:
                copy.move(old, parent + b"/" + name.replace(b"\\", b"/"))
            except (ValueError, KeyError, RuntimeError):
                cause = f"the group {path} cannot be renamed, because the same name with '/' already exists"
                raise CkptError(cause, where=store.location, hint="Use `ckptinspect export`.") from None
