"""A trained model in memory, which is the truth that its files are held to."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from tests.random_models.building import MODULES, build, inputs_for, layers_of
from tests.random_models.recipes import Library, OptimizerRecipe, Recipe

_LOSS_SCALE = 8.0


class Weight(NamedTuple):
    """A weight's values at one moment."""

    name: str
    values: np.ndarray


class State(NamedTuple):
    """What a model holds and computes. A SavedModel is only run, so it has no `weights`."""

    outputs: np.ndarray
    weights: list[Weight] | None


class Training(NamedTuple):
    """An optimizer and the variables that it trains."""

    recipe: OptimizerRecipe
    optimizer: Any
    variables: list

    @property
    def inner(self) -> Any:
        return self.optimizer.inner_optimizer if self.recipe.loss_scale else self.optimizer

    def averages(self) -> list[Weight]:
        return values_of(average for average in self.inner._model_variables_moving_average if average is not None)

    def finalize(self) -> None:
        averages = self.inner._model_variables_moving_average
        if all(average is not None for average in averages):
            self.inner.finalize_variable_values(self.variables)
            return
        # A float8 layer's scales have no average. Keras fails on that with TensorFlow; its other backends do this.
        for variable, average in zip(self.variables, averages, strict=True):
            if average is not None:
                variable.assign(average)


def distinct(variables: Iterable) -> list:
    return list({id(variable): variable for variable in variables}.values())


def values_of(variables: Iterable) -> list[Weight]:
    return [Weight(getattr(variable, "path", variable.name), np.array(variable.numpy())) for variable in variables]


def weights_of(model: Any, merges_adapters: bool) -> list[Weight]:
    """The weights as a file holds them. Keras 3's own formats add a LoRA layer's adapters to its kernel."""
    variables = distinct(model.weights)
    if not merges_adapters:
        return values_of(variables)
    merged = []
    for layer in layers_of(model):
        if getattr(layer, "lora_enabled", False):
            store = {}
            layer.save_own_variables(store)
            merged += [Weight(f"{layer.path}/{key}", np.array(values)) for key, values in store.items()]
            own = {id(variable) for variable in layer.weights}
            variables = [variable for variable in variables if id(variable) not in own]
    return values_of(variables) + merged


class Live:
    """A recipe's model after a few updates."""

    def __init__(self, recipe: Recipe) -> None:
        # A seed gives the same names and values, whatever ran before it.
        keras.utils.clear_session(free_memory=False)
        tf_keras.backend.reset_uids()
        MODULES[recipe.library].utils.set_random_seed(recipe.seed)
        self.recipe = recipe
        self.generator = np.random.default_rng(recipe.seed)
        self.inputs = inputs_for(recipe)
        self.model = build(recipe)
        self.trainable = distinct(self.model.trainable_weights)
        self.trainings = self._attach_optimizers()
        self.averaging = [training for training in self.trainings if training.recipe.options.get("use_ema")]
        for training in self.trainings:
            for _ in range(recipe.updates * training.recipe.options.get("gradient_accumulation_steps", 1)):
                training.optimizer.apply_gradients(zip(self._gradients(training), training.variables, strict=True))
        self._twin = None

    @property
    def trained_parameters(self) -> int:
        return sum(math.prod(variable.shape) for variable in self.trainable)

    def state(self, model: Any, merges_adapters: bool) -> State:
        return State(np.array(model(self.inputs, training=False)), weights_of(model, merges_adapters))

    def finalized(self, trainings: list[Training], merges_adapters: bool) -> State:
        """The state after Keras has put these optimizers' averages in place. The model is then put back."""
        before = values_of(self.trainable)
        try:
            for training in trainings:
                training.finalize()
            return self.state(self.model, merges_adapters)
        finally:
            for variable, weight in zip(self.trainable, before, strict=True):
                variable.assign(weight.values)

    def blank_twin(self) -> Any:
        """The same model with wrong values in every weight, to load a file into."""
        if self._twin is None:
            self._twin = build(self.recipe)
        for weight in self._twin.weights:
            weight.assign(np.full_like(weight.numpy(), 3))
        return self._twin

    def _attach_optimizers(self) -> list[Training]:
        """Between them, the optimizers train every trainable weight once."""
        shares = [self.trainable]
        if len(self.recipe.optimizers) == 2 and len(self.trainable) > 1:
            cut = int(self.generator.integers(1, len(self.trainable)))
            shares = [self.trainable[:cut], self.trainable[cut:]]
            if self.generator.random() < 0.5:
                shares.reverse()
        trainings = []
        for recipe, variables in zip(self.recipe.optimizers, shares, strict=False):
            optimizer = self._optimizer(recipe)
            if recipe.attribute == "optimizer":
                self.model.compile(optimizer, "mse")
            else:
                setattr(self.model, recipe.attribute, optimizer)
            if variables:
                trainings.append(Training(recipe, optimizer, variables))
        return trainings

    def _optimizer(self, recipe: OptimizerRecipe) -> Any:
        library = MODULES[self.recipe.library]
        options = dict(recipe.options)
        if self.recipe.library is Library.TF_KERAS:
            # Compiling each update would take seconds.
            options["jit_compile"] = False
        optimizer = getattr(library.optimizers, recipe.name)(**options)
        if recipe.loss_scale:
            return library.mixed_precision.LossScaleOptimizer(optimizer, initial_scale=_LOSS_SCALE)
        return optimizer

    def _gradients(self, training: Training) -> list:
        if not self.recipe.real_gradients:
            return [self._random_gradient(variable) for variable in training.variables]
        with tf.GradientTape() as tape:
            outputs = self.model(self.inputs, training=True)
            targets = self.generator.normal(size=outputs.shape).astype("float32")
            loss = tf.reduce_mean(tf.square(outputs - targets))
        gradients = tape.gradient(loss, training.variables, unconnected_gradients="zero")
        return [tf.convert_to_tensor(gradient) for gradient in gradients]

    def _random_gradient(self, variable: Any) -> tf.Tensor:
        shape = tuple(variable.shape)
        # A float8 layer's scales are replaced by their gradients, and must stay positive.
        if getattr(variable, "overwrite_with_gradient", False):
            return tf.constant(self.generator.uniform(0.5, 1.5, shape), tf.float32)
        return tf.constant(self.generator.normal(size=shape), tf.float32)
