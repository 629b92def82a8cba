"""Changing a folder in place, in an order that survives a crash. Only `prune` does that."""

import os
import stat
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ckptinspect.errors import CkptError


class Stamp(NamedTuple):
    """Identifies one version of a file. It does not change when the file is renamed."""

    size: int
    modified_ns: int


def stamp_of(file: Path) -> Stamp | None:
    """None if nothing is there. A link or a folder gets a stamp that no file has."""
    try:
        status = file.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return Stamp(status.st_size if stat.S_ISREG(status.st_mode) else -1, status.st_mtime_ns)


def is_plainly_inside(folder: Path, relative: str) -> bool:
    """Whether a path with slashes leads below the folder, through no link. The folder's own path has no links."""
    if "\0" in relative or any(part in ("", ".", "..") for part in relative.split("/")):
        return False
    path = folder / relative
    return folder in path.parents and ".." not in path.parts and Path(os.path.realpath(path)) == path


def entries_below(folder: Path) -> Iterator[Path]:
    """Everything but the folders. A link is given, and not followed."""
    for place, folders, files in os.walk(folder):
        yield from (Path(place, name) for name in files)
        yield from (Path(place, name) for name in folders if os.path.islink(os.path.join(place, name)))


def bytes_held_by(files: Iterable[Path]) -> int:
    """What removing these would free. A file that has a hard link elsewhere frees nothing."""
    statuses = [file.lstat() for file in set(files) if os.path.lexists(file)]
    names = Counter((status.st_dev, status.st_ino) for status in statuses)
    sizes = {(s.st_dev, s.st_ino): s.st_size for s in statuses if names[s.st_dev, s.st_ino] >= s.st_nlink}
    return sum(sizes.values())


def sync_folder(folder: Path) -> None:
    """Make the names that were added or removed so far last through a power cut, where the disk can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def replace_content(file: Path, content: bytes, scratch: Path) -> None:
    """Whole or not at all. `scratch` is a folder on the same disk."""
    draft = scratch / "draft"
    draft.unlink(missing_ok=True)
    with draft.open("xb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
    if file.exists():
        copy_access(file.stat(), draft)
    os.replace(draft, file)
    sync_folder(file.parent)


def copy_access(original: os.stat_result, copy: Path) -> None:
    """Give a file the permissions and the owner of the one that it replaces, as far as we may."""
    with suppress(PermissionError):
        copy.chmod(stat.S_IMODE(original.st_mode))
        if sys.platform != "win32":
            os.chown(copy, original.st_uid, original.st_gid)


@contextmanager
def held_alone(folder: Path) -> Iterator[bool]:
    """Raise if another process holds the folder. Yields whether the disk has locks. A lock ends with its process."""
    with ExitStack() as stack:
        is_locked = False
        if sys.platform != "win32":
            import fcntl

            try:
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_locked = True
            except BlockingIOError:
                cause = "another ckptinspect process is changing this folder"
                raise CkptError(cause, where=folder, hint="Wait for it to finish.") from None
            except OSError:
                pass
        yield is_locked
