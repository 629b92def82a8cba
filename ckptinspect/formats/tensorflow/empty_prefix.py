"""The prefix of a checkpoint that was saved to `folder/`, and whose files are named `.index` and `.meta`."""

from collections.abc import Iterator
from typing import IO

from ckptinspect.errors import NotFoundError
from ckptinspect.storage.location import CHUNK_BYTES, Info, Location


class EmptyPrefix(Location):
    """An empty prefix inside a folder. As with any prefix, the path itself is not a file."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self.path = f"{folder.path}/"
        self.remote = folder.remote

    @property
    def name(self) -> str:
        return ""

    @property
    def parent(self) -> Location:
        return self._folder

    @property
    def identity(self) -> str:
        return f"{self._folder.identity}/"

    def child(self, name: str) -> Location:
        return self._folder.child(name)

    def info(self) -> Info | None:
        return None

    def listing(self) -> dict[str, Info]:
        return {}

    def stream(self, offset: int, size: int, chunk: int = CHUNK_BYTES) -> Iterator[bytes]:
        raise NotFoundError("is a prefix, not a file", where=self)

    def open(self) -> IO[bytes]:
        raise NotFoundError("is a prefix, not a file", where=self)

    def confirm_unchanged(self) -> None:
        return


def prefix_in(folder: Location, name: str) -> Location:
    return folder.child(name) if name else EmptyPrefix(folder)
