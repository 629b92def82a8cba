"""The one way that files are written: whole or not at all, and never over an input."""

import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ckptinspect.errors import CkptError, is_disk_full
from ckptinspect.storage.changes import unchanged
from ckptinspect.storage.location import LocalPath, Location, PathLike
from ckptinspect.storage.paths import location_of
from ckptinspect.storage.signals import surviving_a_doubled_signal

STAGING_PREFIX = ".ckptinspect-partial-"


def output_path(out: PathLike) -> Path:
    """The local path to write to. `.` and `..` are resolved, so that it has a name."""
    location = location_of(out)
    if location.remote:
        raise CkptError(
            "output can only be written to the local disk",
            where=location,
            hint="Write it to a local path, then upload it.",
        )
    path = Path(location.path)
    if path.name in ("", ".."):
        return Path(os.path.realpath(path))
    if ".." in path.parts and not os.path.isdir(path.parent):
        # `new/../x` leads nowhere until `new` is made, so no check would see that it is `x`.
        return Path(os.path.realpath(path.parent), path.name)
    return path


@contextmanager
def staged(
    out: PathLike,
    *,
    force: bool = False,
    inputs: Iterable[Location] = (),
    companions: Iterable[str] = (),
    folder: bool = False,
) -> Iterator[Path]:
    """Yield a scratch path named like `out`. Whatever is written at or beside it then moves into place.

    What is in the way is checked before the work, and again just before the move.

    Args:
        out: The file whose presence makes the result open, such as a bundle's index. It leaves first and arrives last.
        force: Whether existing files may be replaced.
        inputs: The files being read, which are never replaced. If one has changed meanwhile, nothing is written.
        companions: The names beside `out` that belong to the same result, old or new.
        folder: Whether the result is a folder.
    """
    target = output_path(out)
    sources = list(inputs)
    local_inputs = [source for source in sources if isinstance(source, LocalPath)]
    names = [target.name, *companions]

    def check_outputs() -> list[Path]:
        """The files that the result will replace."""
        existing = [path for path in map(target.with_name, dict.fromkeys(names)) if os.path.lexists(path)]
        for path in existing:
            _refuse_input(path, local_inputs)
        for path in existing:
            _check_replaceable(path, force=force, folder=folder)
        return existing

    try:
        check_outputs()
        first_members = _members(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        with _scratch_folder(target.parent) as scratch:
            new_files = scratch / "new"
            new_files.mkdir()
            with unchanged(sources):
                yield new_files / target.name
                _flush_to_disk(new_files)
            names += sorted(_members(new_files))
            with _locked(target.parent):
                existing = check_outputs()
                if _members(target) - first_members - _members(new_files / target.name):
                    cause = "other files were put in this folder while the result was being written"
                    raise CkptError(cause, where=target, hint="Choose another name.")
                _move_into_place(new_files, target, existing, backups=scratch, force=force)
    except OSError as error:
        raise _write_error(target, error) from None


def copy_file(original: Location, copy: Path) -> None:
    """Copy a local or remote file. This is not atomic, so `copy` should be a path from `staged`."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    with copy.open("wb") as file:
        file.writelines(original.stream(0, original.size))


@contextmanager
def _scratch_folder(parent: Path) -> Iterator[Path]:
    with surviving_a_doubled_signal():
        scratch = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=parent))
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _members(folder: Path) -> set[str]:
    return set(os.listdir(folder)) if folder.is_dir() else set()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Make our other writers wait, where the disk has locks. The lock is on the folder, so it leaves no file behind."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _refuse_input(path: Path, inputs: list[LocalPath]) -> None:
    for source in inputs:
        if _is_or_contains(path, Path(source.full_path)):
            raise CkptError(f"writing here would replace the input {source}", where=path, hint="Choose another name.")


def _check_replaceable(path: Path, *, force: bool, folder: bool) -> None:
    """Raise unless the output may take the place of what is at `path`."""
    if path.is_dir():
        if not folder:
            raise CkptError(
                "is a folder, but the output is a file", where=path, hint="Use a file name inside that folder."
            )
        is_empty = not any(path.iterdir())
        if is_empty:
            return
    elif path.exists() and not path.is_file():
        raise CkptError("is not a regular file", where=path, hint="Choose another name.")
    if not force:
        raise _exists_error(path)


def _exists_error(path: Path) -> CkptError:
    return CkptError("already exists", where=path, hint="Pass --force to replace it.")


def _is_or_contains(path: Path, source: Path) -> bool:
    """Whether `path` is `source` or a folder above it, with links followed or not."""
    if not path.exists():
        return False
    candidates = (source, *source.resolve().parents, *source.absolute().parents)
    return any(candidate.exists() and path.samefile(candidate) for candidate in candidates)


def _flush_to_disk(folder: Path) -> None:
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())


def _move_into_place(new_files: Path, target: Path, existing: list[Path], backups: Path, force: bool) -> None:
    """Replace `existing` with the contents of the folder `new_files`. On failure, put the old files back."""
    target_last = sorted(new_files.iterdir(), key=lambda path: path.name == target.name)
    is_one_file = len(target_last) == 1 and target_last[0].is_file()
    has_old_companions = any(path != target for path in existing)
    move = os.replace if force else _move_to_free_name
    if is_one_file and not has_old_companions:
        move(target_last[0], target)
        return
    moves = [(path, backups / f"old-{number}") for number, path in enumerate(existing)]
    moves += [(path, target.with_name(path.name)) for path in target_last]
    try:
        for origin, destination in moves:
            move(origin, destination)
    except BaseException:
        for origin, destination in reversed(moves):
            was_moved = os.path.lexists(destination) and not os.path.lexists(origin)
            if was_moved:
                os.replace(destination, origin)
        raise


def _move_to_free_name(origin: Path, destination: Path) -> None:
    """A link fails if the name is taken, even by a program that ignores our lock. A rename would replace the file."""
    if not origin.is_symlink():
        try:
            os.link(origin, destination)
        except OSError:
            pass  # the name is taken, or it is a folder, or the disk has no hard links
        else:
            origin.unlink()
            return
    if os.path.lexists(destination):
        raise _exists_error(destination)
    os.replace(origin, destination)


def _write_error(target: Path, error: OSError) -> CkptError:
    """Our error for one that the operating system reported."""
    if error.errno == errno.ENAMETOOLONG:
        longest = max(Path(error.filename or target).parts, key=len)
        return CkptError(
            f"the name {longest[:60]}... is too long for this file system", where=target, hint="Shorten it."
        )
    reason = os.strerror(error.errno) if error.errno else str(error)
    hint = "Free some space or write elsewhere." if is_disk_full(error) else "Write elsewhere."
    return CkptError(f"cannot be written: {reason}", where=target, hint=hint)
