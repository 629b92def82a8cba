import shlex

import numpy as np
import pytest

from ckptinspect import diff, export, freeze
from tests.support import EVERY_FIXTURE, FIXTURES, RUN, noise, save

WEIGHTS = {"a/w": noise(3, 4), "a/b": noise(4), "b/w": noise(4, 2), "global_step": np.int64(1)}


def names(rows):
    return [row.name for row in rows]


@pytest.mark.parametrize("fixture", EVERY_FIXTURE)
def test_a_checkpoint_equals_itself(cli, fixture):
    assert "Equal" in cli("diff", FIXTURES / fixture, FIXTURES / fixture, "--values").stdout


def test_every_kind_of_difference_at_once(cli, cli_json, tmp_path):
    a = save(tmp_path / "a", WEIGHTS | {"a/w/Momentum": noise(3, 4), "a/b/Momentum": noise(4)})
    b = save(
        tmp_path / "b", {"a/w": noise(3, 5), "a/b": noise(4).astype(float), "new": noise(9), "global_step": np.int64(1)}
    )
    found = cli_json("diff", a, b, code=1)
    assert [(row["name"], row["changes"]) for row in found["changed"]] == [("a/b", ["dtype"]), ("a/w", ["shape"])]
    assert [[row["name"] for row in found[key]] for key in ("added", "removed")] == [
        ["new"],
        ["a/b/Momentum", "a/w/Momentum", "b/w"],
    ]
    assert "Optimizer state, which inference does not need: 2 removed" in cli("diff", a, b, code=1).stdout


@pytest.mark.parametrize(("old", "new"), [("", "model/"), ("tower_0/", ""), ("net/v1/", "net/v2/")])
def test_the_printed_rename_mends_the_mismatch(cli, tmp_path, old, new):
    a, b = (
        save(tmp_path / side, {scope * ("/" in n) + n: v for n, v in WEIGHTS.items()})
        for side, scope in (("a", old), ("b", new))
    )
    found = diff(a, b)
    assert (len(found.renamed), found.added, found.removed, found.equal) == (3, [], [], False)
    cli(*shlex.split(found.fix)[1:-1], tmp_path / "mended")
    assert diff(tmp_path / "mended", b, values=True).equal and diff(a, b, rename=[found.rename]).equal


def test_a_graph_means_what_it_will_restore(tmp_path):
    assert diff(RUN, RUN / "model.ckpt-50.meta").equal
    found = diff(save(tmp_path / "a", {"fc1/weights": noise(3, 3)}), RUN / "model.ckpt-50.meta")
    assert (names(found.changed), len(found.added)) == (["fc1/weights"], 25)


def test_formats_pair_by_label(tmp_path):
    assert diff(FIXTURES / "keras3/model.keras", FIXTURES / "keras2/model.h5", sets=["inference"]).equal
    export(FIXTURES / "keras2/objects", tmp_path / "a.npz")
    assert diff(FIXTURES / "keras2/model.h5", tmp_path / "a.npz", values=True, sets=["inference"]).equal


def test_a_layer_put_in_front_does_not_shift_the_pairs(tmp_path):
    import keras

    body = keras.layers.Dense(4, name="body")
    keras.Sequential([keras.Input((4,)), body]).save(tmp_path / "a.keras")
    keras.Sequential([keras.Input((4,)), keras.layers.Dense(4, name="adapter"), body]).save(tmp_path / "b.keras")
    found = diff(tmp_path / "a.keras", tmp_path / "b.keras", values=True)
    assert ([row.label for row in found.added], found.changed) == (["adapter/bias", "adapter/kernel"], [])


def test_labels_can_be_renamed(tmp_path):
    model = FIXTURES / "keras3/model.keras"
    export(model, tmp_path / "a.npz", rename=["=net/"])
    assert diff(model, tmp_path / "a.npz", sets=["inference"]).rename == "=net/"
    assert diff(model, tmp_path / "a.npz", sets=["inference"], rename=["=net/"], values=True).equal


def test_comparing_nothing_is_no_success(cli):
    assert "nothing to compare" in cli("diff", RUN, RUN, "--exclude", "*", code=2).stderr


def test_values_and_tolerances(cli, tmp_path):
    moved = WEIGHTS["b/w"] + np.float32(1e-3)
    a, b = save(tmp_path / "a", WEIGHTS), save(tmp_path / "b", WEIGHTS | {"b/w": moved})
    (row,) = diff(a, b, values=True).changed
    gap = np.abs(moved.astype(float) - WEIGHTS["b/w"])
    assert (row.max_abs, row.mean_abs) == pytest.approx((gap.max(), gap.mean()))
    assert row.relative_norm == pytest.approx(np.linalg.norm(gap) / np.linalg.norm(WEIGHTS["b/w"]))
    assert diff(a, b).equal and diff(a, b, atol=2e-3).equal and not diff(a, b, rtol=1e-6).equal
    assert "a/*" in cli("diff", a, b, "--values", code=1).stdout


@pytest.mark.parametrize(
    ("one", "other", "equal"),
    [
        ([np.nan, 1.0], [np.nan, 1.5], True),
        ([np.nan], [0.0], False),
        ([np.inf], [-np.inf], False),
        ([2**62], [2**62 + 1], False),
        (["a"], ["b"], False),
    ],
)
def test_awkward_values(tmp_path, one, other, equal):
    assert diff(save(tmp_path / "a", {"w": one}), save(tmp_path / "b", {"w": other}), atol=0.5).equal is equal


def test_whether_a_frozen_graph_holds_the_averages(tmp_path):
    freeze(FIXTURES / "averaged", tmp_path / "a.pb", ema="use")
    assert names(diff(FIXTURES / "averaged", tmp_path / "a.pb", values=True).changed) == ["fc2/biases", "fc2/weights"]
    assert diff(FIXTURES / "averaged", tmp_path / "a.pb", values=True, ema="use").equal


def test_either_engine_finds_the_same_differences(cli_json):
    arguments = ("diff", RUN / "model.ckpt-50", RUN / "model.ckpt-100", "--values", "--include", "head/*")
    native = cli_json(*arguments, code=1)
    assert native["changed"] and cli_json(*arguments, "--engine", "tensorflow", code=1) == native


def test_values_that_cannot_be_compared_are_not_called_equal(cli, tmp_path):
    for name, day in (("a", "2020-01-01"), ("b", "2021-01-01")):
        np.savez(tmp_path / name, w=noise(2), when=np.array([day], "datetime64[D]"))
    sides = ("diff", tmp_path / "a.npz", tmp_path / "b.npz", "--values")
    assert "values of when" in cli(*sides, code=2).stderr and "Equal" in cli(*sides, "--exclude", "when").stdout


def test_layers_that_keras_named_pair_by_their_place(tmp_path):
    import keras

    def saved(file, *layer_names):
        layers = [keras.layers.Dense(3, name=name) for name in layer_names]
        model = keras.Sequential([keras.Input((3,)), *layers])
        for seed, layer in enumerate(layers):
            layer.kernel.assign(noise(3, 3, seed=seed))
        model.save(tmp_path / file)
        return tmp_path / file

    found = diff(saved("a.keras", "dense", "dense_1"), saved("b.keras", "dense_1", "dense_2", "head"), values=True)
    assert [row.label for row in found.added] == ["head/bias", "head/kernel"] and not found.changed + found.removed
    assert "4 weights, such as dense/" in found.warnings[0]
