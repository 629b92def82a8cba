"""The record of the one checkpoint that `prune` is changing, from which a later call can finish the change."""

import json
import os
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from ckptinspect.errors import CkptError
from ckptinspect.storage.in_place import Stamp, is_plainly_inside, replace_content, stamp_of, sync_folder

WORK_FOLDER = ".ckptinspect-prune"
_VERSION = 1


class Job(NamedTuple):
    """The change to one checkpoint. Paths are relative to the run's folder.

    The files in `old` go, and those in `new` arrive from the work folder. Each starts with the file that opens it.
    """

    name: str
    step: int | None
    deletes: bool
    old: dict[str, Stamp]
    new: dict[str, Stamp]


class Journal:
    """The work folder of a run: the journal, a stripped copy on its way in, and folders on their way out."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.work = folder / WORK_FOLDER
        self.file = self.work / "journal.json"
        self.arriving = self.work / "new"
        self.leaving = self.work / "old"

    def prepare(self) -> None:
        self.clear()
        self.work.mkdir()
        self.arriving.mkdir()
        sync_folder(self.folder)

    def write(self, job: Job) -> None:
        replace_content(self.file, json.dumps({"version": _VERSION, **job._asdict()}).encode(), self.work)

    def clear(self) -> None:
        if self.work.exists():
            self.file.unlink(missing_ok=True)
            shutil.rmtree(self.work)

    def unfinished(self) -> Job | None:
        """The job that was under way. One that had changed no file yet is forgotten, so that today's options rule."""
        places = (self.work, self.file, self.arriving, self.leaving)
        if any(map(os.path.islink, places)) or self.work.is_file():
            raise self._untrusted("is not a work folder that `prune` made")
        if not self.file.exists():
            return None
        try:
            job = _job_from(json.loads(self.file.read_bytes()))
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
            raise self._untrusted("contains a journal that cannot be parsed") from None
        for path in (job.name, *job.old, *job.new):
            if not is_plainly_inside(self.folder, path) or path.split("/")[0] == WORK_FOLDER:
                raise self._untrusted(f"contains a journal that lists {path}, which is not a file of the run")
        if not all(is_plainly_inside(self.arriving, path) for path in job.new):
            raise self._untrusted("contains a link")
        is_untouched = all(stamp_of(self.folder / path) == stamp for path, stamp in job.old.items())
        return None if is_untouched else job

    def _untrusted(self, cause: str) -> CkptError:
        return CkptError(cause, where=self.work, hint="Nothing was changed. Move it out of the run's folder.")


def _job_from(record: Any) -> Job:
    old, new = ({path: Stamp(*map(int, stamp)) for path, stamp in record[key].items()} for key in ("old", "new"))
    job = Job(record["name"], record["step"], record["deletes"], old, new)
    is_typed = isinstance(job.name, str) and isinstance(job.step, int | None) and isinstance(job.deletes, bool)
    if record["version"] != _VERSION or not is_typed or any(stamp.size < 0 for stamp in (*old.values(), *new.values())):
        raise ValueError
    for path in (job.name, *old, *new):
        os.fsencode(path)  # raises ValueError for text that no file name can hold
    return job
