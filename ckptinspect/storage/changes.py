"""Noticing that a file was replaced or rewritten while we read it."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Protocol

from ckptinspect.errors import DamagedError, TransferError
from ckptinspect.storage.side_by_side import side_by_side

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

CHANGED = "changed while it was being read"
WAIT_FOR_THE_SAVE = "Wait for the save to finish."


class Watched(Protocol):
    """A file that remembers which version it first found, as a `Location` does."""

    remote: bool

    def confirm_unchanged(self) -> None: ...


def changed_error(where: object) -> TransferError:
    return TransferError(CHANGED, where=where, hint=WAIT_FOR_THE_SAVE)


def deleted_error(where: object) -> TransferError:
    return TransferError("was deleted while it was being read", where=where, hint="Try again.")


def is_same_version(first: os.stat_result, current: os.stat_result) -> bool:
    """The inode shows a replacement that has the size and the time of the original."""
    has_same_contents = current.st_size == first.st_size and current.st_mtime_ns == first.st_mtime_ns
    return has_same_contents and current.st_ino == first.st_ino


def confirm_unchanged(files: Iterable[Watched]) -> None:
    remote_files = []
    for file in files:
        if file.remote:
            remote_files.append(file)
        else:
            file.confirm_unchanged()
    side_by_side(lambda file: file.confirm_unchanged(), remote_files)


@contextmanager
def changes_before_damage(files: Iterable[Watched]) -> Iterator[None]:
    """Files from two saves look damaged. If one of these has changed, raise that in place of the damage."""
    try:
        yield
    except DamagedError:
        confirm_unchanged(files)
        raise


@contextmanager
def unchanged(files: Sequence[Watched]) -> Iterator[None]:
    """Raise `TransferError` if a file has changed by the end of the block."""
    with changes_before_damage(files):
        yield
    confirm_unchanged(files)


class CheckedFile(io.FileIO):
    """A local file that does each read inside `checking()`, so that a library never gets another version's bytes."""

    def __init__(self, path: str, checking: Callable[[], AbstractContextManager[None]]) -> None:
        super().__init__(path)
        self._checking = checking

    def readinto(self, buffer: WriteableBuffer) -> int:
        with self._checking():
            return super().readinto(buffer)

    def readall(self) -> bytes:
        with self._checking():
            return super().readall()
