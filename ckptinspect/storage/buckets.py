"""The stores that can list their files, through fsspec. Their libraries are optional, so each is imported late."""

from abc import abstractmethod
from datetime import datetime
from functools import cached_property
from typing import Any

from ckptinspect.storage.backend import Backend
from ckptinspect.storage.location import Info


class Bucket(Backend):
    """A store that an fsspec file system describes. Subclasses read, because fsspec hides which version it read."""

    @abstractmethod
    def _connect(self) -> Any:
        """A new file system."""

    @cached_property
    def filesystem(self) -> Any:
        """Made during the first request, so that a fault in its settings is classified like any other."""
        return self._connect()

    def info(self, url: str) -> Info:
        return self._info_from_details(self.filesystem.info(url))

    def listing(self, url: str) -> dict[str, Info]:
        folder = self.filesystem._strip_protocol(url).rstrip("/")
        members = {}
        for details in self.filesystem.ls(url, detail=True):
            path = details["name"].rstrip("/")
            if path != folder:  # a file, or a folder's marker object, lists itself
                name = path.split("/")[-1]
                members[name] = self._info_from_details(details)
        return members

    def confirm(self, url: str, known: Info) -> None:
        self.filesystem.invalidate_cache(self.filesystem._strip_protocol(url))
        super().confirm(url, known)

    def forget(self) -> None:
        if "filesystem" in vars(self):
            self.filesystem.invalidate_cache()

    @abstractmethod
    def _version(self, details: dict[str, Any]) -> str | None:
        """The store's name for the contents that fsspec describes."""

    def _info_from_details(self, details: dict[str, Any]) -> Info:
        modified = details.get("LastModified") or details.get("mtime")
        return Info(
            size=details.get("size") or 0,
            is_dir=details["type"] == "directory",
            modified=modified.timestamp() if isinstance(modified, datetime) else None,
            version=self._version(details),
        )
