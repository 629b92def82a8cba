"""Hugging Face folders: what is one checkpoint, whose the slots are, damage, and copies."""

import json
import os
import random
import shutil

import pytest
from safetensors import safe_open

from ckptinspect import CkptError, diff, du, export, scan, size, strip, verify
from ckptinspect.formats.huggingface.owners import match_by_shape
from ckptinspect.formats.torch.optimizer_state import Param
from tests.formats.samples_huggingface import FOLDERS, TRUTH
from tests.servers import WebServer


def copy_of(case, folder):
    return shutil.copytree(FOLDERS / case, folder)


@pytest.fixture
def trainer(tmp_path):
    return copy_of("llama", tmp_path / "run" / "checkpoint-2")


@pytest.fixture
def model(tmp_path):
    folder = copy_of("sharded", tmp_path / "model")
    (folder / "tokenizer.json").write_text("{}")
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text("{}")
    return folder


def names_in(folder):
    return {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(("case", "optimizer"), [("llama", "adamw"), ("lora", "adafactor")])
def test_roles_and_owners_are_those_of_the_live_optimizer(case, optimizer):
    checkpoint = scan(FOLDERS / case)
    owners = TRUTH[case]["owners"]
    assert checkpoint.optimizers == (optimizer,)
    assert {weight.label for weight in checkpoint.select(sets="inference")} == set(owners)
    assert {weight.label for weight in checkpoint.select(roles="trainable")} == set(owners)
    owned = [slot for slot in checkpoint.select(roles="slot") if slot.slot_of]
    assert owned
    for slot in owned:
        assert checkpoint.by_name[slot.slot_of].label == owners[int(slot.name.split("/")[2])]


@pytest.mark.parametrize("seed", range(200))
def test_no_owner_is_wrong_in_a_random_model(seed):
    chance = random.Random(seed)
    parts = {name: (chance.randint(1, 6),) for name in chance.sample("abcdef", chance.randint(1, 4))}
    weights = {
        f"layers.{layer}.{name}": shape for layer in range(chance.randint(1, 13)) for name, shape in parts.items()
    }
    frozen_share, second_share = chance.choice([0, 0, 0.1]), chance.choice([0, 0, 0.3])
    groups = [[], []]
    for key, shape in weights.items():
        if chance.random() >= frozen_share:
            groups[chance.random() < second_share].append(Param(key, None, {"exp_avg": None}, shape))
    matching = match_by_shape(groups, dict(sorted(weights.items())), in_model_order=True)
    trained = {param.key for group in groups for param in group}
    assert all(param == owner for param, owner in matching.owners.items())
    assert matching.trained <= trained and not matching.without_slots & trained


def test_du_gives_each_step_its_optimizer_and_a_run_means_its_latest(trainer):
    run = trainer.parent
    copy_of("llama", run / "checkpoint-10")
    usage = du(run)
    assert [(row.step, row.format) for row in usage.checkpoints] == [(2, "hf-trainer"), (10, "hf-trainer")]
    for row in usage.checkpoints:
        assert row.optimizer_bytes == 2 * row.weight_bytes + 4 * len(TRUTH["llama"]["owners"])
    assert scan(run).path == str(run / "checkpoint-10")
    for name in ("config.json", "model.safetensors", "training_args.bin"):
        shutil.copy(trainer / name, run)
    assert (scan(run).format, scan(run, step=2).path) == ("safetensors", str(trainer))
    assert du(run).disk_bytes == sum((run / name).stat().st_size for name in names_in(run))
    assert names_in(run.parent / strip(run, run.parent / "small").out) == {"config.json", "model.safetensors"}


def test_a_file_that_is_given_by_name_is_read_alone(trainer):
    assert scan(trainer / "optimizer.pt").format == "pytorch"
    assert "model.norm.weight" in scan(trainer / "model.safetensors").by_name
    assert diff(trainer, trainer / "model.safetensors", values=True, sets="inference").equal


def test_the_random_state_of_each_process_and_the_scaler_are_found(trainer, monkeypatch):
    for name in ("rng_state_0.pth", "rng_state_1.pth"):
        shutil.copy(trainer / "rng_state.pth", trainer / name)
    (trainer / "rng_state.pth").unlink()
    shutil.copy(trainer / "scheduler.pt", trainer / "scaler.pt")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with WebServer(trainer.parent) as server:
        for checkpoint in (scan(trainer), scan(f"{server.url}/{trainer.name}")):
            names = [row.name for row in checkpoint.select(roles="bookkeeping")]
            assert names == ["rng_state_0.pth/cpu", "rng_state_1.pth/cpu"]
            assert checkpoint.source.disk_bytes == sum(file.stat().st_size for file in trainer.iterdir())


def test_strip_leaves_the_training_state_and_says_so(trainer, tmp_path):
    (trainer / "global_step2").mkdir()
    (trainer / "global_step2/states.pt").write_text("x")
    result = strip(trainer, tmp_path / "small")
    kept = {"config.json", "generation_config.json", "model.safetensors"}
    assert names_in(tmp_path / "small") == kept
    assert {entry.name for entry in result.left_out} == set(os.listdir(trainer)) - kept
    assert result.kept == len(scan(result.out).variables)
    with pytest.raises(CkptError, match="already exists"):
        strip(trainer, tmp_path / "small")
    assert strip(trainer, tmp_path / "small", force=True).out_bytes == result.out_bytes


def test_strip_never_mixes_with_or_replaces_a_checkpoint(trainer, tmp_path):
    other = copy_of("llama", tmp_path / "other")
    for out in (trainer, other):
        with pytest.raises(CkptError, match=r"will not be replaced|replace the input"):
            strip(trainer, out, force=True)
        assert names_in(out) == names_in(FOLDERS / "llama")


def test_a_file_of_state_is_kept_whole_or_not_at_all(trainer, tmp_path):
    with pytest.raises(CkptError, match="cannot copy only a part of"):
        strip(trainer, tmp_path / "small", keep="optimizer.pt/state/0/*")
    strip(trainer, tmp_path / "small", keep="optimizer.pt/*")
    assert (tmp_path / "small/optimizer.pt").read_bytes() == (trainer / "optimizer.pt").read_bytes()


@pytest.mark.parametrize("write", [strip, export])
def test_one_file_of_weights_has_the_names_and_metadata_that_load(trainer, tmp_path, write):
    with safe_open(write(trainer, tmp_path / "one.safetensors").out, "np") as file:
        assert (set(file.keys()), file.metadata()) == (set(TRUTH["llama"]["owners"]), {"format": "pt"})


def test_a_folder_of_links_is_counted_and_copied_as_files(model, tmp_path):
    snapshot = tmp_path / "snapshot"
    shutil.copytree(model, snapshot, copy_function=os.symlink)
    assert size(snapshot).disk_bytes == sum((model / name).stat().st_size for name in names_in(model))
    assert strip(snapshot, tmp_path / "copy").left_out == []
    assert names_in(tmp_path / "copy") == names_in(model)
    assert not any(file.is_symlink() for file in (tmp_path / "copy").rglob("*"))


def test_a_cut_optimizer_is_damage_and_the_weights_can_be_saved(trainer, tmp_path):
    os.truncate(trainer / "optimizer.pt", 9000)
    assert not verify(trainer).ok
    assert "optimizer.pt is truncated" in du(trainer).checkpoints[0].error
    assert diff(FOLDERS / "llama", strip(trainer, tmp_path / "small").out, values=True, sets="inference").equal


def test_a_changed_slot_is_caught_though_the_weights_have_no_checksum(trainer):
    slot = scan(trainer).get_tensor("optimizer.pt/state/0/exp_avg").tobytes()
    file = trainer / "optimizer.pt"
    file.write_bytes(file.read_bytes().replace(slot, slot[::-1]))
    assert not verify(trainer).ok


def test_missing_weights_are_damage(trainer, model, tmp_path):
    (trainer / "model.safetensors").unlink()
    min(model.glob("*.safetensors")).unlink()
    for folder in (trainer, model):
        assert "missing-shard" in [finding.rule for finding in verify(folder).results[0].findings]
        with pytest.raises(CkptError, match=r"has no weights|is missing"):
            strip(folder, tmp_path / "small")


def test_a_shard_list_never_leads_outside(model, trainer):
    index = {"weight_map": {"w": "../run/checkpoint-2/model.safetensors"}}
    (model / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(CkptError, match="not in the same folder"):
        scan(model)
