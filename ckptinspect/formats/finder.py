"""How a format finds a checkpoint that is more than one file: a prefix, some shards or a folder."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from ckptinspect.errors import CkptError, DamagedError
from ckptinspect.storage.location import Info, Location

Members = Mapping[str, Info]


class Claim(NamedTuple):
    """The checkpoints in one folder, and the names that belong to them. No other format looks at those names."""

    checkpoints: Sequence[Location] = ()
    names: Collection[str] = ()


class Remains(NamedTuple):
    """A checkpoint that lacks the file that opens it."""

    location: Location
    error: DamagedError


class NoticeKind(StrEnum):
    """What `du` points out."""

    ORPHANED_SHARD = "orphaned-shard"
    ORPHANED_META = "orphaned-meta"
    UNFINISHED_SAVE = "unfinished-save"
    GROWING_META = "growing-meta"
    STALE_STATE = "stale-state"
    UNREADABLE_FOLDER = "unreadable-folder"


class Finder:
    """These defaults suit a checkpoint that is one file. Other formats override `find` and `claim`, at least."""

    # Whether the framework appends `-STEP` to any name, so that `resnet-50` is step 50.
    dash_means_step = False

    def find(self, path: Location) -> Location | None:
        """The checkpoint that a path stands for, such as the prefix for one of its files. The path need not exist."""
        return None

    def claim(self, folder: Location, members: Members) -> Claim:
        """A checkpoint that is a folder claims the folder itself."""
        return Claim()

    def base_name(self, checkpoint: Location) -> str:
        """The name that carries its step."""
        return checkpoint.name

    def main_file(self, checkpoint: Location) -> Location:
        """Two paths name one checkpoint if links lead from both to the same main file."""
        return checkpoint

    def files_of(self, checkpoint: Location, beside: Collection[str]) -> list[Location]:
        """The files of one that will not open. `beside` has the names in its parent folder."""
        return files_below(checkpoint) if checkpoint.is_dir() else [checkpoint]

    def explain_absence(self, path: Location) -> CkptError | None:
        """Explain why there is no checkpoint at a path, or in a folder, that has only a part of one."""
        return None

    def remains(self, folder: Location, members: Members) -> Iterable[Remains]:
        return ()

    def leftover_kind(self, name: str) -> NoticeKind | None:
        """What a file of this name is, if it belongs to no checkpoint."""
        return None

    def is_scratch(self, folder: Location) -> bool:
        """Whether this is the working folder of a save that has not finished."""
        return False


def below(folder: Location, path: str) -> Location:
    """The place at a relative path, whose parts are divided by slashes."""
    for name in path.split("/"):
        folder = folder.child(name)
    return folder


def files_below(folder: Location) -> list[Location]:
    files: list[Location] = []
    for place, members in folder.walk():
        files += [place.child(name) for name, info in sorted(members.items()) if not info.is_dir]
    return files
