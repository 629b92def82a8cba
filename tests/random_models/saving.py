"""The formats that a live model is saved in, and how its own library loads each."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tests.random_models.building import MODULES
from tests.random_models.live import Live, State
from tests.random_models.recipes import Library, Recipe

Loader = Callable[[Live, Path, bool], State]
_GIGABYTE = 1024**3


class Format(NamedTuple):
    """A way to save a model. Copies are loaded with the first of `loaders` that can load the untouched file."""

    name: str
    file_name: str
    save: Callable[[Live, Path], Any]
    loaders: tuple[Loader, ...]
    merges_adapters: bool = False


def _save_model(live: Live, path: Path) -> None:
    live.model.save(str(path))


def _save_folder(live: Live, path: Path) -> None:
    live.model.save(str(path), zipped=False)


def _save_weights(live: Live, path: Path) -> None:
    live.model.save_weights(str(path))


def _save_shards(live: Live, path: Path) -> None:
    largest = max((weight.numpy().nbytes for weight in live.model.weights), default=0)
    live.model.save_weights(str(path), max_shard_size=(2 * largest + 64) / _GIGABYTE)


def _save_checkpoint(live: Live, path: Path) -> None:
    optimizers = {training.recipe.attribute: training.optimizer for training in live.trainings}
    tf.train.Checkpoint(model=live.model, **optimizers).write(str(path))


def _export(live: Live, path: Path) -> None:
    signature = [tf.TensorSpec(live.inputs.shape, live.inputs.dtype)]
    live.model.export(str(path), verbose=False, input_signature=signature)


def _load_model(live: Live, path: Path, merges_adapters: bool) -> State:
    return live.state(MODULES[live.recipe.library].models.load_model(str(path)), merges_adapters)


def _load_uncompiled(live: Live, path: Path, merges_adapters: bool) -> State:
    return live.state(MODULES[live.recipe.library].models.load_model(str(path), compile=False), merges_adapters)


def _load_weights(live: Live, path: Path, merges_adapters: bool) -> State:
    twin = live.blank_twin()
    status = twin.load_weights(str(path))
    # TensorFlow's format would warn of the optimizer that the twin lacks.
    if status is not None:
        status.expect_partial()
    return live.state(twin, merges_adapters)


def _load_checkpoint(live: Live, path: Path, merges_adapters: bool) -> State:
    twin = live.blank_twin()
    tf.train.Checkpoint(model=twin).read(str(path)).expect_partial()
    return live.state(twin, merges_adapters)


def _load_saved_model(live: Live, path: Path, merges_adapters: bool) -> State:
    loaded = tf.saved_model.load(str(path))
    signature = loaded.signatures["serving_default"]
    (input_name,) = signature.structured_input_signature[1]
    (outputs,) = signature(**{input_name: live.inputs}).values()
    return State(np.array(outputs), None)


_WHOLE_MODEL = (_load_model, _load_uncompiled, _load_weights)
_SHARED = (
    Format(".keras", "model.keras", _save_model, _WHOLE_MODEL, merges_adapters=True),
    Format(".weights.h5", "model.weights.h5", _save_weights, (_load_weights,), merges_adapters=True),
    Format("legacy .h5", "model.h5", _save_model, _WHOLE_MODEL),
    Format("tf.train.Checkpoint", "model.ckpt", _save_checkpoint, (_load_checkpoint,)),
)
_FORMATS = {
    Library.KERAS_3: (
        *_SHARED,
        Format("unzipped folder", "model", _save_folder, _WHOLE_MODEL, merges_adapters=True),
        Format("sharded weights", "model.weights.json", _save_shards, (_load_weights,), merges_adapters=True),
    ),
    Library.TF_KERAS: (
        *_SHARED,
        Format("legacy .h5 weights", "weights.h5", _save_weights, (_load_weights,)),
        Format("TF-format weights", "weights.ckpt", _save_weights, (_load_weights,)),
    ),
}
_SAVED_MODEL = {
    Library.KERAS_3: Format("SavedModel", "model", _export, (_load_saved_model,)),
    Library.TF_KERAS: Format("SavedModel", "model", _save_model, (_load_saved_model,)),
}


def formats_for(recipe: Recipe) -> list[Format]:
    formats = list(_FORMATS[recipe.library])
    if recipe.saved_model:
        formats.append(_SAVED_MODEL[recipe.library])
    return formats
