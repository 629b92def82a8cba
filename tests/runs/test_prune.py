"""`prune`: what stays, which files go, and what the frameworks make of the folder afterwards."""

import json
import os
import random
import shutil

import numpy as np
import pytest

import ckptinspect
from ckptinspect import CkptError, Role, prune
from ckptinspect.runs import prune_strip
from ckptinspect.runs.prune_journal import WORK_FOLDER
from ckptinspect.runs.prune_rules import Facts, KeepRules, reasons_to_keep
from ckptinspect.storage.in_place import held_alone
from ckptinspect.storage.location import LocalPath
from tests.runs.pruning import KINDS, make_run, snapshot, total_bytes
from tests.support import FIXTURES, flip, noise, save, shard_of


def steps(result, action):
    return [decision.step for decision in result.actions if decision.action == action]


def manager_of(folder, **options):
    import tensorflow as tf

    weight = tf.Variable(noise(8, 8))
    return weight, tf.train.CheckpointManager(tf.train.Checkpoint(weight=weight), str(folder), **options)


@pytest.mark.parametrize("kind", [*KINDS, "orbax"])
def test_a_plan_changes_nothing_and_applying_frees_what_it_said(kind, tmp_path, cli_json):
    names = make_run(kind, tmp_path, 4)
    (tmp_path / "notes.txt").write_text("mine")
    before = snapshot(tmp_path)
    plan = cli_json("prune", tmp_path, "--keep-last", 1, "--keep-every", 2)
    assert snapshot(tmp_path) == before and not plan["applied"]
    assert [action["action"] for action in plan["actions"]] == ["delete", "keep", "delete", "keep"]
    done = cli_json("prune", tmp_path, "--keep-last", 1, "--keep-every", 2, "--apply")
    after = snapshot(tmp_path)
    assert done["freed_bytes"] == plan["freed_bytes"] == total_bytes(before) - total_bytes(after)
    assert not [name for name in os.listdir(tmp_path) if name.startswith((names[0], names[2], WORK_FOLDER))]
    kept = {path: data for path, data in before.items() if path.startswith((names[1], names[3], "notes"))}
    assert kept.items() <= after.items()


@pytest.mark.parametrize("kind", [*KINDS, "saved_model", "keras_shards", "step_folder"])
def test_stripping_takes_only_optimizer_state_and_only_once(kind, tmp_path):
    names = make_run(kind, tmp_path, 2)
    first = tmp_path / names[0]
    if first.is_dir():
        (first / "notes.txt").write_text("mine")

    def tensors():
        with ckptinspect.scan(first) as checkpoint:
            others = [v for v in checkpoint.variables if v.role not in (Role.SLOT, Role.OPTIMIZER, Role.METADATA)]
            values = {v.name: np.asarray(checkpoint.source.get_tensor(v.name)).tobytes() for v in others}
            return values, len(checkpoint.with_role(Role.SLOT))

    values, slots = tensors()
    before = snapshot(tmp_path)
    result = prune(tmp_path, keep_last=1, strip=True, apply=True)
    after = snapshot(tmp_path)
    assert slots and steps(result, "strip") == [1], result
    assert result.freed_bytes == total_bytes(before) - total_bytes(after) > 0
    assert tensors() == (values, 0)
    assert all(path.endswith(("optimizer.pt", "fingerprint.pb", ".weights.h5")) for path in before.keys() - after)
    assert steps(prune(tmp_path, keep_last=1, strip=True, apply=True), "strip") == []
    assert snapshot(tmp_path) == after


def test_a_role_that_rests_on_a_name_is_not_stripped(tmp_path):
    for step in (1, 2):
        save(tmp_path / f"m-{step}", {"w": noise(4), "w/Adam": noise(4), "w/Adam_1": noise(4) ** 2})
    before = snapshot(tmp_path)
    result = prune(tmp_path, keep_last=1, strip=True, apply=True)
    assert "only by name" in result.actions[0].reason and snapshot(tmp_path) == before


def test_a_bad_copy_replaces_nothing(tmp_path, monkeypatch):
    make_run("bundle", tmp_path, 2)
    before = snapshot(tmp_path)
    real = prune_strip.strip

    def spoiling(checkpoint, out, *arguments, **options):
        result = real(checkpoint, out, *arguments, **options)
        if out:
            flip(shard_of(out), 5)
        return result

    monkeypatch.setattr(prune_strip, "strip", spoiling)
    with pytest.raises(CkptError, match="stripped copy fails"):
        prune(tmp_path, keep_last=1, strip=True, apply=True)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("moved", [False, True])
