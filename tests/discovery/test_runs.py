import json
import random
import shlex

import numpy as np
import pytest
from click.testing import CliRunner

import ckptinspect
from ckptinspect.cli.main import cli
from ckptinspect.discovery.locate import locate
from ckptinspect.discovery.runs import find_run, runs_in
from ckptinspect.discovery.steps import split_step, step_of
from ckptinspect.errors import CkptError, NotFoundError
from ckptinspect.storage.paths import location_of

TEMPLATES = [
    "epoch_{step:02d}-loss_{loss}.keras",
    "{step:02d}-{loss}.keras",
    "{step:02d}-{loss}-{other}.weights.h5",
    "weights.{step:02d}-{loss}.hdf5",
    "model-{step:02d}-{loss}.keras",
    "model.{step:02d}-{loss}.h5",
    "ckpt_{step:03d}_{loss}.weights.h5",
    "unet_{step:02d}-{loss}.keras",
    "resnet-50-{step:02d}-{loss}.keras",
    "weights-improvement-{step:02d}-{loss}.hdf5",
    "ep{step:03d}-loss{loss}-val_loss{other}.h5",
    "checkpoint-{step}",
    "epoch={epoch}-step={step}.ckpt",
    "epoch={epoch}-step={step}-val_loss={loss}-val_f1={other}{copy}.ckpt",
    "epoch={epoch}-val_loss={loss}-step={step}.ckpt",
    "step={step}-epoch={epoch}.ckpt",
    "mnist-epoch={step:02d}-val_loss={loss}{copy}.ckpt",
    "val_loss={loss}-epoch={step}.ckpt",
    "cp-{step:04d}.ckpt",
    "model_epoch_{step}.pt",
    "model_epoch_{step}_ema.pt",
    "seed1_lr0.01_epoch{step}.pth",
    "2024-03-01_step{step}.pt",
    "checkpoint_{step}.pth.tar",
    "step_{step}",
    "global_step{step}",
    "iter_{step:07d}",
    "{step}",
]


def some_loss(rng):
    value = rng.choice([rng.random(), -rng.random(), rng.random() * 1e6, 1e-5, np.nan, np.inf, -np.inf])
    return format(value, rng.choice([".2f", ".4f", ".2e", ".0e"]))


@pytest.mark.parametrize("template", TEMPLATES)
def test_the_names_from_one_template_make_one_run(template):
    rng = random.Random(template)
    runs = set()
    for _ in range(200):
        step = rng.randrange(10 ** rng.randint(1, 6))
        fields = {"epoch": rng.randrange(99), "copy": rng.choice(["", "-v1"])}
        name = template.format(step=step, loss=some_loss(rng), other=some_loss(rng), **fields)
        found = split_step(name, dash_means_step=False)
        assert found.step == step, name
        runs.add(found.run)
    assert len(runs) == 1


@pytest.mark.parametrize(
    "pair",
    [
        "resnet-18.pt resnet-50.pt",
        "sd-v1-4.ckpt sd-v1-5.ckpt",
        "run-1.pt run-2.pt",
        "model_v1.pt model_v2.pt",
        "model-v-1.pt model-v-2.pt",
        "fold0.pt fold1.pt",
        "fold_0-0.91.pt fold_1-0.93.pt",
        "model-seed-1.pt model-seed-2.pt",
        "model-00001-of-00002.bin model-00001-of-00003.bin",
        "model-20240105.pt model-20240106.pt",
        "checkpoint_20240105-120000.pt checkpoint_20240105-130000.pt",
        "model-2024-01-05.pt model-2024-01-06.pt",
        "lr1e-3.pt lr1e-4.pt",
        "epoch3-seed1.pt epoch4-seed2.pt",
        "model-3-seed1-0.5.pt model-4-seed2-0.5.pt",
        "epoch3-lr0.1.pt epoch4-lr0.01.pt",
        "fold0_epoch3.pt fold1_epoch4.pt",
        "step_5_G.pt step_6_D.pt",
    ],
)
def test_different_models_make_no_run(pair):
    first, second = (split_step(name, dash_means_step=False) for name in pair.split())
    assert first.run != second.run


def save(folder, *names, size=3):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.savez(folder / name, kernel=np.ones(size, np.float32))


def steps_of(run):
    return [step_of(target) for target in run.steps]


