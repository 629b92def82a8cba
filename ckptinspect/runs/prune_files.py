"""Carrying out a job that is in the journal. Each step may have been done already, by a call that was killed."""

import os
from collections.abc import Collection
from pathlib import Path

from ckptinspect.errors import CkptError
from ckptinspect.runs.prune_journal import Job, Journal
from ckptinspect.storage.in_place import entries_below, stamp_of, sync_folder


def changed_file(folder: Path, job: Job) -> str | None:
    """A file that is there, and is neither the old one nor the new one."""
    for path in (*job.old, *job.new):
        if stamp_of(folder / path) not in (None, job.old.get(path), job.new.get(path)):
            return path
    return None


def carry_out(journal: Journal, job: Job) -> None:
    """The file that opens the checkpoint leaves first and arrives last, so old and new never open together."""
    folder = journal.folder
    waiting = [path for path, stamp in job.new.items() if stamp_of(journal.arriving / path) == stamp]
    arrived = [path for path in job.new if path not in waiting]
    lost = next((path for path in arrived if stamp_of(folder / path) != job.new[path]), None)
    if path := lost or changed_file(folder, job):
        raise CkptError(
            "is not the file that the journal records, so the prune cannot continue",
            where=folder / path,
            hint=f"Copy what you need from {journal.work}, then delete that folder.",
        )
    leaving = [folder / path for path in job.old if path not in arrived]
    if job.deletes:
        leaving = _whole_folders_first(folder / job.name, leaving)
    if list(job.old) != list(job.new) or len(job.old) > 1:
        _remove(journal, leaving)
    for path in reversed(waiting):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        os.replace(journal.arriving / path, folder / path)
        sync_folder((folder / path).parent)


def _remove(journal: Journal, paths: Collection[Path]) -> None:
    for path in paths:
        if path.is_dir():
            # One rename, since a folder that lacks some of its chunks might still load, with zeros in their place.
            place = journal.leaving / path.relative_to(journal.folder)
            place.parent.mkdir(parents=True, exist_ok=True)
            os.rename(path, place)
        else:
            path.unlink(missing_ok=True)
        sync_folder(path.parent)


def _whole_folders_first(checkpoint: Path, files: list[Path]) -> list[Path]:
    """In place of its files, each folder of the checkpoint that holds nothing else."""
    if not checkpoint.is_dir():
        return files
    others = set(entries_below(checkpoint)).difference(files)
    others.update(_unlisted_folders(checkpoint))
    needed = {parent for other in others for parent in other.parents}

    def outermost(file: Path) -> Path:
        folders = [parent for parent in file.parents if parent.is_relative_to(checkpoint) and parent not in needed]
        return folders[-1] if folders else file

    return list(dict.fromkeys(map(outermost, files)))


def _unlisted_folders(checkpoint: Path) -> list[Path]:
    """A folder that we may not list could hold anything."""
    errors: list[OSError] = []
    for _ in os.walk(checkpoint, onerror=errors.append):
        pass
    return [Path(error.filename) for error in errors]
