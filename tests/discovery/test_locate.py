import shutil
from pathlib import Path

import pytest

from ckptinspect import CkptError, scan
from tests.support import FIXTURES, RUN, copied, noise, save


def chosen(path, **options):
    return Path(scan(path, **options).path).name


@pytest.mark.parametrize(
    "spelling",
    [
        "",
        "checkpoint",
        "model.ckpt",
        "model.ckpt-100",
        "model.ckpt-100.index",
        "model.ckpt-100.meta",
        "model.ckpt-100.data-00000-of-00001",
        "model.ckpt-100.data-?????-of-00001",
    ],
)
def test_every_spelling_leads_to_the_checkpoint(spelling):
    assert chosen(RUN / spelling) == "model.ckpt-100"


@pytest.mark.parametrize("member", ["saved_model.pb", "variables", "variables/variables", "variables/variables.index"])
def test_a_member_means_its_saved_model(member):
    assert chosen(FIXTURES / "lookup" / member) == "lookup"


def test_a_step_can_be_asked_for():
    assert chosen(RUN, step=50) == "model.ckpt-50"
    with pytest.raises(CkptError, match="Available steps: 50, 100"):
        scan(RUN, step=7)


@pytest.mark.parametrize(
    "state",
    [
        b'model_checkpoint_path: "model.ckpt-50.index"\n',
        b'model_checkpoint_path: "/gone/elsewhere/model.ckpt-50"\n',
        b'model_checkpoint_path: "C:\\\\runs\\\\model.ckpt-50"\r\n',
        b'model_checkpoint_path: "C:\\new\\train\\model.ckpt-50"\n',
        b'\xef\xbb\xbfmodel_checkpoint_path: "model.ckpt-50"\r\n',
        'model_checkpoint_path: "model.ckpt-50"\r\n'.encode("utf-16"),
        f'model_checkpoint_path: "{RUN.as_posix()}/model.ckpt-50"\n'.encode(),
    ],
)
def test_files_beside_the_state_file_win(tmp_path, state):
    folder = copied("run", tmp_path)
    (folder / "checkpoint").write_bytes(state)
    checkpoint = scan(folder)
    assert Path(checkpoint.path) == folder / "model.ckpt-50"
    assert "model.ckpt-100 is in the same folder" in checkpoint.warnings[-1]


@pytest.mark.parametrize("state", [None, b'model_checkpoint_path: "gone-7"', b"\x01\x02 garbage"])
def test_without_a_usable_state_file_the_highest_step_is_taken(tmp_path, state):
    folder = copied("run", tmp_path)
    (folder / "checkpoint").unlink() if state is None else (folder / "checkpoint").write_bytes(state)
    assert chosen(folder) == "model.ckpt-100"
    assert len(scan(folder).warnings) == (state is not None)


def test_unrelated_checkpoints_are_listed(tmp_path):
    for name in ("encoder", "decoder"):
        save(tmp_path / name, {"w": noise(2)})
    with pytest.raises(CkptError, match="several unrelated checkpoints: decoder, encoder"):
        scan(tmp_path)


def test_brackets_spaces_and_other_scripts(tmp_path):
    assert chosen(shutil.copytree(RUN, tmp_path / "試行 [1] ü*")) == "model.ckpt-100"


def test_an_unfinished_save_is_named(tmp_path):
    (tmp_path / "model-3_temp").mkdir()
    with pytest.raises(CkptError, match="never finished"):
        scan(tmp_path)


def test_a_later_save_without_its_index_is_pointed_out(cli, tmp_path):
    folder = copied("run", tmp_path)
    for name in ("checkpoint", "model.ckpt-100.index"):
        (folder / name).unlink()
    assert "never finished" in scan(folder).warnings[0]
    (folder / "model.ckpt-50.index").unlink()
    assert "unfinished-save" in cli("verify", "-r", "-j1", folder, RUN, code=1).stdout


def test_an_index_under_another_name_is_no_empty_checkpoint(tmp_path):
    with pytest.raises(CkptError, match=r"must end in \.index"):
        scan(shutil.copy(RUN / "model.ckpt-50.index", tmp_path / "model"))


def test_a_missing_path_gets_near_matches():
    with pytest.raises(CkptError, match=r"Did you mean model\.ckpt-100"):
        scan(RUN / "modle.ckpt-100")


def test_files_beside_the_state_file_win_over_a_subfolder_of_the_same_name(tmp_path):
    for prefix in ("model-5", "best/model-5"):
        save(tmp_path / prefix, {"w": noise(2)})
    for written, meant in (("/gone/best/model-5", ""), ("best/model-5", "best"), (tmp_path / "best/model-5", "best")):
        (tmp_path / "checkpoint").write_text(f'model_checkpoint_path: "{written}"\n')
        assert scan(tmp_path).path == str(tmp_path / meant / "model-5")


def test_what_is_passed_over_is_named(tmp_path):
    save(tmp_path / "ckpt-1", {"w": noise(2)})
    shutil.copy(FIXTURES / "keras3/model.keras", tmp_path)
    assert chosen(tmp_path) == "ckpt-1" and "also contains model.keras" in scan(tmp_path).warnings[0]
    shutil.copytree(FIXTURES / "lookup", tmp_path, dirs_exist_ok=True)
    assert scan(tmp_path).format == "saved-model" and "also contains ckpt-1" in scan(tmp_path).warnings[0]


def test_the_day_of_a_date_is_no_step(tmp_path):
    for name in ("run-2023-12-31", "run-2023-12-04"):
        save(tmp_path / name, {"w": noise(2)})
    with pytest.raises(CkptError, match="several unrelated"):
        scan(tmp_path)
