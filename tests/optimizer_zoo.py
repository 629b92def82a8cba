"""A small model saved with each optimizer that TensorFlow and Keras ship, and the truth from the live objects."""

import inspect
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from fixtures.make import dense, tf1_graph, v1
from tests.support import save_graph

MODULES = {
    "tf1": v1.train,
    "keras2-legacy": tf_keras.optimizers.legacy,
    "keras2": tf_keras.optimizers,
    "keras3": keras.optimizers,
}
CONTAINERS = {
    "tf1": ["ckpt"],
    "keras2-legacy": ["ckpt", "h5"],
    "keras2": ["ckpt", "keras", "h5"],
    "keras3": ["ckpt", "keras"],
}
_WRAPPERS = ("Optimizer", "LossScaleOptimizer", "SyncReplicasOptimizer", "MultiOptimizer")
_VARIANTS = {"momentum": 0.9, "amsgrad": True, "centered": True}


class Choice(NamedTuple):
    style: str
    name: str
    options: dict

    @property
    def spelling(self):
        return "+".join([self.name, *(option for option in self.options if option in _VARIANTS)])

    def __str__(self):
        return f"{self.style}-{'+'.join([self.name, *self.options])}"


def every_choice():
    for style, module in MODULES.items():
        for name, kind in sorted(vars(module).items()):
            if inspect.isclass(kind) and issubclass(kind, module.Optimizer) and name not in _WRAPPERS:
                yield Choice(style, name, {})
                parameters = inspect.signature(kind).parameters
                for option in _VARIANTS.keys() & parameters.keys() if name not in ("MomentumOptimizer", "Muon") else ():
                    yield Choice(style, name, {option: _VARIANTS[option]})


CHOICES = sorted(every_choice(), key=str)


def _save_graph(choice, folder, with_optimizer):
    with tf1_graph():
        step = v1.train.create_global_step()
        x = tf.nn.embedding_lookup(v1.get_variable("embedding", [7, 4]), v1.placeholder(tf.int32, [None]))
        x = dense(dense(x * v1.get_variable("fixed", [4], trainable=False), 4, "a"), 4, "b")
        weights = v1.trainable_variables()
        if with_optimizer:
            required = {"MomentumOptimizer": [0.9], "AdagradDAOptimizer": [step]}.get(choice.name, [])
            getattr(v1.train, choice.name)(0.1, *required, **choice.options).minimize(tf.nn.l2_loss(x), step)
        return save_graph(folder), weights, len(weights) + 1


def _save_keras(choice, folder, container, with_optimizer, wrap):
    library = keras if choice.style == "keras3" else tf_keras
    layers = library.layers
    stack = [layers.Embedding(7, 4, name="embedding"), layers.Dense(4, name="a"), layers.Dense(4, name="b")]
    model = library.Sequential([library.Input((3,), dtype="int32"), *stack, layers.Conv1D(5, 2, name="c")])
    objects = {"model": model}
    if with_optimizer:
        optimizer = objects["optimizer"] = wrap(library, getattr(MODULES[choice.style], choice.name)(**choice.options))
        model.compile(optimizer, "mse")
        weights = model.trainable_variables
        optimizer.apply_gradients([(tf.ones(w.shape) * 0.01, w) for w in weights])
    path = str(folder / f"model.{container}")
    tf.train.Checkpoint(**objects).write(path) if container == "ckpt" else model.save(path)
    return path, model.trainable_variables, len(model.weights)


def save_with(choice, folder, container, with_optimizer=True, wrap=lambda library, optimizer: optimizer):
    """The path, the trained weights' shapes, and the number of weights."""
    folder = folder / ("trained" if with_optimizer else "bare")
    folder.mkdir()
    if choice.style == "tf1":
        path, trained, count = _save_graph(choice, folder, with_optimizer)
    else:
        path, trained, count = _save_keras(choice, folder, container, with_optimizer, wrap)
    return path, sorted(tuple(np.array(weight.shape, int)) for weight in trained), count
