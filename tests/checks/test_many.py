import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ckptinspect import audit, du, verify
from ckptinspect.checks import batch
from tests.support import FIXTURES, copied, flip, process, shard_of


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = shutil.copytree(FIXTURES, tmp_path_factory.mktemp("store") / "all")
    flip(shard_of(folder / "run/model.ckpt-50"), 5000)
    flip(folder / "averaged/model.ckpt.data-00001-of-00002", 9)
    (folder / "keras2/objects.index").write_bytes(b"cut")
    return folder


@pytest.fixture(scope="module")
def cluster():
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as local:
        yield local


def test_one_bad_checkpoint_does_not_stop_the_rest(cli_json, store):
    report = cli_json("verify", "--recursive", store, "--jobs", 1, code=1)
    assert sorted(result["checkpoint"] for result in report["results"]) == sorted(
        row.checkpoint for row in du(store).checkpoints
    )
    assert sum(not result["ok"] for result in report["results"]) == 3


def test_ruined_files_and_empty_arguments_are_not_passed_over(cli, tmp_path):
    report = cli("verify", "-r", "-j1", FIXTURES / "run", tmp_path, code=2).stdout
    assert "no checkpoint was found in this folder" in report and "model.ckpt-50" in report
    for name, content in {"a.h5": b"<html>404</html>", "b.safetensors": bytes(99), "c.keras": b""}.items():
        (tmp_path / name).write_bytes(content)
    assert [result.ok for result in verify(tmp_path, recursive=True).results] == [False] * 3
    assert [bool(row.error) for row in du(tmp_path).checkpoints] == [True] * 3


@pytest.mark.parametrize(
    ("fixture", "lost", "rule"),
    [
        ("run", "model.ckpt-50.index", "unfinished-save"),
        ("run", "model.ckpt-100.index", "unfinished-save"),
        ("run", "model.ckpt-*", "missing-shard"),
        ("run", "model.ckpt-*.[id]*", "missing-shard"),
        ("keras2", "saved_model/saved_model.pb", "damaged-graph"),
    ],
)
def test_what_is_left_of_a_checkpoint_fails_a_store(tmp_path, fixture, lost, rule):
    for file in copied(fixture, tmp_path).glob(lost):
        file.unlink()
    assert [f.rule for result in verify(tmp_path, recursive=True).results for f in result.findings] == [rule]


def test_a_runs_prefix_stands_for_all_its_steps():
    assert [row.step for row in du(FIXTURES / "run/model.ckpt").checkpoints] == [50, 100]


def test_processes_give_the_same_report(cli, store):
    alone = cli("audit", "-r", store, "-j", 1, "--format", "json", code=1).stdout
    assert process("audit", "-r", store, "-j", 2, "--format", "json", text=True).stdout == alone


def test_a_large_checkpoint_is_spread_by_shard(store, monkeypatch):
    monkeypatch.setattr(batch, "SPLIT_BYTES", 0)
    jobs = []

    class Watched(ThreadPoolExecutor):
        def submit(self, job, *arguments):
            jobs.append(job.__name__)
            return super().submit(job, *arguments)

    with Watched() as executor:
        assert audit(store / "averaged", executor=executor) == audit(store / "averaged")
    assert jobs == ["examine_or_split", "sweep_shard", "sweep_shard", "examine"]


def test_dask_gives_the_same_report_from_another_folder(cli, store, cluster, monkeypatch):
    monkeypatch.chdir(store.parent)
    store = store.name
    reports = [
        cli("audit", "-r", store, "--format", "json", *flags, code=1).stdout
        for flags in (["-j", 1], ["--scheduler", cluster.scheduler_address])
    ]
    assert reports[0] == reports[1]


def die_once(marker, job, *arguments):
    try:
        os.close(os.open(marker, os.O_CREAT | os.O_EXCL))
    except FileExistsError:
        time.sleep(0.01)
        return job(*arguments)
    return os.kill(os.getpid(), signal.SIGKILL)


def test_a_worker_that_is_killed_part_way(store, cluster, tmp_path, monkeypatch):
    import sys

    import cloudpickle
    from distributed import Client

    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    monkeypatch.setattr(batch, "SPLIT_BYTES", 0)
    with Client(cluster) as client:
        executor = client.get_executor(pure=False)
        submit = executor.submit
        monkeypatch.setattr(executor, "submit", lambda *job: submit(die_once, str(tmp_path / "died"), *job))
        assert verify(store, recursive=True, executor=executor) == verify(store, recursive=True)
    assert (tmp_path / "died").exists()
