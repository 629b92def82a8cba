"""Files in a folder of checkpoints that do not belong to any checkpoint."""

from collections.abc import Container, Iterator
from typing import NamedTuple

from ckptinspect.discovery.locate import index_among
from ckptinspect.discovery.search import Folder, is_scratch_folder
from ckptinspect.errors import CkptError
from ckptinspect.formats.finder import NoticeKind, files_below
from ckptinspect.formats.registry import FORMATS
from ckptinspect.storage.location import Location
from ckptinspect.text import format_bytes

_MESSAGES = {
    NoticeKind.ORPHANED_SHARD: "No index lists this shard",
    NoticeKind.ORPHANED_META: "The checkpoint that this file belongs to is missing",
    NoticeKind.UNFINISHED_SAVE: "A save that has not finished",
}


class Notice(NamedTuple):
    """Something that `du` points out, with the bytes that it wastes."""

    kind: NoticeKind
    path: str
    bytes: int | None
    message: str


def leftovers_in(folder: Folder, claimed: Container[str]) -> Iterator[Notice]:
    """`claimed` has the paths of the files that belong to some checkpoint."""
    if folder.error:
        yield Notice(NoticeKind.UNREADABLE_FOLDER, str(folder.location), None, str(folder.error))
    for name, info in sorted(folder.members.items()):
        place = folder.location.child(name)
        if info.is_dir:
            if is_scratch_folder(place):
                yield _notice(NoticeKind.UNFINISHED_SAVE, place, sum(file.size for file in files_below(place)))
            continue
        kind = None if place.path in claimed else _leftover_kind(name)
        # Without any checkpoint beside it, a graph was more likely exported on purpose.
        if kind is not None and (kind is not NoticeKind.ORPHANED_META or folder.targets):
            yield _notice(kind, place, info.size)
    yield from _stale_index(folder)


def _leftover_kind(name: str) -> NoticeKind | None:
    kinds = [format.finder.leftover_kind(name) for format in FORMATS]
    return next((kind for kind in kinds if kind is not None), None)


def _notice(kind: NoticeKind, place: Location, size: int) -> Notice:
    return Notice(kind, str(place), size, f"{_MESSAGES[kind]} ({format_bytes(size)}).")


def _stale_index(folder: Folder) -> Iterator[Notice]:
    index = index_among(folder.location, folder.members)
    if index is None:
        return
    try:
        messages = [f"It {problem.cause}. {problem.fix}".rstrip() for problem in index.follow(folder.targets).problems]
    except CkptError as error:
        messages = [f"It cannot be read: {error.cause}. {error.hint or ''}".rstrip()]
    for message in messages:
        yield Notice(NoticeKind.STALE_STATE, str(index.file), None, message)
