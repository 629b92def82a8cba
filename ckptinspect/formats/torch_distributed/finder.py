"""Finding the folder of a distributed checkpoint, and saying what is wrong with one that has no metadata."""

import re
from collections.abc import Collection, Iterator

from ckptinspect.errors import AccessError, CkptError, DamagedError, ForeignError
from ckptinspect.formats.finder import Claim, Finder, Members, NoticeKind, Remains
from ckptinspect.formats.probe import Probe
from ckptinspect.rules import Rule
from ckptinspect.storage.location import Location

METADATA = ".metadata"
DATA_SUFFIX = ".distcp"
_UNFINISHED_METADATA = ".metadata.tmp"
_RANK_METADATA = re.compile(r"__\d+\.metadata")
_METADATA_START = rb"\x80[\x02-\x05].{0,16}torch\.distributed\."


class DistributedFinder(Finder):
    """A checkpoint is a folder. Any of its files selects the whole folder."""

    def find(self, path: Location) -> Location | None:
        try:
            if not path.is_file():
                return path if _is_checkpoint(path) else None
            if not _is_own_file(path.name):
                return None
            if _is_checkpoint(path.parent):
                return path.parent
            error = self.explain_absence(path.parent)
        except AccessError:
            return None
        if error is not None:
            raise error
        return None

    def claim(self, folder: Location, members: Members) -> Claim:
        own_files = [name for name in members if _is_own_file(name)]
        if _lacks_metadata(members):
            # Left alone, a data file would pass for the last `torch.save` file in it.
            return Claim([folder] if _has_rank_metadata(members) else [], own_files)
        return Claim([folder], own_files) if own_files and self.find(folder) else Claim()

    def files_of(self, checkpoint: Location, beside: Collection[str]) -> list[Location]:
        return [checkpoint.child(name) for name in sorted(checkpoint.listing()) if _is_own_file(name)]

    def remains(self, folder: Location, members: Members) -> Iterator[Remains]:
        if _lacks_metadata(members) and not _has_rank_metadata(members):
            yield Remains(folder, _no_metadata_error(folder, members))

    def leftover_kind(self, name: str) -> NoticeKind | None:
        return NoticeKind.ORPHANED_SHARD if name.endswith(DATA_SUFFIX) else None

    def explain_absence(self, path: Location) -> CkptError | None:
        members = path.listing() if path.is_dir() else {}
        if not _lacks_metadata(members):
            return None
        if _has_rank_metadata(members):
            cause = "is a distributed checkpoint with separate metadata for each rank, which is not supported"
            hint = "Load it with PyTorch, and save it again with use_collectives=True."
            return ForeignError(cause, "PyTorch", where=path, hint=hint)
        return _no_metadata_error(path, members)


def _is_own_file(name: str) -> bool:
    return name == METADATA or name.endswith(DATA_SUFFIX)


def _is_checkpoint(folder: Location) -> bool:
    """Other programs have a file of this name too. A damaged one is known by the data files beside it."""
    metadata = folder.child(METADATA)
    if not metadata.is_file():
        return False
    return Probe(metadata).starts_with(_METADATA_START) or any(name.endswith(DATA_SUFFIX) for name in folder.listing())


def _lacks_metadata(members: Members) -> bool:
    return METADATA not in members and any(name.endswith(DATA_SUFFIX) for name in members)


def _has_rank_metadata(members: Members) -> bool:
    return any(map(_RANK_METADATA.fullmatch, members))


def _no_metadata_error(folder: Location, members: Members) -> DamagedError:
    if _UNFINISHED_METADATA in members:
        hint = "Wait for the save to finish, or use an earlier step."
        return DamagedError(
            "is a distributed save that has not finished", Rule.UNFINISHED_SAVE, where=folder, hint=hint
        )
    cause = f"is a distributed checkpoint without its {METADATA}, the file that lists the tensors and is written last"
    hint = "Copy it again, including its hidden files, or use an earlier step if the save did not finish."
    return DamagedError(cause, Rule.DAMAGED_INDEX, where=folder, hint=hint)