def test_tensorflows_manager_carries_on(tmp_path, moved):
    import tensorflow as tf

    folder = tmp_path / "run"
    weight, manager = manager_of(folder, max_to_keep=None)
    for step in range(1, 7):
        weight.assign(weight * (np.nan if step == 5 else 1.01))
        manager.save()
    times = list(tf.train.get_checkpoint_state(str(folder)).all_model_checkpoint_timestamps)
    if moved:
        folder = folder.rename(tmp_path / "moved")
    assert steps(prune(folder, keep_last=2, apply=True), "delete") == [1, 2]
    state = tf.train.get_checkpoint_state(str(folder))
    assert [os.path.basename(path) for path in state.all_model_checkpoint_paths] == [f"ckpt-{n}" for n in range(3, 7)]
    assert list(state.all_model_checkpoint_timestamps) == times[2:] and state.last_preserved_timestamp
    assert tf.train.latest_checkpoint(str(folder)) == str(folder / "ckpt-6")
    _, manager = manager_of(folder, max_to_keep=2)
    manager.restore_or_initialize()
    manager.save()
    assert sorted(file.stem for file in folder.glob("*.index")) == ["ckpt-6", "ckpt-7"]


def test_tensorflow_restores_a_stripped_step(tmp_path):
    import keras
    import tensorflow as tf

    weight, optimizer = keras.Variable(noise(8, 8)), keras.optimizers.Adam()
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(w=weight, optimizer=optimizer), str(tmp_path), None)
    values = []
    for _ in range(2):
        optimizer.apply([tf.ones((8, 8))], [weight])
        values.append(weight.numpy())
        manager.save()
    state = (tmp_path / "checkpoint").read_bytes()
    assert steps(prune(tmp_path, keep_last=1, strip=True, apply=True), "strip") == [1]
    fresh = keras.Variable(np.zeros((8, 8), np.float32))
    tf.train.Checkpoint(w=fresh).restore(str(tmp_path / "ckpt-1")).expect_partial().assert_existing_objects_matched()
    assert np.array_equal(fresh.numpy(), values[0]) and (tmp_path / "checkpoint").read_bytes() == state


def test_what_a_state_file_or_a_link_names_stays(tmp_path):
    folder = tmp_path / "run"
    make_run("bundle", folder, 7)
    (folder / "checkpoint").write_text('model_checkpoint_path: "/old/model.ckpt-1"\n')
    (folder / "checkpoint_best").write_text('model_checkpoint_path: "model.ckpt-2"\n')
    (folder / "links").mkdir()
    (folder / "links/prefix").symlink_to("../model.ckpt-3")
    (folder / "links/graph").symlink_to("../model.ckpt-4.meta")
    outside = shard_of(folder / "model.ckpt-5").rename(tmp_path / "data")
    shard_of(folder / "model.ckpt-5").symlink_to(outside)
    os.link(shard_of(folder / "model.ckpt-6"), tmp_path / "backup")
    (folder / "model.ckpt-0.data-00000-of-00001").write_text("an unfinished save")
    freed = sum((folder / f"model.ckpt-6.{ending}").stat().st_size for ending in ("index", "meta"))
    before = snapshot(tmp_path)
    result = prune(folder, keep_last=1, apply=True)
    assert steps(result, "delete") == [6] and result.freed_bytes == freed
    assert snapshot(tmp_path) == {path: data for path, data in before.items() if "ckpt-6" not in path}


def test_a_trainers_best_and_a_users_files_stay(tmp_path):
    make_run("trainer", tmp_path, 4)
    state = tmp_path / "checkpoint-4/trainer_state.json"
    state.write_text(json.dumps(json.loads(state.read_text()) | {"best_model_checkpoint": "C:\\out\\checkpoint-2"}))
    (tmp_path / "checkpoint-1/eval").mkdir()
    (tmp_path / "checkpoint-1/eval/scores.json").write_text("{}")
    (tmp_path / "checkpoint-1/README.md").write_text("mine")
    result = prune(tmp_path, keep_last=1, apply=True)
    assert steps(result, "delete") == [1, 3] and "scores.json" in result.actions[0].reason
    assert set(snapshot(tmp_path / "checkpoint-1")) == {"eval/scores.json", "README.md"}


