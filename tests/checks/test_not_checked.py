"""`--recursive` names every model file that it did not check."""

import pickle
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import ckptinspect
from tests.support import FIXTURES


@pytest.fixture
def others(tmp_path):
    np.save(tmp_path / "kernel.npy", np.ones(3))
    (tmp_path / "forest.pkl").write_bytes(pickle.dumps({"trees": 3}))
    (tmp_path / "net.caffemodel").write_bytes(b"\x0a\x03net\xa2\x06\x01\0")
    with zipfile.ZipFile(tmp_path / "release.zip", "w") as archive:
        archive.write(FIXTURES / "keras3" / "model.keras", "model.keras")
    with h5py.File(tmp_path / "images.h5", "w") as file:
        file["images"] = np.zeros(4)
    names = sorted(file.name for file in tmp_path.iterdir())
    (tmp_path / "notes.txt").write_text("Trained on Tuesday.")
    return names


def test_each_is_named_in_every_format(cli, cli_json, tmp_path, others):
    shutil.copytree(FIXTURES / "run", tmp_path / "run", ignore=shutil.ignore_patterns("*.npy"))
    document = cli_json("verify", "-r", "-j1", tmp_path)
    assert document["ok"]
    assert [Path(entry["path"]).name for entry in document["not_checked"]] == others
    assert "pickle" in document["not_checked"][0]["reason"]
    for form in ("table", "csv", "junit", "sarif"):
        printed = cli("verify", "-r", "-j1", tmp_path, "--format", form).output
        assert all(name in printed for name in others), form


def test_they_are_named_when_there_is_nothing_else(tmp_path, others):
    with pytest.raises(ckptinspect.CkptError, match=r"Not checked: .*forest\.pkl"):
        ckptinspect.verify(tmp_path, recursive=True)


def test_the_files_of_checked_checkpoints_are_not_named():
    named = ckptinspect.verify(FIXTURES, recursive=True).not_checked
    assert {Path(entry.path).name for entry in named} == {"input.npy", "output.npy"}
