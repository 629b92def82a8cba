"""Inputs of any size for the scaling section, written with TensorFlow, Keras, safetensors and NumPy."""

from functools import cache

import numpy as np

from benchmarks.inputs.large import frozen_chain, save, small_weights, with_graph, write_shards


def small_arrays(count, separator="/"):
    random = np.random.default_rng(0)
    shapes = small_weights(count)
    return {name.replace("/", separator): random.random(shape, np.float32) for name, shape in shapes.items()}


def slices(folder, count):
    """One matrix, cut into a grid of 2 x 2 pieces."""
    import tensorflow as tf

    random = np.random.default_rng(0)
    columns = 50
    rows = count // columns
    places = [f"{2 * rows} {2 * columns} {2 * row},2:{2 * column},2" for row, column in np.ndindex(rows, columns)]
    pieces = [tf.constant(random.random((2, 2), np.float32)) for _ in places]
    prefix = str(folder / "model.ckpt")
    tf.raw_ops.SaveV2(prefix=prefix, tensor_names=["table"] * count, shape_and_slices=places, tensors=pieces)


def v1_checkpoint(folder, count):
    import tensorflow as tf

    arrays = small_arrays(count)
    tensors = [tf.constant(array) for array in arrays.values()]
    tf.raw_ops.Save(filename=str(folder / "model.ckpt"), tensor_names=list(arrays), data=tensors)


def saved_model(folder, layers):
    import tensorflow as tf

    random = np.random.default_rng(0)
    module = tf.Module()
    module.kernels = [tf.Variable(random.random((4, 4), np.float32), name=f"kernel_{n}") for n in range(layers)]

    @tf.function(input_signature=[tf.TensorSpec([None, 4])], autograph=False)
    def serve(x):
        for kernel in module.kernels:
            x = tf.matmul(x, kernel)
        return x

    tf.saved_model.save(module, str(folder), signatures=serve)


def tflite(folder, count):
    """The converter would take minutes, so this uses TensorFlow's classes for the schema."""
    from tensorflow.lite.python import schema_py_generated as schema
    from tensorflow.lite.tools.flatbuffer_utils import write_model

    buffers = [schema.BufferT()]
    tensors = [schema.TensorT(name="x", shape=[1])]
    operators = []
    for name, array in small_arrays(count).items():
        last = len(tensors) - 1
        tensors.append(schema.TensorT(name=name, shape=list(array.shape), buffer=len(buffers)))
        tensors.append(schema.TensorT(name=f"{name}/sum", shape=list(array.shape)))
        buffers.append(schema.BufferT(data=array.ravel().view(np.uint8)))
        operators.append(schema.OperatorT(inputs=[last, last + 1], outputs=[last + 2]))
    graph = schema.SubGraphT(tensors=tensors, operators=operators, inputs=[0], outputs=[len(tensors) - 1])
    add = schema.OperatorCodeT(builtinCode=schema.BuiltinOperator.ADD)
    model = schema.ModelT(version=3, operatorCodes=[add], subgraphs=[graph], buffers=buffers)
    write_model(model, str(folder / "model.tflite"))


@cache
def keras_model(layers):
    """Its layers are side by side, because Keras follows a chain of them by recursion."""
    import keras

    x = keras.Input((4,))
    model = keras.Model(x, keras.layers.Concatenate()([keras.layers.Dense(2)(x) for _ in range(layers)]))
    model.compile(keras.optimizers.Adam(), "mse")
    model.optimizer.build(model.trainable_variables)
    return model


def object_based(folder, layers):
    import tensorflow as tf

    model = keras_model(layers)
    tf.train.Checkpoint(model=model, optimizer=model.optimizer).write(str(folder / "model.ckpt"))


def safetensors(folder, count):
    from safetensors.numpy import save_file

    save_file(small_arrays(count, "."), folder / "model.safetensors")


def listing(folder, count):
    """As inspect_checkpoint prints it."""
    lines = [f"{name} (DT_FLOAT) [{rows},{columns}]\n" for name, (rows, columns) in small_weights(count).items()]
    (folder / "model.txt").write_text("".join(lines))


WRITERS = {
    "pair_bundle": lambda folder, count: save(folder, small_weights(count)),
    "pair_slices": slices,
    "pair_objects": object_based,
    "pair_meta": lambda folder, count: with_graph(folder, count, constant_mib=0, as_text=False),
    "pair_v1": v1_checkpoint,
    "pair_saved_model": saved_model,
    "pair_frozen": lambda folder, count: (folder / "model.pb").write_bytes(frozen_chain(count, 4).SerializeToString()),
    "pair_text_graph": lambda folder, count: (folder / "model.pbtxt").write_text(str(frozen_chain(count, 4))),
    "pair_tflite": tflite,
    "pair_keras": lambda folder, count: keras_model(count).save(folder / "model.keras"),
    "pair_weights_h5": lambda folder, count: keras_model(count).save_weights(folder / "model.weights.h5"),
    "pair_legacy_h5": lambda folder, count: keras_model(count).save(folder / "model.h5", include_optimizer=False),
    "pair_safetensors": safetensors,
    "pair_shards": lambda folder, count: write_shards(folder, small_arrays(30 * count, "."), count),
    "pair_npz": lambda folder, count: np.savez(folder / "model.npz", **small_arrays(count)),
    "pair_listing": listing,
}
