"""The one way that files are written: whole or not at all, and never over an input."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ckptinspect.errors import CkptError
from ckptinspect.storage.location import Location, PathLike, location_of

STAGING_PREFIX = ".ckptinspect-partial-"


def output_path(out: PathLike) -> Path:
    location = location_of(out)
    if location.remote:
        raise CkptError(f"{location}: output goes to the local disk only. Write it here, then upload it.")
    path = Path(location.path)
    return path.resolve() if path.name in ("", "..") else path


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

    `out` is the file whose presence makes the result open, such as a bundle's index: it leaves first and
    arrives last. `companions` are the names beside it that belong to the same result, old or new.
    """
    target, protected = output_path(out), [Path(i.path) for i in inputs if not i.remote]
    replaced = [p for p in (target, *(target.with_name(n) for n in companions)) if os.path.lexists(p)]
    _refuse_harm(replaced, protected, force, folder)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=target.parent))
        try:
            (scratch / "new").mkdir()
            yield scratch / "new" / target.name
            _commit(scratch, target, replaced)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        if error.errno == errno.ENAMETOOLONG:
            name = max(Path(error.filename or target).parts, key=len)
            raise CkptError(f"{target}: the name {name[:60]}... is too long for this disk. Shorten it.") from None
        advice = "Free some space or write" if error.errno in (errno.ENOSPC, errno.EFBIG) else "Write"
        raise CkptError(f"{target}: cannot be written: {cause}. {advice} elsewhere.") from None


def copy_file(original: Location, copy: Path) -> None:
    """For a file within what is staged."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    with copy.open("wb") as written:
        written.writelines(original.stream(0, original.size))


def _refuse_harm(replaced: list[Path], inputs: list[Path], force: bool, folder: bool) -> None:
    for path in replaced:
        for source in inputs:
            holders = (source, *source.resolve().parents, *source.absolute().parents)
            if path.exists() and any(h.exists() and path.samefile(h) for h in holders):
                raise CkptError(f"{path}: writing here would replace the input {source}. Choose another name.")
        if path.is_dir() and not folder:
            raise CkptError(f"{path}: is a folder, and the result is a file. Give a name inside it.")
        if path.exists() and not (path.is_dir() or path.is_file()):
            raise CkptError(f"{path}: is not a regular file. Choose another name.")
        if not force and not (path.is_dir() and not any(path.iterdir())):
            raise CkptError(f"{path}: already exists. Pass --force to replace it.")


def _commit(scratch: Path, target: Path, replaced: list[Path]) -> None:
    new = scratch / "new"
    for path in new.rglob("*"):
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
    arrivals = sorted(new.iterdir(), key=lambda path: path.name == target.name)
    if len(arrivals) == 1 and arrivals[0].is_file() and replaced in ([], [target]):
        os.replace(arrivals[0], target)
        return
    moves = [(path, scratch / f"old-{number}") for number, path in enumerate(replaced)]
    moves += [(path, target.with_name(path.name)) for path in arrivals]
    try:
        for origin, destination in moves:
            os.replace(origin, destination)
    except BaseException:
        for origin, destination in reversed(moves):
            if os.path.lexists(destination) and not os.path.lexists(origin):
                os.replace(destination, origin)
        raise
