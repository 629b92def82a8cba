"""Builds a recipe's model, with either Keras."""

import json
from dataclasses import asdict
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from tests.random_models.recipes import Kind, Library, Part, Recipe

MODULES = {Library.KERAS_3: keras, Library.TF_KERAS: tf_keras}
BATCH = 5
LENGTH = 3
VOCABULARY = 10


class CustomClasses(NamedTuple):
    """The classes that a model's author would write."""

    affine: type
    tied: type
    subclassed: type


@cache
def custom_classes(library: ModuleType) -> CustomClasses:
    register = library.saving.register_keras_serializable("random_models")

    @register
    class Affine(library.layers.Layer):
        """A vector, a scalar and a vector that never trains, under names that may suggest something else."""

        def __init__(self, weight_names, **options):
            super().__init__(**options)
            self.weight_names = " ".join(weight_names)

        def build(self, shape):
            scale, shift, fixed = self.weight_names.split()
            setattr(self, scale, self.add_weight(name=scale, shape=(shape[-1],), initializer="ones"))
            setattr(self, shift, self.add_weight(name=shift, shape=(), initializer="zeros"))
            setattr(self, fixed, self.add_weight(name=fixed, shape=(shape[-1],), initializer="ones", trainable=False))

        def call(self, x):
            scale, shift, fixed = (getattr(self, name) for name in self.weight_names.split())
            return x * scale * fixed + shift

        def get_config(self):
            return {**super().get_config(), "weight_names": self.weight_names.split()}

    class Transposed(library.layers.Layer):
        """Multiplies by another layer's kernel."""

        def __init__(self, kernel):
            super().__init__()
            self.kernel = kernel

        def call(self, x):
            return tf.matmul(x, self.kernel, transpose_b=True)

    @register
    class Tied(library.layers.Layer):
        """An autoencoder whose halves hold one kernel."""

        def build(self, shape):
            self.encoder = library.layers.Dense(shape[-1], activation="tanh")
            with tf.name_scope(self.encoder.name):
                self.encoder.build(shape)
            self.decoder = Transposed(self.encoder.kernel)

        def call(self, x):
            return self.decoder(self.encoder(x))

    @register
    class Subclassed(library.Model):
        """Holds each part under an attribute, and calls them in turn."""

        def __init__(self, recipe, width, **options):
            super().__init__(**options)
            self.recipe = recipe
            self.width = width
            parts = Part.from_dict(json.loads(recipe)).parts
            self.order = " ".join(part.attribute for part in parts)
            for part, layer in zip(parts, _layers(library, parts, width), strict=True):
                setattr(self, part.attribute, layer)

        def call(self, x):
            return _call_in_turn(library, [getattr(self, name) for name in self.order.split()], x)

        def get_config(self):
            return {"recipe": self.recipe, "width": self.width, "name": self.name, "trainable": self.trainable}

    return CustomClasses(Affine, Tied, Subclassed)


def build(recipe: Recipe) -> Any:
    """The model with all its weights, and no optimizer."""
    model = _make(MODULES[recipe.library], recipe.model, recipe.width)
    model(inputs_for(recipe))
    if recipe.randomised_weights:
        _randomise(model, np.random.default_rng(recipe.seed))
    for layer in layers_of(model):
        if recipe.freezes_after_building and not layer.trainable:
            layer.trainable = False
        if getattr(layer, "quantize_to", None):
            layer.quantize(layer.quantize_to)
    return model


def inputs_for(recipe: Recipe) -> tf.Tensor:
    generator = np.random.default_rng(recipe.seed)
    if _takes_tokens(recipe.model):
        return tf.constant(generator.integers(VOCABULARY, size=(BATCH, LENGTH)), tf.int32)
    return tf.constant(generator.normal(size=(BATCH, LENGTH, recipe.width)), tf.float32)


def layers_of(model: Any) -> list:
    """Every layer at any depth, once. Neither Keras has a public call for this."""
    return list(model._flatten_layers())


def _takes_tokens(model: Part) -> bool:
    return model.parts[0].kind is Kind.EMBEDDING


def _randomise(model: Any, generator: np.random.Generator) -> None:
    for weight in model.weights:
        shape = tuple(weight.shape)
        # A vector may be a variance, which must be positive.
        values = generator.normal(0, 0.4, shape) if len(shape) > 1 else generator.uniform(0.2, 1.5, shape)
        weight.assign(values.astype("float32"))


def _layers(library: ModuleType, parts: list[Part], width: int) -> list:
    layers = []
    for part in parts:
        layers.append(layers[-1] if part.kind is Kind.REPEAT else _make(library, part, width))
    return layers


def _call_in_turn(library: ModuleType, layers: list, x: Any) -> Any:
    for layer in layers:
        x = layer(x, x) if isinstance(layer, library.layers.MultiHeadAttention) else layer(x)
    return x


def _make(library: ModuleType, part: Part, width: int) -> Any:
    made = _model(library, part, width) if part.parts else _layer(library, part, width)
    if part.frozen:
        made.trainable = False
    if part.quantized:
        # Only a built layer can be quantized.
        made.quantize_to = part.quantized
    return made


def _model(library: ModuleType, part: Part, width: int) -> Any:
    if part.kind is Kind.SUBCLASSED:
        return custom_classes(library).subclassed(json.dumps(asdict(part)), width, name=part.name)
    inputs = library.Input((LENGTH,), dtype="int32") if _takes_tokens(part) else library.Input((LENGTH, width))
    layers = _layers(library, part.parts, width)
    # A Sequential gives each layer one input, and attention takes two.
    has_attention = any(each.kind is Kind.ATTENTION for each in part.parts)
    if part.kind is Kind.SEQUENTIAL and not has_attention:
        return library.Sequential([inputs, *layers], name=part.name)
    return library.Model(inputs, _call_in_turn(library, layers, inputs), name=part.name)


def _layer(library: ModuleType, part: Part, width: int) -> Any:
    layers = library.layers
    custom = custom_classes(library)
    options = {"name": part.name}
    if part.lora_rank:
        options["lora_rank"] = part.lora_rank
    makers = {
        Kind.DENSE: lambda: layers.Dense(width, activation="tanh", **options),
        Kind.DENSE_WITHOUT_BIAS: lambda: layers.Dense(width, use_bias=False, **options),
        Kind.EINSUM: lambda: layers.EinsumDense("abc,cd->abd", (LENGTH, width), bias_axes="d", **options),
        Kind.CONVOLUTION: lambda: layers.Conv1D(width, 2, padding="same", **options),
        Kind.LAYER_NORM: lambda: layers.LayerNormalization(**options),
        Kind.BATCH_NORM: lambda: layers.BatchNormalization(**options),
        Kind.DROPOUT: lambda: layers.Dropout(0.1, **options),
        Kind.ATTENTION: lambda: layers.MultiHeadAttention(2, width // 2, **options),
        Kind.AFFINE: lambda: custom.affine(part.weight_names, **options),
        Kind.TIED: lambda: custom.tied(**options),
        Kind.EMBEDDING: lambda: layers.Embedding(VOCABULARY, width, **options),
        Kind.HEAD: lambda: layers.Dense(2, **options),
    }
    return makers[part.kind]()
