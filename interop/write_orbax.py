"""Writes fixtures/orbax with Orbax, Flax and Optax. Each case has a JSON file with the truth, from the live trees."""

import hashlib
import json
import os
import shutil
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["KERAS_BACKEND"] = "jax"

import jax
import keras
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import nnx

OUT = Path("fixtures/orbax").absolute()
RANDOM = np.random.default_rng(0)


def normal(*shape, dtype="float32"):
    return jax.numpy.asarray(RANDOM.normal(size=shape), dtype)


def leaves(tree):
    pairs = jax.tree_util.tree_leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in pairs}


def trained(optimizer, params):
    """The optimizer's state after one step."""
    gradients = jax.tree.map(lambda weight: normal(*weight.shape, dtype=weight.dtype), params)
    return optimizer.update(gradients, optimizer.init(params), params)[1]


def write_truth(case, tree, optimizer, roles):
    """`roles` has the role of all that lies below each path. The first path that fits decides."""
    rows = {}
    for name, leaf in leaves(tree).items():
        is_key = jax.dtypes.issubdtype(getattr(leaf, "dtype", int), jax.dtypes.prng_key)
        array = np.asarray(jax.random.key_data(leaf) if is_key else leaf)
        role = next(role for path, role in roles.items() if name.startswith(path))
        rows[name] = {
            "dtype": array.dtype.name,
            "shape": array.shape,
            "role": "optimizer" if role == "slot" and not array.shape else role,
            "sha256": hashlib.sha256(array.tobytes()).hexdigest(),
        }
    (OUT / f"{case}.json").write_text(json.dumps({"optimizer": optimizer, "tensors": rows}, indent=1) + "\n")


def train_state(case, name, optimizer, **storage):
    params = {
        "fc.in": {"kernel": normal(24, 20), "bias": normal(20)},
        "head": {"kernel": normal(20, 3, dtype="bfloat16")},
    }
    statistics = {"norm": {"mean": normal(20)}}
    tree = {"step": 7, "params": params, "batch_stats": statistics, "opt_state": trained(optimizer, params)}
    small_chunks = jax.tree.map(lambda _: ocp.SaveArgs(chunk_byte_size=1200), tree)
    checkpointer = ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**storage))
    checkpointer.save(OUT / case, ocp.args.PyTreeSave(tree, save_args=small_chunks))
    roles = {"step": "bookkeeping", "params": "trainable", "batch_stats": "state", "opt_state": "slot"}
    write_truth(case, tree, name, roles)


def manager_run():
    options = ocp.CheckpointManagerOptions(step_prefix="run", step_format_fixed_length=3)
    with ocp.CheckpointManager(OUT / "run", options=options) as manager:
        for step in (9, 10):
            params = {"fc": {"kernel": normal(4, 3)}}
            state = {"step": step, "params": params, "opt_state": trained(optax.sgd(0.1, 0.9), params)}
            tree = {"state": state, "ema": {"fc": {"kernel": normal(4, 3)}}}
            items = {name: ocp.args.StandardSave(item) for name, item in tree.items()}
            manager.save(step, args=ocp.args.Composite(config=ocp.args.JsonSave({"width": 3}), **items))
    roles = {"state/step": "bookkeeping", "state/params": "trainable", "state/opt_state": "slot", "ema": "average"}
    write_truth("run", tree, "sgd", roles)


class Net(nnx.Module):
    def __init__(self, rngs):
        self.fc = nnx.Linear(4, 3, rngs=rngs)
        self.norm = nnx.BatchNorm(3, rngs=rngs)
        self.drop = nnx.Dropout(0.5, rngs=rngs)


def nnx_model():
    model = Net(nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)
    tree = {"model": nnx.state(model), "optimizer": nnx.state(optimizer)}
    ocp.PyTreeCheckpointer().save(OUT / "nnx", tree)
    roles = {"model/drop": "bookkeeping", "model/norm/mean": "state", "model/norm/var": "state"}
    write_truth("nnx", tree, "adam", roles | {"model": "trainable", "optimizer": "slot"})


def keras_callback():
    keras.utils.set_random_seed(0)
    frozen = keras.layers.Dense(3, trainable=False, name="frozen")
    model = keras.Sequential([keras.Input([4]), frozen, keras.layers.Dense(2, name="head")], name="net")
    model.compile(keras.optimizers.AdamW(), "mse")
    callback = keras.callbacks.OrbaxCheckpoint(str(OUT / "keras"), save_on_background=False)
    model.fit(normal(4, 4), normal(4, 2), verbose=0, callbacks=[callback])
    roles = {
        "pytree/trainable_variables": "trainable",
        "pytree/non_trainable_variables": "state",
        "pytree/optimizer_variables": "slot",
        "pytree/metrics_variables": "bookkeeping",
    }
    write_truth("keras", {"pytree": model.get_state_tree()}, "adamw", roles)


def main():
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir(parents=True)
    train_state("ocdbt_zarr2", "adam", optax.adam(0.1))
    train_state("ocdbt_zarr3", "adamw", optax.adamw(0.1), use_zarr3=True)
    train_state("plain_zarr2", "sgd", optax.sgd(0.1, 0.9), use_ocdbt=False)
    train_state("plain_zarr3", "adagrad", optax.adagrad(0.1), use_ocdbt=False, use_zarr3=True)
    manager_run()
    nnx_model()
    keras_callback()
    for marker in OUT.rglob("commit_success.txt"):
        marker.write_text(marker.read_text().replace(f"{OUT}/", ""))


if __name__ == "__main__":
    main()
