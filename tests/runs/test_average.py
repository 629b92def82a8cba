"""`average`, held to NumPy and to the loaders of each format."""

import json

import h5py
import keras
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

from ckptinspect import CkptError, average, scan, strip
from ckptinspect.model import dtypes
from ckptinspect.values.rounding import rounded
from tests.support import FIXTURES, flip, noise, save, shard_of


def mean_of(arrays):
    wide = np.complex128 if np.iscomplexobj(arrays[0]) else np.float64
    return np.mean([np.asarray(array, wide) for array in arrays], axis=0).astype(arrays[0].dtype)


def npz_files(folder, *contents):
    paths = [folder / f"step-{number}.npz" for number in range(len(contents))]
    for path, arrays in zip(paths, contents, strict=True):
        np.savez(path, **arrays)
    return paths


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_rounding_gives_the_nearest_value_even_beside_a_tie(name):
    dtype = dtypes.named(name)
    bits = np.random.default_rng(0).integers(0, 0x7B00, 2000).astype(np.uint16)
    low, high = (pattern.view(dtype.numpy).astype(np.float64) for pattern in (bits, bits + 1))
    tie = (low + high) / 2
    cases = [(np.nextafter(tie, 0), low), (np.nextafter(tie, np.inf), high), (tie, np.where(bits % 2, high, low))]
    for values, expected in cases:
        for sign in (1, -1):
            np.testing.assert_array_equal(rounded(sign * values, dtype).astype(np.float64), sign * expected)


def test_npz_of_every_layout(tmp_path, cli_json):
    def arrays(seed):
        return {
            "large": noise(300, 401, seed=seed),
            "half": noise(5, seed=seed).astype(np.float16),
            "columns": np.asfortranarray(noise(3, 4, seed=seed)),
            "big_endian": noise(4, seed=seed).astype(">f4"),
            "complex": (noise(3, seed=seed) * (1 + 2j)).astype(np.complex64),
            "scalar": np.float32(seed),
            "frozen": np.array([0.1, np.finfo(float).min, -np.inf]),
            "empty": np.zeros((0, 2), np.float32),
            "ids": np.arange(3) + seed,
        }

    contents = [arrays(seed) for seed in range(3)]
    result = cli_json("average", *npz_files(tmp_path, *contents), "-o", tmp_path / "mean.npz")
    with np.load(tmp_path / "mean.npz") as loaded:
        for name, last in contents[-1].items():
            expected = last if name in ("ids", "frozen") else mean_of([content[name] for content in contents])
            np.testing.assert_array_equal(loaded[name], expected)
    assert sorted(result["copied"]) == ["empty", "ids"]
    assert "differ between the checkpoints: ids" in " ".join(result["notes"])


def test_safetensors_shards_and_lora(tmp_path):
    contents = []
    for step in range(2):
        folder = tmp_path / f"model{step}"
        folder.mkdir()
        contents.append({name: noise(4, 2, seed=step).astype(np.float16) for name in ("q.lora_A.weight", "w")})
        shards = {name: f"model-0000{n}-of-00002.safetensors" for n, name in enumerate(contents[-1], 1)}
        for name, shard in shards.items():
            safetensors.numpy.save_file({name: contents[-1][name]}, folder / shard)
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    result = average([tmp_path / "model0", tmp_path / "model1"], tmp_path / "mean")
    for name, shard in shards.items():
        loaded = safetensors.numpy.load_file(tmp_path / "mean" / shard)
        np.testing.assert_array_equal(loaded[name], mean_of([content[name] for content in contents]))
    assert "LoRA" in result.warnings[-1]
    with pytest.raises(CkptError, match="would replace the input"):
        average([tmp_path / "model0", tmp_path / "model1"], tmp_path / "model0", force=True)


