"""What we read from Orbax, held to Optax's live states, and what we export, loaded by Flax."""

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import linen, nnx, traverse_util
from flax.training.train_state import TrainState

from ckptinspect import export, scan

PARAMS = {"fc": {"kernel": np.ones((130, 140), "float32"), "bias": np.ones(140, "float32")}}
SCHEDULE = optax.linear_schedule(0.1, 0.0, 10)
OPTIMIZERS = [
    ("adam", optax.adam(SCHEDULE)),
    ("adam", optax.MultiSteps(optax.amsgrad(0.1), 2)),
    ("adamw", optax.adamw(SCHEDULE, mask={"fc": {"kernel": True, "bias": False}})),
    ("adamw", optax.inject_hyperparams(optax.adamw)(0.1)),
    ("lamb", optax.lamb(0.1)),
    ("lion", optax.lion(0.1)),
    ("rmsprop", optax.rmsprop(0.1, centered=True, momentum=0.9)),
    ("adadelta", optax.adadelta(0.1)),
    ("adafactor", optax.adafactor(0.1, momentum=0.9)),
]


def saved(tree, tmp_path):
    ocp.PyTreeCheckpointer().save(tmp_path / "ckpt", tree)
    return tmp_path / "ckpt"


def exported(tree, tmp_path):
    export(saved(tree, tmp_path), tmp_path / "out.npz")
    return traverse_util.unflatten_dict(dict(np.load(tmp_path / "out.npz")), sep="/")


@pytest.mark.parametrize(("name", "optimizer"), OPTIMIZERS)
def test_optimizers_are_named_and_their_slots_have_owners(name, optimizer, tmp_path):
    state = optimizer.init(PARAMS)
    checkpoint = scan(saved({"params": PARAMS, "opt_state": state}, tmp_path))
    slots = checkpoint.select(roles="slot")
    assert checkpoint.optimizers == (name,)
    assert len(slots) == sum(np.ndim(leaf) > 0 for leaf in jax.tree.leaves(state))
    assert all(slot.slot_of == "params/fc/" + slot.name.rpartition("/")[2] for slot in slots)


def test_linen_applies_what_we_export(tmp_path):
    model = linen.Sequential([linen.Dense(3), linen.Dense(2)])
    inputs = np.ones((1, 4), "float32")
    variables = model.init(jax.random.key(0), inputs)
    state = TrainState.create(apply_fn=model.apply, params=variables, tx=optax.adam(0.1))
    assert np.array_equal(model.apply(exported({"state": state}, tmp_path), inputs), model.apply(variables, inputs))


def test_nnx_takes_what_we_export(tmp_path):
    model, other = (nnx.Linear(4, 3, rngs=nnx.Rngs(seed)) for seed in (0, 1))
    optimizer = nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)
    nnx.update(other, exported({"model": nnx.state(model), "optimizer": nnx.state(optimizer)}, tmp_path))
    assert np.array_equal(other.kernel[...], model.kernel[...])
