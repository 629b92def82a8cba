"""The statuses and the culprits of `history`, on runs whose weights are set by hand."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from ckptinspect import AccessError, CkptError, verify
from ckptinspect.api.history import history
from ckptinspect.model.dtypes import named
from ckptinspect.runs import history_reading
from ckptinspect.values.norms import for_arithmetic
from tests.support import copied, flip, noise, save, shard_of


def write_run(folder, models, steps=None):
    for step, tensors in zip(steps or range(1, len(models) + 1), models, strict=True):
        save_file({name: np.asarray(value) for name, value in tensors.items()}, folder / f"step_{step}.safetensors")
    return folder


def model(a=0.1, z=0.1, **others):
    kernels = {"a/kernel": noise(16, 16) * np.float32(a), "z/kernel": noise(16, 16, seed=1) * np.float32(z)}
    return kernels | {name.replace("__", "/"): value for name, value in others.items()}


def statuses(folder):
    return "".join(step.status[0] for step in history(folder).steps)


def test_the_kernel_that_grew_is_blamed_before_all_turns_nan(tmp_path):
    found = history(write_run(tmp_path, [model(), model(), model(z=30), model(0.2, 9000), model(np.nan, np.nan)]))
    assert [step.status for step in found.steps] == ["ok", "ok", "suspect", "suspect", "non-finite"]
    assert found.last_good == str(tmp_path / "step_2.safetensors")
    assert found.first_bad.step == 3
    assert [culprit.name for culprit in found.first_bad.variables] == ["z/kernel"]
    assert "300x" in found.first_bad.variables[0].reason
    assert (found.steps[-1].weight_norm, found.steps[-1].moved) == (None, None)


@pytest.mark.parametrize(
    ("scales", "expected"),
    [
        ([0.1, 30, 30, 29, 0.12, 0.13], "osssoo"),
        ([0.02, 0.02, 0.02, 0.6], "ooos"),
        # The first jump ends at an ordinary scale, and only the second shows what it was.
        ([0.002, 0.6, 180], "oss"),
        ([0.1, 0.1, 0.5, 2.5, 12], "oosss"),
        ([0.1, 30, np.nan, 30], "osns"),
        ([1e6, 1e6], "ss"),
        ([0, 1e-6, 1e-3, 0.05, 0.3], "ooooo"),
        ([1e-4, 1e-4, 1e-4, 0.5], "oooo"),
        ([0.5 * step for step in range(1, 31)], "o" * 30),
    ],
)
def test_scales(tmp_path, scales, expected):
    assert statuses(write_run(tmp_path, [model(z=scale) for scale in scales])) == expected


def test_last_good_comes_before_the_first_bad_step(tmp_path):
    assert history(write_run(tmp_path, [model(), model(z=50), model()])).last_good.endswith("step_1.safetensors")


def test_a_long_gap_allows_more_growth(tmp_path):
    models = [model(z=0.1, z__bias=noise(16) / 20), model(z=2, z__bias=noise(16) * 80)]
    assert statuses(write_run(tmp_path, models, [10, 100_000])) == "oo"
    (tmp_path / "step_100000.safetensors").rename(tmp_path / "step_11.safetensors")
    assert statuses(tmp_path) == "os"


def test_statistics_counters_and_new_layers_may_jump(tmp_path):
    def state(size):
        names = ("bn/moving_variance", "bn/moving_mean", "bn.running_var", "codebook/cluster_size")
        return {name: np.full(4, size, "f") for name in names} | {"loss_scale": np.float32(size)}

    first = model(head__kernel=noise(4, 4) / 100) | state(1)
    second = model(head__kernel=noise(4, 8) * 3, new__kernel=noise(4, 4) * 3) | state(1e7)
    found = history(write_run(tmp_path, [first, second]))
    assert found.ok
    assert {track.name: track.changes for track in found.variables}["head/kernel"] == [None, None]


def test_nan_at_once_is_ranked_by_the_growth_before(tmp_path):
    found = history(write_run(tmp_path, [model(), model(z=0.15), model(z=0.4), model(np.nan, np.nan)]))
    assert [culprit.name for culprit in found.first_bad.variables] == ["z/kernel", "a/kernel"]
    assert not found.warnings


def test_it_says_when_the_files_cannot_tell(tmp_path):
    assert "do not show which" in history(write_run(tmp_path, [model(), model(), model(np.nan, np.nan)])).warnings[0]


def test_it_warns_of_a_first_step_that_is_already_large(tmp_path):
    assert "z/kernel" in history(write_run(tmp_path, [model(z=100), model(z=100)])).warnings[0]


def test_masks_and_best_scores_may_be_infinite(tmp_path):
    tensors = model(attention__mask=np.triu(np.full((4, 4), -np.inf, "f"), 1), best_loss=np.float32(np.inf))
    found = history(write_run(tmp_path, [tensors, tensors]))
    assert found.ok
    assert found.steps[1].moved == 0


def test_a_slot_counts(tmp_path):
    for step, value in ((1, 1), (2, np.inf)):
        slots = {"w/Adam": noise(4, 4), "w/Adam_1": np.full((4, 4), value, "f")}
        save(tmp_path / f"model.ckpt-{step}", {"w": noise(4, 4), **slots})
    found = history(tmp_path)
    assert [step.status for step in found.steps] == ["ok", "non-finite"]
    assert [culprit.name for culprit in found.first_bad.variables] == ["w/Adam_1"]
    assert found.steps[0].optimizer_bytes == 128


@pytest.mark.parametrize(("best", "status"), [(0.1, "o"), (np.nan, "n"), (500, "s")])
def test_a_checkpoint_without_a_step_is_outside_the_sequence(tmp_path, best, status):
    save_file(model(z=best), write_run(tmp_path, [model(), model()]) / "best.safetensors")
    found = history(tmp_path)
    assert statuses(tmp_path) == "oo" + status
    assert (found.steps[-1].step, found.steps[-1].moved, found.first_bad) == (None, None, None)
    assert found.last_good.endswith("step_2.safetensors")


def test_scopes_show_what_never_trained(tmp_path):
    found = history(write_run(tmp_path, [model(), model(z=0.11)]))
    assert {scope.scope: scope.trained for scope in found.scopes} == {"a": False, "z": True}
    assert found.scopes[1].moved == [None, pytest.approx(0.1, rel=1e-4)]


@pytest.mark.parametrize("most_open", [1, 2, 24])
@pytest.mark.parametrize(
    ("dtype", "scale"), [("f", 1), ("f", 1e30), ("f", 1e-30), ("e", 300), ("d", 1e200), (ml_dtypes.bfloat16, 1)]
)
def test_norms_agree_with_numpy(tmp_path, monkeypatch, most_open, dtype, scale):
    monkeypatch.setattr(history_reading, "MOST_OPEN", most_open)
    values = [(noise(300_001, seed=seed).astype("d") * scale).astype(dtype) for seed in range(4)]
    found = history(write_run(tmp_path, [{"w": value, "ids": np.arange(9)} for value in values]))
    exact = np.array(values).astype("d") / scale
    norms = np.linalg.norm(exact, axis=1)
    assert [step.weight_norm / scale for step in found.steps] == pytest.approx(norms, rel=1e-5)
    moved = np.linalg.norm(np.diff(exact, axis=0), axis=1) / norms[:-1]
    assert [step.moved for step in found.steps[1:]] == pytest.approx(moved, rel=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_damaged_exactly_when_verify_fails(tmp_path, seed):
    random = np.random.default_rng(seed)
    run = copied("run", tmp_path)
    file = run / f"model.ckpt-{random.choice([50, 100])}.{['index', 'meta', 'data-00000-of-00001'][seed % 3]}"
    position = random.integers(file.stat().st_size)
    if seed % 2:
        flip(file, position)
    else:
        file.write_bytes(file.read_bytes()[:position])
    found = history(run)
    assert len(found.steps) == 2
    assert [step.status == "damaged" for step in found.steps] == [not verify(step.checkpoint) for step in found.steps]


def test_nothing_is_compared_with_a_damaged_step(tmp_path):
    for step in (1, 2, 3):
        save(tmp_path / f"model.ckpt-{step}", model())
    flip(shard_of(tmp_path / "model.ckpt-2"), 3, 6)
    found = history(tmp_path)
    assert [(step.status, step.moved) for step in found.steps] == [("ok", None), ("damaged", None), ("ok", None)]
    assert [culprit.name for culprit in found.first_bad.variables] == ["a/kernel"]


def test_a_step_that_will_not_open_is_damaged(tmp_path):
    (write_run(tmp_path, [model()] * 3) / "step_3.safetensors").write_bytes(b"")
    assert statuses(tmp_path) == "ood"


@pytest.mark.parametrize("error", [AccessError("no permission"), CkptError("needs a package")])
def test_a_step_that_may_be_sound_is_an_error(tmp_path, monkeypatch, error):
    def refuse(target):
        raise error

    monkeypatch.setattr(history_reading, "open_target", refuse)
    with pytest.raises(type(error)):
        history(write_run(tmp_path, [model()] * 2))


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn"])
def test_every_narrow_float_is_widened_exactly(name):
    dtype = named(name)
    values = np.arange(256**dtype.width).astype(f"u{dtype.width}").view(dtype.numpy)
    with np.errstate(all="ignore"):
        for block in values.reshape(-1, 4):
            assert np.array_equal(for_arithmetic(block, dtype, np.empty(8, "f")), block.astype("f"), equal_nan=True)
