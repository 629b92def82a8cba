from collections import Counter

import pytest

from ckptinspect import estimate, scan, size
from ckptinspect.classify.optimizer_table import OPTIMIZERS
from ckptinspect.classify.optimizers import named
from tests.optimizer_zoo import CHOICES, CONTAINERS, Choice, save_with
from tests.support import FIXTURES, RUN

CASES = [(choice, container) for choice in CHOICES for container in CONTAINERS[choice.style]]
CASES += [
    (Choice(style, "Adam", {"use_ema": True}), kind) for style in ("keras2", "keras3") for kind in ("ckpt", "keras")
]


@pytest.mark.parametrize(("choice", "container"), CASES, ids=str)
def test_each_optimizer_is_predicted_to_the_byte_and_then_recognised(tmp_path, choice, container):
    bare = save_with(choice, tmp_path, container, with_optimizer=False)[0]
    path, shapes, weight_count = save_with(choice, tmp_path, container)
    checkpoint, with_ema = scan(path), "use_ema" in choice.options
    (row,) = estimate(bare, optimizers=[choice.spelling], style=choice.style, with_ema=with_ema).estimates
    assert row.checkpoint_bytes == size(checkpoint).sets["global"].bytes
    assert len(checkpoint.select(["inference"])) == weight_count
    assert sorted(variable.shape for variable in checkpoint.select(roles=["trainable"])) == shapes
    assert len(checkpoint.select(roles=["average"])) == with_ema * len(shapes)
    owners = Counter(slot.slot_of for slot in checkpoint.select(roles=["slot"]) if slot.shape)
    assert None not in owners and len(owners) in (0, len(shapes))
    if container != "ckpt" or choice.style != "keras2-legacy":  # there, only the slots' names tell
        assert checkpoint.optimizers == (named(choice.name),)
        in_use = [row.checkpoint_bytes for row in estimate(checkpoint).estimates if row.in_use]
        assert set(in_use) == {row.checkpoint_bytes}


def test_the_table_has_every_optimizer_that_the_libraries_ship():
    shipped = {(named(choice.name), choice.style) for choice in CHOICES}
    assert shipped <= {(row.name, style) for row in OPTIMIZERS.values() for style in row.layouts}


@pytest.mark.parametrize(
    ("style", "container"), [("keras2", "ckpt"), ("keras2", "keras"), ("keras3", "ckpt"), ("keras3", "keras")]
)
def test_the_loss_scale_of_mixed_precision(tmp_path, style, container):
    choice = Choice(style, "Adam", {})
    bare = save_with(choice, tmp_path, container, with_optimizer=False)[0]
    scaled = save_with(choice, tmp_path, container, wrap=lambda k, inner: k.mixed_precision.LossScaleOptimizer(inner))[
        0
    ]
    (row,) = estimate(bare, optimizers=["adam"], style=style, mixed_precision=True).estimates
    assert row.checkpoint_bytes == size(scaled).sets["global"].bytes


def test_a_count_of_parameters(cli_json):
    result = cli_json("estimate", "--params", "7B", "--optimizer", "adam", "--cast", "int8", "--max-to-keep", 5)
    (row,) = result["estimates"]
    assert (row["checkpoint_bytes"], row["inference_bytes"]) == (84 * 10**9 + 12, 7 * 10**9)
    assert (row["training_bytes"], row["run_bytes"]) == (112 * 10**9 + 12, 5 * row["checkpoint_bytes"])
    assert (row["device_bytes"], row["fits"]) == (row["training_bytes"], None)


@pytest.mark.parametrize(("style", "warns"), [(None, False), ("pytorch", False), ("tf1", True), ("keras2", True)])
def test_only_a_model_that_could_be_frozen_is_warned_about_protobuf(style, warns):
    assert any("2 GB limit" in warning for warning in estimate(params="7B", style=style).warnings) == warns


def test_the_checkpoints_own_style_is_followed():
    rows = [
        estimate(path, optimizers=["rmsprop"]).estimates[0]
        for path in (FIXTURES / "v1_format", FIXTURES / "keras3/model.keras")
    ]
    assert [(row.style, round(row.overhead)) for row in rows] == [("tf1", 3), ("keras3", 2)]


def test_frozen_weights_get_no_slots():
    whole, tuned = (estimate(RUN, optimizers=["adam"], frozen=globs).estimates[0] for globs in ([], ["fc1/*"]))
    assert whole.checkpoint_bytes - tuned.checkpoint_bytes == 2 * 4 * (64 * 128 + 128)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--params", "1M", "--optimizer", "adma"], "adam, adamw"),
        (["--params", "1M", "--optimizer", "adam+centered"], "adam+amsgrad"),
        (["--params", "1M", "--cast", "int3"], "float16, bfloat16, int8"),
        (["--params", "-5"], "not a count"),
        (["--params", "0"], "not a count"),
        ([RUN, "--frozen", "fc9/*"], "no variable matches"),
    ],
)
def test_bad_input(cli, arguments, message):
    assert message in cli("estimate", *arguments, code=2).stderr