def test_the_last_steps_of_an_object_based_run(tmp_path, cli):
    model = tf.Module()
    model.w = tf.Variable(tf.zeros([4, 4], tf.bfloat16))
    checkpoint = tf.train.Checkpoint(model=model)
    for _ in range(11):
        model.w.assign_add(tf.ones([4, 4], tf.bfloat16))
        checkpoint.save(tmp_path / "run" / "ckpt")
    assert "mean of 3" in cli("average", tmp_path / "run", "--last", 3, "-o", tmp_path / "mean" / "ckpt").stdout
    checkpoint.restore(tf.train.latest_checkpoint(tmp_path / "mean")).assert_consumed()
    assert (model.w.numpy() == 10).all()
    assert "has 11 steps" in cli("average", tmp_path / "run", "--last", 12, "-o", tmp_path / "x", code=2).stderr
    assert "--last N" in cli("average", tmp_path / "run", "-o", tmp_path / "x", code=2).stderr
    steps = [tmp_path / "run" / f"ckpt-{step}" for step in (1, 2)]
    assert "ckptinspect average" in cli("merge", *steps, "-o", tmp_path / "x", code=2).stderr


def test_partitions_stay_as_the_last_checkpoint_has_them(tmp_path):
    first, last = noise(6, 5, seed=1), noise(6, 5, seed=2)
    save(tmp_path / "a", [("w", first[:2]), ("w", first[2:])], ["6 5 0,2:-", "6 5 2,4:-"])
    save(tmp_path / "b", [("w", last[:, :3]), ("w", last[:, 3:])], ["6 5 -:0,3", "6 5 -:3,2"])
    out = average([tmp_path / "a", tmp_path / "b"], tmp_path / "mean" / "c").out
    np.testing.assert_array_equal(tf.train.load_variable(out, "w"), mean_of([first, last]))
    with scan(out) as result:
        assert len(result.source.store.index.pieces("w")) == 2


def test_a_saved_model_serves_the_mean(tmp_path):
    model = tf.Module()
    model.w = tf.Variable(1.0)
    model.serve = tf.function(lambda: model.w * 2, input_signature=[])
    tf.saved_model.save(model, tmp_path / "a")
    model.w.assign(4.0)
    tf.saved_model.save(model, tmp_path / "b")
    average([tmp_path / "a", tmp_path / "b"], tmp_path / "mean")
    assert tf.saved_model.load(tmp_path / "mean").serve() == 5
    with pytest.raises(CkptError, match="would replace the input"):
        average([tmp_path / "a", tmp_path / "b"], tmp_path / "a", force=True)


@pytest.mark.parametrize("ending", [".keras", ".h5", ".weights.h5", ".weights.json"])
def test_keras_loads_the_mean(tmp_path, ending):
    def build():
        dtype = "float16" if ending == ".h5" else "bfloat16"
        layers = [keras.layers.Dense(4), keras.layers.BatchNormalization(), keras.layers.Dense(2, dtype=dtype)]
        return keras.Sequential([keras.Input((3,)), *layers])

    model = build()
    if ending == ".keras":
        model.compile(keras.optimizers.Adam(use_ema=True), "mse")
        model.optimizer.build(model.trainable_variables)
    paths = [tmp_path / f"epoch_{epoch}{ending}" for epoch in range(2)]
    saved = []
    for seed, path in enumerate(paths):
        model.set_weights([noise(*weight.shape, seed=seed) for weight in model.weights])
        saved.append(model.get_weights())
        if "weights" in ending:
            model.save_weights(path, max_shard_size=1e-7 if ending.endswith("json") else None)
        else:
            model.save(path)
    result = average(paths, tmp_path / f"mean{ending}")
    if "weights" in ending:
        loaded = build()
        loaded.load_weights(result.out)
    else:
        loaded = keras.saving.load_model(result.out)
    for actual, *arrays in zip(loaded.get_weights(), *saved, strict=True):
        assert actual.tobytes() == mean_of(arrays).tobytes()
    assert "Batch-norm" in " ".join(result.notes)
    assert ("moving averages" in " ".join(result.notes)) == (ending == ".keras")
    with pytest.raises(CkptError, match="would replace the input"):
        average(paths, paths[0], force=True)


