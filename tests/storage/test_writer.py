"""An output never replaces an input, nor another writer's result."""

import os
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

from ckptinspect import CkptError
from ckptinspect.storage.atomic import staged
from ckptinspect.storage.paths import location_of
from tests.support import copied

INDEX = "model.ckpt-100.index"
SHARD = "model.ckpt-100.data-00000-of-00001"


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def refused(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def check(*arguments):
        before = contents(tmp_path)
        assert "would replace the input" in cli(*arguments, "--force", code=2).output
        assert contents(tmp_path) == before

    return check


@pytest.mark.parametrize("out", ["new/../m.npz", "a/b/../../m.npz", "new/../here/m.npz", "soft.npz", "hard.npz"])
def test_no_spelling_replaces_the_input(refused, tmp_path, out):
    np.savez("m.npz", w=np.ones(3))
    os.symlink("m.npz", "soft.npz")
    os.link("m.npz", "hard.npz")
    os.symlink(".", "here")
    refused("export", "m.npz", "-o", out)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("path", ["run/model.ckpt-100", "keras3/model.keras", "keras2/saved_model"])
def test_strip_through_a_missing_folder(refused, cli, tmp_path, path):
    copied(path, tmp_path)
    refused("strip", path, "-o", f"new/../{path}")
    cli("strip", path, "-o", f"new/../copy/{path}")
    cli("verify", f"copy/{path}")


@pytest.mark.parametrize("file", [INDEX, SHARD, "checkpoint", "model.ckpt-100.meta"])
@pytest.mark.parametrize(
    "command",
    [
        *(f"{name} run" for name in ("ls", "size", "graph", "verify", "audit", "report", "estimate", "du")),
        *("du", "verify -r -j 1", "graph run/model.ckpt-100.meta", "diff run run", "show run global_step"),
        "diff run/model.ckpt-100.meta run/model.ckpt-50",
    ],
)
def test_a_printed_result_replaces_no_file_of_the_checkpoint(refused, tmp_path, command, file):
    copied("run", tmp_path)
    refused(*command.split(), "-o", f"run/{file}")


@pytest.mark.parametrize("command", ["verify", "du"])
def test_nor_of_a_damaged_one(refused, tmp_path, command):
    (copied("run", tmp_path) / INDEX).write_bytes(b"broken")
    refused(command, "run", "-o", f"run/{SHARD}")


@pytest.mark.parametrize("command", ["ls", "graph", "verify", "report"])
def test_nor_a_state_file_elsewhere(refused, tmp_path, command):
    (tmp_path / "best").write_text(f'model_checkpoint_path: "{copied("run", tmp_path)}/model.ckpt-100"\n')
    refused(command, "best", "-o", "best")


@pytest.mark.parametrize("command", ["audit", "report"])
def test_nor_the_policy(refused, tmp_path, command):
    copied("run", tmp_path)
    for name in ("p.toml", "ckptinspect.toml"):
        (tmp_path / name).write_text("strict = false\n")
    refused(command, "run", "--policy", "p.toml", "-o", "p.toml")
    refused(command, "run", "-o", "ckptinspect.toml")


@pytest.mark.parametrize("command", ["ls", "du", "verify", "graph"])
def test_an_earlier_result_beside_the_checkpoint_is_replaced(cli, tmp_path, command):
    run = copied("run", tmp_path)
    for _ in range(2):
        cli(command, run, "--format", "json", "-o", run / "model.ckpt-100.json", "--force")


def write(path, kind, text):
    if kind == "folder":
        path.mkdir()
        path /= "member"
    path.write_text(text)
    if kind == "bundle":
        path.with_name("shard").write_text(text)


@pytest.mark.parametrize("links", [True, False], ids=["hard links", "no hard links"])
@pytest.mark.parametrize("kind", ["file", "bundle", "folder"])
def test_one_of_several_writers_wins(tmp_path, monkeypatch, kind, links):
    def no_link(*arguments):
        raise PermissionError

    if not links:
        monkeypatch.setattr(os, "link", no_link)
    together = Barrier(4, timeout=20)

    def writer(text):
        try:
            with staged(tmp_path / "out", folder=kind == "folder") as path:
                write(path, kind, text)
                together.wait()
        except CkptError as error:
            return error.cause
        return text

    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(writer, "abcd"))
    (winner,) = [outcome for outcome in outcomes if outcome != "already exists"]
    assert set(contents(tmp_path).values()) == {winner.encode()}


def test_a_file_beside_the_result_is_checked_though_it_was_not_announced(tmp_path):
    (tmp_path / "shard").write_text("input")
    inputs = [location_of(tmp_path / "shard")]
    with pytest.raises(CkptError, match="the input"), staged(tmp_path / "out", force=True, inputs=inputs) as path:
        write(path, "bundle", "new")
    assert contents(tmp_path) == {"shard": b"input"}


def test_a_folder_that_someone_fills_meanwhile_is_kept(tmp_path):
    with pytest.raises(CkptError, match="other files"), staged(tmp_path / "out", force=True, folder=True) as path:
        write(path, "folder", "new")
        (tmp_path / "out").mkdir()
        (tmp_path / "out/notes").write_text("mine")
    assert contents(tmp_path) == {"out/notes": b"mine"}
