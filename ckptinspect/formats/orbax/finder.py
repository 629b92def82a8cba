"""Finding Orbax checkpoints: a lone tree, or a step whose items are trees."""

import re
from collections.abc import Iterator

from ckptinspect.errors import COPY_AGAIN, AccessError, CkptError, DamagedError, ForeignError
from ckptinspect.formats.finder import Claim, Finder, Members, Remains
from ckptinspect.formats.foreign import MSGPACK_MAP
from ckptinspect.formats.orbax import file_names as names
from ckptinspect.formats.probe import Probe
from ckptinspect.rules import Rule
from ckptinspect.storage.location import Location
from ckptinspect.text import some_of

_MARKS = (names.CHECKPOINT_METADATA, names.TREE_METADATA)
# A chunk of Zarr 3 lies one folder deeper for each axis.
_MOST_FOLDERS_ABOVE = 10
_STEP_NAME = re.compile(r"(?:checkpoint_)?\d+")


class OrbaxFinder(Finder):
    """Any file of a checkpoint selects its whole folder. An item's folder selects only that item."""

    def find(self, path: Location) -> Location | None:
        try:
            if path.is_file():
                return _checkpoint_above(path) if names.is_own_file(path.name) else None
            if _has_a_mark(path) or (self.is_scratch(path) and path.is_dir()):
                return path
            return path if _is_unmarked_step(path) else None
        except AccessError:
            return None

    def claim(self, folder: Location, members: Members) -> Claim:
        is_marked = any(mark in members and not members[mark].is_dir for mark in _MARKS)
        if self.is_scratch(folder) or not (is_marked or _is_unmarked_step(folder)):
            return Claim()
        return Claim([folder], [name for name, info in members.items() if info.is_dir or names.is_own_file(name)])

    def base_name(self, checkpoint: Location) -> str:
        """A manager puts `_` between any prefix and the step."""
        return re.sub(r"_(?=\d+$)", "-", names.UNFINISHED.sub("", checkpoint.name))

    def is_scratch(self, folder: Location) -> bool:
        return names.UNFINISHED.search(folder.name) is not None

    def remains(self, folder: Location, members: Members) -> Iterator[Remains]:
        for name, info in sorted(members.items()):
            if info.is_dir and names.UNFINISHED.search(name):
                yield Remains(folder.child(name), unfinished_error(folder.child(name)))

    def explain_absence(self, path: Location) -> CkptError | None:
        if not path.is_dir():
            return None
        members = path.listing()
        if names.MANIFEST in members:
            cause = f"is an Orbax checkpoint without its {names.TREE_METADATA}, the file that lists the arrays"
            return DamagedError(cause, Rule.DAMAGED_INDEX, where=path, hint=COPY_AGAIN)
        tree_file = path.child(names.EARLY_TREE)
        if names.EARLY_TREE in members and tree_file.is_file() and Probe(tree_file).starts_with(MSGPACK_MAP):
            return _early_layout_error(path, members)
        return next((remains.error for remains in self.remains(path, members)), None)


def unfinished_error(folder: Location) -> DamagedError:
    hint = "Wait for the save to finish, or use an earlier step."
    return DamagedError("is an Orbax save that has not finished", Rule.UNFINISHED_SAVE, where=folder, hint=hint)


def tree_folders(step: Location) -> list[str]:
    """The items that are trees, as far as the folder can be listed."""
    folders = [name for name, info in sorted(step.listing().items()) if info.is_dir]
    return [name for name in folders if step.child(name).child(names.TREE_METADATA).is_file()]


def _has_a_mark(folder: Location) -> bool:
    return any(folder.child(mark).is_file() for mark in _MARKS)


def _is_unmarked_step(folder: Location) -> bool:
    """Older managers wrote no metadata for a step. Numbered folders inside are steps, and so not items."""
    if not _STEP_NAME.fullmatch(folder.name):
        return False
    try:
        items = tree_folders(folder)
        are_lone = any(folder.child(item).child(names.CHECKPOINT_METADATA).is_file() for item in items)
    except AccessError:
        return False
    return bool(items) and not are_lone and not any(item[-1].isdigit() for item in items)


def _checkpoint_above(file: Location) -> Location | None:
    folder = file.parent
    for _ in range(_MOST_FOLDERS_ABOVE):
        if folder.child(names.CHECKPOINT_METADATA).is_file():
            return folder
        if folder.child(names.TREE_METADATA).is_file():
            step = folder.parent
            return step if step.child(names.CHECKPOINT_METADATA).is_file() or _is_unmarked_step(step) else folder
        folder = folder.parent
    return None


def _early_layout_error(folder: Location, members: Members) -> CkptError:
    arrays = [name for name, info in sorted(members.items()) if info.is_dir]
    headless = [name for name in arrays if not folder.child(name).child(names.ZARR2_HEADER).is_file()]
    what = f"is an Orbax checkpoint in the early layout, with a msgpack file in place of {names.TREE_METADATA}"
    if headless and names.MANIFEST not in members:
        cause = f"{what}, and it is incomplete: {names.ZARR2_HEADER} is missing from {some_of(headless)}"
        return DamagedError(cause, Rule.DAMAGED_INDEX, where=folder, hint="Copy it again, including its hidden files.")
    return ForeignError(what, "Orbax", where=folder, hint="Restore it with Orbax, and save it again.")
