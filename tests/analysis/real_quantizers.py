"""Small models of several kinds, and what the real tools make of them: (bytes, relative error)."""

import numpy as np


def _mlp(keras, layers):
    first = x = keras.Input((300,), batch_size=1)
    # The third kernel has exactly as many elements as TFLite's threshold, and the last two have fewer.
    for units in (832, 32, 32, 7, 3):
        x = layers.Dense(units, activation="relu")(x)
    return first, x


def _cnn(keras, layers):
    first = x = keras.Input((16, 16, 3), batch_size=1)
    for filters in (32, 128, 256):
        x = layers.Conv2D(filters, 3, padding="same", use_bias=filters == 128)(x)
        x = layers.ReLU()(layers.BatchNormalization()(x))
        x = layers.DepthwiseConv2D(3, padding="same", use_bias=False)(x)
        x = layers.ReLU()(layers.BatchNormalization()(x))
    x = layers.SeparableConv2D(128, 3, activation="relu")(x)
    x = layers.Conv2DTranspose(32, 3, activation="relu")(x)
    x = layers.Conv1D(64, 3, activation="relu")(layers.Reshape((-1, 32))(x))
    return first, layers.Dense(100)(layers.GlobalAveragePooling1D()(x))


def _transformer(keras, layers):
    first = keras.Input((12,), batch_size=1, dtype="int32")
    x = layers.Embedding(1500, 160, name="tokens")(first)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 40)(x, x))
    x = x + layers.MultiHeadAttention(2, 16, use_bias=False)(x, x)
    wide = layers.Dense(320, activation="relu")(x)
    x = layers.LayerNormalization()(x + layers.EinsumDense("abc,cd->abd", (12, 160), bias_axes="d")(wide))
    return first, layers.Dense(11)(x)


def _recurrent(keras, layers):
    first = keras.Input((3,), batch_size=1, dtype="int32")
    x = layers.LSTM(192, return_sequences=True, unroll=True)(layers.Embedding(1000, 64)(first))
    return first, layers.Dense(200)(layers.GRU(96, unroll=True)(x))


def _reversible(keras, layers):
    first = keras.Input((5,), batch_size=1, dtype="int32")
    untied = layers.ReversibleEmbedding(1000, 151, tie_weights=False)
    return first, untied(untied(first) + layers.ReversibleEmbedding(1000, 151)(first), reverse=True)


MODELS = {"mlp": _mlp, "cnn": _cnn, "transformer": _transformer, "recurrent": _recurrent, "reversible": _reversible}


def build(kind):
    """With long tails and uneven channels, so that a scale along the wrong axis shows."""
    import keras

    model = keras.Model(*MODELS[kind](keras, keras.layers))
    random = np.random.default_rng(0)
    for weight in model.weights:
        if weight.name in ("gamma", "moving_variance"):
            weight.assign(np.ones(weight.shape))
        else:
            weight.assign(0.1 * random.standard_t(5, weight.shape) * random.lognormal(0, 0.7, weight.shape[-1]))
    return model


def squares(values):
    return float(np.square(values, dtype=np.float64).sum())


def by_keras(model, mode):
    """This quantizes the model in place. The real values are what its layers then compute with."""
    layers = list(model._flatten_layers())
    norm = sum(squares(weight.numpy()) for weight in model.weights)
    before = {weight.path: weight.numpy() for weight in model.weights}
    model.quantize(mode)
    error = 0
    for layer in layers:
        for weight in layer._trainable_variables + layer._non_trainable_variables:
            if weight.dtype == "int8" and weight.path in before:
                original = before[weight.path]
                error += squares(_keras_values(layer, weight.name, original.shape) - original)
    return sum(weight.numpy().nbytes for weight in model.weights), (error / norm) ** 0.5


def _keras_values(layer, name, shape):
    import keras

    codes = getattr(layer, name if name == "reverse_embeddings" else f"_{name}").numpy()
    scale = getattr(layer, f"{name}_scale").numpy()
    if layer.quantization_mode == "int8":
        return codes / (scale[:, None] if name == "embeddings" else scale)
    group = layer.g_idx.numpy().astype(int)
    packed_axis = 0 if name == "reverse_embeddings" else 1
    length = scale.shape[1] if name == "kernel" else len(group)
    codes = np.asarray(keras.quantizers.unpack_int4(codes, length, axis=packed_axis), np.float32)
    zero = getattr(layer, f"{name}_zero").numpy()
    axis = 1 if name == "embeddings" else 0
    return ((codes - zero.take(group, axis)) * scale.take(group, axis)).reshape(shape)


def by_tflite(model, folder):
    """The bytes are the file's buffers, scales and zero points. Each int8 tensor is paired with the nearest weight."""
    import tensorflow as tf
    from tensorflow.lite.python import schema_py_generated as schema

    model.export(str(folder / "exported"), verbose=False)

    def convert(*optimizations):
        converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "exported"))
        converter.optimizations = list(optimizations)
        file = schema.ModelT.InitFromPackedBuf(converter.convert())
        tensors = {tensor.buffer: tensor for graph in file.subgraphs for tensor in graph.tensors}
        stored = [(tensor, file.buffers[number].data) for number, tensor in tensors.items()]
        return [(tensor, data) for tensor, data in stored if data is not None]

    floats = [data.view("f4") for tensor, data in convert() if tensor.type == schema.TensorType.FLOAT32]
    size = error = 0
    for tensor, data in convert(tf.lite.Optimize.DEFAULT):
        size += len(data)
        if tensor.type == schema.TensorType.INT8:
            scales = tensor.quantization
            size += scales.scale.nbytes + scales.zeroPoint.nbytes
            shape = [-1 if axis == scales.quantizedDimension else 1 for axis in range(len(tensor.shape))]
            values = (data.view("i1").reshape(tensor.shape) * scales.scale.reshape(shape)).ravel()
            error += min(squares(values - original) for original in floats if original.size == values.size)
    return size, (error / sum(squares(weight.numpy()) for weight in model.weights)) ** 0.5


def by_gguf(tensors, scheme):
    """The tensors are laid out as GGUF has them, with the inputs last."""
    import gguf

    size = error = 0
    for values in tensors:
        kind = gguf.GGMLQuantizationType[scheme.upper() if values.ndim > 1 else "F32"]
        try:
            stored = gguf.quantize(values, kind)
        except gguf.QuantError:
            kind = gguf.GGMLQuantizationType.F16
            stored = gguf.quantize(values, kind)
        size += stored.nbytes
        error += squares(gguf.dequantize(stored, kind) - values)
    return size, (error / sum(map(squares, tensors))) ** 0.5