def test_a_run_keeps_its_damaged_step_and_is_found_from_any_member(tmp_path):
    save(tmp_path, "09-0.50.npz", "10-nan.npz", "best.npz")
    (tmp_path / "11-inf.npz").write_bytes(b"")
    for name in ("", "09-0.50.npz", "11-inf.npz", "best.npz"):
        run = find_run(tmp_path / name)
        assert steps_of(run) == [9, 10, 11]
        assert [target.location.name for target in run.others] == ["best.npz"]


def test_a_folder_means_its_highest_step(tmp_path):
    save(tmp_path, "epoch_9-loss_0.5.npz", "epoch_10-loss_nan.npz", "best.npz")
    target = locate(location_of(tmp_path))
    assert (target.location.name, target.problems) == ("epoch_10-loss_nan.npz", ())
    assert step_of(locate(location_of(tmp_path / "best.npz"), 9)) == 9
    save(tmp_path, "last.npz")
    assert "last.npz" in locate(location_of(tmp_path)).problems[0].message


def test_several_runs_are_an_error_until_one_is_named(tmp_path):
    save(tmp_path, "a_step1.npz", "a_step2.npz", "b_step3.npz")
    with pytest.raises(CkptError, match="several runs"):
        find_run(tmp_path)
    assert [steps_of(find_run(run.path)) for run in runs_in(tmp_path)] == [[1, 2], [3]]


def test_bare_numbers_need_weights_of_the_same_shapes(tmp_path):
    save(tmp_path, "net-1.npz", "net-2.npz")
    assert steps_of(find_run(tmp_path)) == [1, 2]
    save(tmp_path, "net-2.npz", size=4)
    assert runs_in(tmp_path) == []
    with pytest.raises(NotFoundError, match="does not contain a run"):
        find_run(tmp_path)
    assert [row.step for row in ckptinspect.du(tmp_path).checkpoints] == [None, None]


def test_a_lone_checkpoint_takes_the_step_of_its_folder(tmp_path):
    save(tmp_path, "step_20/model.npz", "step_100/model.npz")
    (tmp_path / "step_200").mkdir()
    (tmp_path / "step_200/__0_0.distcp").write_bytes(b"x")
    for name in ("", "step_20", "step_20/model.npz", "step_200"):
        run = find_run(tmp_path / name)
        assert (steps_of(run), [step.step for step in run.unfinished]) == ([20, 100], [200])
    target = locate(location_of(tmp_path))
    assert step_of(target) == 100
    assert ".metadata" in target.problems[0].message
    for name in ("", "step_100", "step_100/model.npz"):
        assert locate(location_of(tmp_path / name), 20).location.parent.name == "step_20"
    assert [row.step for row in ckptinspect.du(tmp_path).checkpoints] == [20, 100]


def test_a_trainers_folder_means_its_final_model_and_holds_a_run(tmp_path):
    for folder in (tmp_path, tmp_path / "checkpoint-5", tmp_path / "checkpoint-10"):
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text('{"model_type": "bert"}')
        (folder / "model.safetensors").write_bytes(b"\2\0\0\0\0\0\0\0{}")
    target = locate(location_of(tmp_path))
    assert target.location.name == tmp_path.name
    assert "checkpoint-10" in target.problems[0].message
    assert locate(location_of(tmp_path), 5).location.name == "checkpoint-5"
    assert steps_of(find_run(tmp_path)) == [5, 10]


def test_du_totals_folders_and_folds_notices(tmp_path):
    save(tmp_path, "my run/epoch_1.npz", "my run/epoch_2.npz", "my run/best.npz", "old/a.npz", "old/b.npz")
    for number in range(5):
        (tmp_path / f"old/m-{number}.data-00000-of-00001").write_bytes(b"xx")
    usage = json.loads(CliRunner().invoke(cli, ["du", str(tmp_path), "--format", "json"]).stdout)
    run, old = usage["folders"]
    assert [row["checkpoints"] for row in usage["runs"]] == [3, 1, 1]
    assert run["disk_bytes"] + old["disk_bytes"] == usage["disk_bytes"]
    assert shlex.split(run["prune_command"]) == ["ckptinspect", "prune", str(tmp_path / "my run"), "--keep-last", "1"]
    assert (old["prune_command"], len(usage["notices"])) == (None, 5)
    table = CliRunner().invoke(cli, ["du", str(tmp_path)]).stdout
    assert run["prune_command"] in table
    assert "and 4 more (8 B)" in table
