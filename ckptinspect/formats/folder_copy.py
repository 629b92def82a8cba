"""What a copy takes along from the original's folder, and what it leaves behind."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from ckptinspect.formats.other_files import is_log_or_checkpoint
from ckptinspect.formats.writers import LeftOut, not_replaceable
from ckptinspect.model.source import Source
from ckptinspect.storage.atomic import STAGING_PREFIX, copy_file
from ckptinspect.storage.location import LocalPath, Location
from ckptinspect.text import some_of

_CANNOT_LIST = "the server does not list the folder, so only files with known names are copied"


class FolderCopy:
    """Everything in a folder, apart from what the caller writes itself or drops. Links become what they lead to.

    Args:
        folder: The original.
        out: The folder of the copy, which may lie inside the original. None in a dry run.
        known: Files that were found by name. They are all there is to copy where the folder cannot be listed.
        rewritten: The files that the caller writes.
        dropped: Why a file or a subfolder stays behind, by its path.
    """

    def __init__(
        self,
        folder: Location,
        out: Path | None,
        *,
        known: Iterable[Location],
        rewritten: Iterable[Location],
        dropped: Mapping[str, str],
    ) -> None:
        self._folder = folder
        self._out_identity = None if out is None else LocalPath(str(out)).identity
        self._rewritten = {file.path for file in rewritten}
        self._dropped = dropped
        self._empty_folders: list[Location] = []
        self.files: list[Location] = []
        self.left_out: list[LeftOut] = []
        if folder.listing():
            self._add_folder(folder, (folder.identity,))
            return
        for file in {file.path: file for file in known}.values():
            self._add_file(file)
        self.left_out.append(LeftOut("any other files", _CANNOT_LIST))

    def _add_folder(self, folder: Location, above: tuple[str, ...]) -> None:
        members = folder.listing()
        if not members:
            self._empty_folders.append(folder)
        if not folder.remote:
            for name in sorted(set(os.listdir(folder.identity)) - members.keys()):
                self._leave_out(folder.child(name), "it is a broken link, or not a regular file")
        for name, info in sorted(members.items()):
            member = folder.child(name)
            if not info.is_dir:
                self._add_file(member)
            elif reason := self._reason_to_skip(member, above):
                self._leave_out(member, reason)
            else:
                self._add_folder(member, (*above, member.identity))

    def _reason_to_skip(self, folder: Location, above: tuple[str, ...]) -> str | None:
        if folder.identity == self._out_identity:
            return "it is the output folder"
        if folder.path in self._dropped:
            return self._dropped[folder.path]
        if folder.name == ".git":
            return "it is the version history of the original"
        if folder.name.startswith(STAGING_PREFIX):
            return "it is an unfinished copy"
        if any(Path(identity).is_relative_to(folder.identity) for identity in above):
            return "it is a link to a parent folder"
        return None

    def _add_file(self, file: Location) -> None:
        if file.path in self._dropped:
            self._leave_out(file, self._dropped[file.path])
        elif file.path not in self._rewritten:
            self.files.append(file)

    def _leave_out(self, place: Location, reason: str) -> None:
        self.left_out.append(LeftOut(self._relative(place).as_posix(), reason))

    def _relative(self, place: Location) -> Path:
        return Path(place.path_below(self._folder))

    def top_names(self) -> set[str]:
        """The names that the copy gets directly in its folder."""
        return {self._relative(place).parts[0] for place in (*self.files, *self._empty_folders)}

    def check_subfolders(self, out: Path) -> None:
        """A subfolder of `out` is replaced whole, so it must hold nothing that the copy lacks. Old assets may go."""
        copies = {out / self._relative(file) for file in self.files}
        for name in self.top_names() - {"assets"}:
            if any(not path.is_dir() and path not in copies for path in (out / name).rglob("*")):
                raise not_replaceable(out / name)

    def write(self, out: Path) -> None:
        for folder in self._empty_folders:
            (out / self._relative(folder)).mkdir(parents=True, exist_ok=True)
        for file in self.files:
            copy_file(file, out / self._relative(file))

    def notes(self) -> list[str]:
        names = [self._relative(file).as_posix() for file in self.files if is_log_or_checkpoint(file.name)]
        return [f"Logs and other checkpoints in the folder are copied unchanged: {some_of(names)}."] if names else []


def files_beside(source: Source, out: Path | None) -> list[LeftOut]:
    """For a checkpoint that is some of the files in a folder: the others, unless the copy goes among them."""
    folder = source.location.parent
    written = set()
    if out is not None:
        out_folder = LocalPath(str(out.parent))
        if out_folder.is_same(folder):
            return []
        written.add(out_folder.identity)
    members = folder.listing()
    if not members:
        return [LeftOut("any other files in its folder", "the server does not list the folder")]
    own_names = {file.location.name for file in source.files}
    names = [name for name in sorted(members) if name not in own_names and folder.child(name).identity not in written]
    return [LeftOut(name, "it is not a weights file; copy it if your loader needs it") for name in names]