def test_large_and_compressed_datasets(tmp_path):
    first, last = noise(700, 3100, seed=1), noise(700, 3100, seed=2)
    with h5py.File(tmp_path / "a.weights.h5", "w") as file:
        file["layers/dense/vars/0"] = first
        file["layers/dense/vars/1"] = first[0]
    with h5py.File(tmp_path / "b.weights.h5", "w") as file:
        file["layers/dense/vars/0"] = last
        file.create_dataset("layers/dense/vars/1", data=last[0], dtype=">f4", compression="gzip")
    out = average([tmp_path / "a.weights.h5", tmp_path / "b.weights.h5"], tmp_path / "mean.weights.h5").out
    with h5py.File(out) as file:
        np.testing.assert_array_equal(file["layers/dense/vars/0"], mean_of([first, last]))
        np.testing.assert_array_equal(file["layers/dense/vars/1"], mean_of([first[0], last[0]]))


def test_a_trainer_folder_goes_with_its_stripped_copy(tmp_path):
    folder = next((FIXTURES / "huggingface" / "llama").rglob("trainer_state.json")).parent
    strip(folder, tmp_path / "small")
    average([tmp_path / "small", folder], tmp_path / "mean")
    expected = {file.name: file.read_bytes() for file in (tmp_path / "small").iterdir()}
    assert {file.name: file.read_bytes() for file in (tmp_path / "mean").iterdir()} == expected


W = np.ones((2, 2), np.float32)


@pytest.mark.parametrize(
    ("first", "last", "message"),
    [
        ({"w": W, "old": W}, {"w": W[0], "new": W}, r"new is missing, w is float32 .* and not .*, old is extra"),
        ({"w": W.astype(np.float16)}, {"w": W}, "w is float16"),
        ({"w": W * np.nan}, {"w": W}, "step-0.npz: w contains NaN"),
        ({"w": W}, {"w": W * np.inf}, "step-1.npz: w contains Inf"),
        ({"w": W, "k": np.int8(W * 9)}, {"w": W, "k": np.int8(W * 7)}, "quantized weights.*: k"),
        ({"ids": np.arange(2)}, {"ids": np.arange(2)}, "no floating-point weights"),
    ],
)
def test_what_cannot_be_averaged_is_refused(tmp_path, first, last, message):
    paths = npz_files(tmp_path, first, last)
    with pytest.raises(CkptError, match=message):
        average(paths, tmp_path / "mean.npz")
    assert sorted(tmp_path.iterdir()) == paths


def test_bad_arguments(tmp_path):
    first, last = npz_files(tmp_path, {"w": W}, {"w": W})
    (tmp_path / "link.npz").symlink_to(first)
    np.save(tmp_path / "w.npy", W)
    for paths, options, message in [
        ([first], {}, "at least two"),
        (tmp_path, {"last": 1}, "at least two"),
        ([first, last], {"last": 2}, "one run"),
        ([first, last, tmp_path / "link.npz"], {}, "given twice"),
        ([first, tmp_path / "w.npy"], {}, "cannot write this format"),
    ]:
        with pytest.raises(CkptError, match=message):
            average(paths, tmp_path / "mean.npz", **options)
    with pytest.raises(CkptError, match="would replace the input"):
        average([first, last], first, force=True)


def test_damage_in_an_earlier_checkpoint_writes_nothing(tmp_path):
    paths = [save(tmp_path / name, {"w": noise(9)}) for name in "ab"]
    flip(shard_of(paths[0]), 3)
    with pytest.raises(CkptError, match="checksum"):
        average(paths, tmp_path / "mean")
    assert not list(tmp_path.glob("mean*"))


def test_damage_in_a_slot_is_refused_too(tmp_path):
    paths = [save(tmp_path / name, dict.fromkeys(["w", "w/Adam", "w/Adam_1"], noise(9))) for name in "ab"]
    flip(shard_of(paths[0]), 100)
    with pytest.raises(CkptError, match="w/Adam_1"):
        average(paths, tmp_path / "mean")


def test_a_mean_of_pruning_masks_is_warned_of(tmp_path):
    steps = [{"fc.weight_orig": noise(2, 2), "fc.weight_mask": mask} for mask in (np.ones((2, 2)), np.eye(2))]
    (warning,) = average(npz_files(tmp_path, *steps), tmp_path / "mean.npz").warnings
    assert "no longer 0 or 1: fc.weight_mask" in warning
