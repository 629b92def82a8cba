"""A kill or a full disk at each file operation of `prune` in turn, and journals that must not be followed."""

import copy
import errno
import itertools
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

import ckptinspect
from ckptinspect import CkptError, prune
from ckptinspect.runs import prune as pruning
from ckptinspect.runs.prune_journal import WORK_FOLDER
from ckptinspect.storage.in_place import stamp_of
from tests.runs.pruning import KINDS, make_run, snapshot, total_bytes

OPERATIONS = ("mkdir", "rmdir", "unlink", "rename", "replace", "link")
KILLED = 9


def interrupt(folder, fault, number, **options):
    """Prune, with a fault at one operation. Returns whether it got that far."""
    calls = itertools.count()

    def failing(real):
        def operation(*arguments, **keywords):
            call = next(calls)
            if call == number and fault == "kill":
                os._exit(KILLED)
            if call == number and fault == "interrupt":
                raise KeyboardInterrupt
            # A full disk stays full, and still lets files be removed.
            if call >= number and fault == "full" and real.__name__ not in ("unlink", "rmdir"):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(*arguments, **keywords)

        return operation

    def attempt():
        with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt, CkptError):
            # A kill at a sync leaves the same files as one at the next operation.
            for name in OPERATIONS + ("fsync",) * (fault == "full"):
                patch.setattr(os, name, failing(getattr(os, name)))
            prune(folder, keep_last=1, apply=True, **options)

    if fault != "kill":
        attempt()
        return next(calls) > number
    child = os.fork()
    if child == 0:
        try:
            attempt()
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, KILLED)
    return code == KILLED


def files_of(name, files):
    return {path: data for path, data in files.items() if path.startswith(name)}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("strip", [False, True], ids=["delete", "strip"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fault", ["interrupt", "full", *["kill"] * hasattr(os, "fork")])
def test_a_fault_at_every_operation(kind, strip, fault, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", fsync)
    planning_once(monkeypatch)
    original = tmp_path / "original"
    old, kept = make_run(kind, original, 2)
    before = snapshot(original)
    folder = shutil.copytree(original, tmp_path / "run")
    prune(folder, keep_last=1, strip=strip, apply=True)
    finished = snapshot(folder)
    seen = set()
    for number in itertools.count():
        shutil.rmtree(folder)
        shutil.copytree(original, folder)
        if not interrupt(folder, fault, number, strip=strip):
            break
        now = snapshot(folder)
        state = frozenset((path, len(data)) for path, data in now.items() if "partial" not in path)
        if state in seen:
            continue
        seen.add(state)
        assert files_of(kept, now) == files_of(kept, before)
        if files_of(old, now) not in (files_of(old, before), files_of(old, finished)):
            assert f"{WORK_FOLDER}/journal.json" in now
            with pytest.raises(CkptError):
                ckptinspect.scan(folder / old)
            assert strip or old.encode() not in now["checkpoint"]
            assert "interrupted" in prune(folder, keep_last=1, strip=strip).warnings[0]
            assert snapshot(folder) == now
        size = bytes_in(folder)
        result = prune(folder, keep_last=1, strip=strip, apply=True)
        assert snapshot(folder) == finished and not (folder / WORK_FOLDER).exists()
        assert result.freed_bytes == size - total_bytes(finished)
    assert number > 5


def bytes_in(folder):
    """A file that is being moved can have two names."""
    return sum({file.stat().st_ino: file.stat().st_size for file in folder.rglob("*") if file.is_file()}.values())


def planning_once(monkeypatch):
    """Most attempts start from the same files, and so would make the same plan."""
    plans = {}
    make_plan = pruning.make_plan

    def remembered(folder, rules, strip, indexes, begun, progress):
        files = [file for file in Path(folder.path).rglob("*") if file.is_file() and WORK_FOLDER not in file.parts]
        key = (begun is None, frozenset((file, stamp_of(file)) for file in files if file.name != "checkpoint"))
        if key not in plans:
            plans[key] = make_plan(folder, rules, strip, indexes, begun, progress)
        return copy.deepcopy(plans[key])

    monkeypatch.setattr(pruning, "make_plan", remembered)


def fsync(descriptor):
    """No test cuts the power, and waiting for the disk is slow."""


def half_pruned(tmp_path, **options):
    """A run whose first bundle has lost its index, and nothing else."""
    number = 0
    while True:
        number += 1
        folder = tmp_path / f"run{number}"
        make_run("bundle", folder, 3)
        assert interrupt(folder, "interrupt", number, **options)
        if not (folder / "model.ckpt-1.index").exists():
            return folder


def test_a_second_call_goes_by_its_own_options(tmp_path):
    folder = half_pruned(tmp_path)
    result = prune(folder, keep_last=2, apply=True)
    assert [decision.action for decision in result.actions] == ["delete", "keep", "keep"]
    assert not list(folder.glob("model.ckpt-1*"))


def test_a_step_that_was_saved_again_is_not_deleted_by_the_journal(tmp_path):
    folder = half_pruned(tmp_path)
    make_run("bundle", folder, 3)
    before = files_of("model", snapshot(folder))
    assert "written again" in prune(folder, keep_last=3, apply=True).warnings[0]
    assert files_of("model", snapshot(folder)) == before


def test_a_stripped_copy_that_has_changed_is_not_moved_in(tmp_path):
    folder = half_pruned(tmp_path, strip=True)
    (folder / WORK_FOLDER / "new/model.ckpt-1.index").write_bytes(b"")
    before = snapshot(folder)
    with pytest.raises(CkptError, match="not the file that the journal records"):
        prune(folder, keep_last=1, apply=True)
    assert snapshot(folder) == before


@pytest.mark.parametrize("path", ["../mine", "{}/mine", "up/mine", None])
def test_a_journal_never_leads_out_of_the_folder(tmp_path, path):
    folder = half_pruned(tmp_path)
    mine = tmp_path / "mine"
    mine.write_text("mine")
    (folder / "up").symlink_to(tmp_path)
    file = folder / WORK_FOLDER / "journal.json"
    journal = json.loads(file.read_text())
    journal["old"][(path or "").format(tmp_path)] = [mine.stat().st_size, mine.stat().st_mtime_ns]
    file.write_text(json.dumps(journal) if path else "{")
    with pytest.raises(CkptError, match="contains a journal that"):
        prune(folder, keep_last=1, apply=True)
    assert mine.exists() and (folder / "model.ckpt-2.index").exists()
