"""Memory per device, and the change that would make it fit."""

import random

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from ckptinspect import CkptError, estimate
from tests.optimizer_zoo import Choice, save_with
from tests.support import FIXTURES, RUN

ZERO = ["--params", "7.5B", "--optimizer", "adam", "--mixed-precision", "--gradient-dtype", "float16", "--devices", 64]


def parts(row):
    return row.weight_bytes, row.master_bytes, row.gradient_bytes, row.slot_bytes


@pytest.mark.parametrize(
    ("sharding", "gigabytes"), [("none", 120), ("zero1", 31.4), ("zero2", 16.6), ("zero3", 1.9), ("fsdp", 1.9)]
)
def test_figure_1_of_the_zero_paper(cli, cli_json, sharding, gigabytes):
    (row,) = cli_json("estimate", *ZERO, "--sharding", sharding)["estimates"]
    assert round(row["device_bytes"] / 1e9, 1) == gigabytes
    assert f"{gigabytes:.1f} GB" in cli("estimate", *ZERO, "--sharding", sharding).stdout


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_mixed_precision_takes_18_bytes_for_each_trained_parameter_and_no_more_for_the_frozen(dtype):
    arguments = {"params": 1000, "dtype": dtype, "optimizers": "adam", "mixed_precision": True}
    assert parts(estimate(**arguments).estimates[0]) == (2000, 4000, 4000, 8012)
    frozen = 990 * (4 if dtype == "float32" else 2)
    assert parts(estimate(**arguments, trainable=10).estimates[0]) == (frozen + 20, 40, 40, 92)


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_a_file_and_its_count_agree(tmp_path, dtype, mixed):
    path = tmp_path / "model.safetensors"
    save_file({"a/kernel": np.ones((30, 20), dtype), "a/bias": np.ones(20, dtype)}, path)
    arguments = {"optimizers": ["adam", "sgd"], "mixed_precision": mixed, "devices": 3, "sharding": "zero2"}
    counted = estimate(params=620, dtype=np.dtype(dtype).name, **arguments)
    assert estimate(path, **arguments).estimates == counted.estimates


def test_a_keras_file_with_a_loss_scale_has_it_in_every_row_and_agrees_with_its_count(tmp_path):
    choice = Choice("keras3", "Adam", {})
    path = save_with(choice, tmp_path, "keras", wrap=lambda k, inner: k.mixed_precision.LossScaleOptimizer(inner))[0]
    result = estimate(path, optimizers=["adam", "adamw"])
    counted = estimate(
        params=result.elements,
        trainable=result.trainable_elements,
        optimizers="adam",
        style="keras3",
        mixed_precision=True,
    )
    assert {row.checkpoint_bytes for row in result.estimates} == {counted.estimates[0].checkpoint_bytes}


def test_a_converted_file_with_pytorch_names_gets_its_layout():
    assert {row.style for row in estimate(FIXTURES / "onnx/exported.onnx").estimates} == {"pytorch"}


def test_it_fails_only_if_no_row_fits(cli_json):
    arguments = ["estimate", "--params", "5.2B", "--optimizer", "adam", "--device-memory"]
    assert cli_json(*arguments, "80GB", code=1)["fits"] is False
    assert cli_json(*arguments, "80GiB", code=0)["fits"] is True
    rows = cli_json(*arguments, "80GB", "--optimizer", "sgd", code=0)["estimates"]
    assert [(row["fits"], row["change"]) for row in rows] == [(False, "--devices 2 --sharding zero1"), (True, None)]
    assert "even with sharding" in cli_json(*arguments, "80", code=1)["advice"]


@pytest.mark.parametrize("seed", range(40))
def test_the_printed_change_fits_and_one_device_fewer_would_not(cli, cli_json, seed):
    pick = random.Random(seed).choice
    devices = pick([1, 2, 8])
    arguments = [
        *("estimate", "--params", pick(["7B", "13B", "70B"]), "--dtype", pick(["float32", "bfloat16"])),
        *("--optimizer", pick(["adam", "momentum"]), "--devices", devices, "--sharding", pick(["none", "zero2"])),
        *pick([[], ["--mixed-precision"], ["--mixed-precision", "--with-ema"], ["--trainable", "50M"]]),
        *("--device-memory", pick(["8GB", "12GiB"])),
    ]
    flags = cli(*arguments, code=1).stdout.rpartition("is to add: ")[2].split()
    changed = cli_json(*arguments, *flags, code=0)
    assert changed["estimates"][0]["fits"]
    if changed["devices"] > devices:
        cli(*arguments, *flags, "--sharding", "zero3", "--devices", changed["devices"] - 1, code=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--params", "1M", "--devices", 2, "--sharding", "zero4"], "zero3"),
        (["--params", "1M", "--sharding", "zero1"], "--devices"),
        (["--params", "1M", "--trainable", "2M"], "cannot be more"),
        (["--params", "1M", "--trainable", "0"], "not a count"),
        (["--params", "1M", "--lora-rank", 4], "--trainable"),
        (["--params", "1M", "--device-memory", "lots"], "not a size"),
        (["--params", "1M", "--device-memory", "0GB"], "1 or more"),
        ([RUN, "--dtype", "float16"], "can only be used with --params"),
        ([RUN, "--trainable", "5"], "can only be used with --params"),
        ([RUN, "--lora-target", "fc1"], "needs --lora-rank"),
        ([RUN, "--lora-rank", 2, "--lora-target", "fc1", "--lora-target", "fc9"], "'fc9' does not match"),
        ([RUN, "--lora-rank", 2, "--frozen", "*"], "matches every layer"),
    ],
)
def test_bad_input(cli, arguments, message):
    assert message in cli("estimate", *arguments, code=2).stderr


def test_the_call_lists_the_shardings():
    with pytest.raises(CkptError, match="zero1, zero2, zero3, fsdp"):
        estimate(params="1M", devices=2, sharding="ddp")