def test_a_shard_that_a_kept_checkpoint_uses_stays(tmp_path):
    from safetensors.numpy import save_file

    save_file({"base": noise(4)}, tmp_path / "base.safetensors")
    for step in (1, 2):
        save_file({"head": noise(4)}, tmp_path / f"head{'ab'[step - 1]}.safetensors")
        weight_map = {"base": "base.safetensors", "head": f"head{'ab'[step - 1]}.safetensors"}
        (tmp_path / f"step-{step}.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    assert steps(prune(tmp_path, keep_last=1, apply=True), "delete") == [1]
    assert ckptinspect.verify(tmp_path / "step-2.safetensors.index.json").ok


def test_each_run_is_pruned_and_arrays_beside_them_are_not(tmp_path):
    make_run("keras", tmp_path, 2)
    make_run("torch", tmp_path, 3)
    shutil.copy(FIXTURES / "keras3/model.keras", tmp_path / "best.keras")
    for step in (1, 2):
        np.savez(tmp_path / f"predictions_epoch_{step}.npz", y=noise(3))
    prune(tmp_path, keep=["*step=1.ckpt"], apply=True)
    assert sorted(os.listdir(tmp_path)) == [
        *("best.keras", "epoch=0-step=1.ckpt", "epoch=0-step=3.ckpt", "epoch_2.keras"),
        *("predictions_epoch_1.npz", "predictions_epoch_2.npz"),
    ]


def test_refusals_change_nothing(tmp_path, cli):
    make_run("bundle", tmp_path / "good", 2)
    make_run("orbax", tmp_path / "orbax", 2)
    for step in (1, 2):
        save(tmp_path / f"bad/m-{step}", {"w": noise(4) * np.nan})
    good = tmp_path / "good"
    before = snapshot(tmp_path)
    for arguments, message in [
        ([good], "--keep-last"),
        ([good, "--keep", "model.ckpt-9"], "does not match any checkpoint"),
        ([good, "--keep-last", 1, "-o", good / "checkpoint"], "already exists"),
        ([good / "model.ckpt-1.index", "--keep-last", 1], "not a folder"),
        ([tmp_path, "--keep-last", 1], "does not contain a run"),
        ([tmp_path / "bad", "--keep-last", 1], "no checkpoint of this run is ok"),
        ([tmp_path / "orbax", "--keep-last", 1, "--strip"], "cannot rewrite"),
    ]:
        assert message in cli("prune", *arguments, "--apply", code=2).stderr
    remote = LocalPath(str(good))
    remote.remote = True
    with pytest.raises(CkptError, match="local folders only"):
        prune(remote, keep_last=1, apply=True)
    with held_alone(good), pytest.raises(CkptError, match="another ckptinspect"):
        prune(good, keep_last=1, apply=True)
    with pytest.raises(CkptError, match="at least 1"):
        prune(good, keep_last=0, keep_every=5, apply=True)
    assert snapshot(tmp_path) == before


def test_a_file_that_may_not_be_read_stops_it(tmp_path, monkeypatch):
    make_run("bundle", tmp_path, 3)
    before = snapshot(tmp_path)

    def guarded(path, *arguments, **options):
        if str(path).endswith("ckpt-2.data-00000-of-00001"):
            raise PermissionError(13, "Permission denied")
        return open(path, *arguments, **options)

    monkeypatch.setattr("ckptinspect.storage.location.open", guarded, raising=False)
    with pytest.raises(ckptinspect.AccessError):
        prune(tmp_path, keep_last=1, apply=True)
    assert snapshot(tmp_path) == before


def test_it_stops_if_the_checkpoint_to_resume_from_disappears(tmp_path):
    names = make_run("keras", tmp_path, 4)

    def meddle(done, total):
        if not (tmp_path / names[0]).exists():
            (tmp_path / names[3]).unlink()

    with pytest.raises(CkptError, match="was deleted after it was checked"):
        prune(tmp_path, keep_last=1, apply=True, progress=meddle)
    assert sorted(os.listdir(tmp_path)) == names[1:3]


@pytest.mark.parametrize("seed", range(5))
def test_the_keep_rules(seed):
    generator = random.Random(seed)
    for _ in range(200):
        numbers = sorted(generator.sample(range(40), generator.randint(1, 12)))
        roles = [frozenset({Role.SLOT} if generator.random() < 0.5 else ()) for _ in numbers]
        run = [Facts(f"m-{n}", n, generator.random() < 0.6, role) for n, role in zip(numbers, roles, strict=True)]
        rules = KeepRules(generator.choice([None, 1, 3]), generator.choice([None, 5]), generator.choice([[], ["m-1?"]]))
        ok = [facts.step for facts in run if facts.is_ok]
        whole = [facts.step for facts in run if facts.is_ok and facts.roles] or ok
        expected = {*numbers[-(rules.last or 1) :], *whole[-(rules.last or 1) :]}
        expected |= {n for n in numbers if (rules.every and n % 5 == 0) or (rules.globs and 10 <= n < 20)}
        run.append(Facts("best", None, True, frozenset({Role.SLOT})))
        kept = reasons_to_keep(run, rules)
        assert set(kept) == {"best", *(f"m-{n}" for n in expected)}
        # So a second call, as after a kill, deletes no more than the first would have.
        assert set(reasons_to_keep([facts for facts in run if facts.name in kept], rules)) == set(kept)


@pytest.mark.parametrize("shared", [0, 10], ids=["an ensemble", "a run"])
def test_separate_models_with_numbered_names_are_warned_of(tmp_path, shared):
    for number in (1, 2, 3):
        np.savez(tmp_path / f"model_{number}.npz", kernel=shared * noise(20, 20) + noise(20, 20, seed=number))
    assert any("separate models" in warning for warning in prune(tmp_path, keep_last=1).warnings) == (not shared)
