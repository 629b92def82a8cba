"""Large inputs, written with TensorFlow, Keras and safetensors."""

import json
import math
import shutil
from pathlib import Path

import numpy as np

HIDDEN = 768


def bert_weights():
    """The shapes of BERT-base."""
    matrices = {"pooler/dense": (HIDDEN, HIDDEN)}
    norms = ["embeddings"]
    for number in range(12):
        layer = f"encoder/layer_{number}"
        attention = ("self/query", "self/key", "self/value", "output/dense")
        matrices |= {f"{layer}/attention/{part}": (HIDDEN, HIDDEN) for part in attention}
        matrices |= {f"{layer}/intermediate/dense": (HIDDEN, 4 * HIDDEN), f"{layer}/output/dense": (4 * HIDDEN, HIDDEN)}
        norms += [f"{layer}/attention/output", f"{layer}/output"]
    tables = {"word": 30522, "position": 512, "token_type": 2}
    shapes = {f"embeddings/{name}_embeddings": (rows, HIDDEN) for name, rows in tables.items()}
    shapes |= {f"{name}/kernel": shape for name, shape in matrices.items()}
    shapes |= {f"{name}/bias": shape[1:] for name, shape in matrices.items()}
    shapes |= {f"{name}/LayerNorm/{part}": (HIDDEN,) for name in norms for part in ("gamma", "beta")}
    return {f"bert/{name}": shape for name, shape in shapes.items()}


def small_weights(count):
    return {f"model/block_{n // 1000}/expert_{n % 1000}/kernel": (2, n % 7 + 1) for n in range(count)}


def save(folder, shapes, adam=True):
    random = np.random.default_rng(0)
    suffixes = ("", "/Adam", "/Adam_1") if adam else ("",)
    values = {name + suffix: random.random(shape, np.float32) for name, shape in shapes.items() for suffix in suffixes}
    if adam:
        values |= {"beta1_power": np.float32(0.9), "beta2_power": np.float32(0.99), "global_step": np.int64(1000)}
    write_bundle(folder / "model.ckpt", values)


def training_run(folder, adam, steps=20, step_bytes=100_000_000):
    """A healthy run, in which every weight moves a little at each step."""
    random = np.random.default_rng(0)
    layers, width = 24, 1024
    rows = step_bytes // (4 * layers * width * (3 if adam else 1))
    shapes = {f"layer_{n}/kernel": (rows, width) for n in range(layers)}
    shapes |= {f"layer_{n}/bias": (width,) for n in range(layers)}
    weights = {name: 0.02 * random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    suffixes = ("/Adam", "/Adam_1") if adam else ()
    slots = {name + suffix: 1e-4 * random.random(shapes[name], np.float32) for name in shapes for suffix in suffixes}
    for step in range(100, 100 * steps + 1, 100):
        for weight in weights.values():
            weight += 1e-3 * (random.random(weight.shape, np.float32) - 0.5)
        write_bundle(folder / f"model.ckpt-{step}", weights | slots | {"global_step": np.int64(step)})


def write_bundle(prefix, values):
    import tensorflow as tf

    tensors = [tf.constant(values[name]) for name in values]
    tf.raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=list(values),
        shape_and_slices=[""] * len(values),
        tensors=tensors,
    )


def with_graph(folder, layers, constant_mib, as_text):
    """A checkpoint of a deep model under Adam, beside a graph that holds a large constant."""
    import tensorflow as tf

    from fixtures.make import dense, tf1_graph, v1

    with tf1_graph() as graph:
        tf.constant(np.random.default_rng(0).random(constant_mib << 18, np.float32))
        x = v1.placeholder(tf.float32, [None, 4])
        for number in range(layers):
            x = tf.nn.relu(dense(x, 4, f"layer_{number}"))
        v1.train.AdamOptimizer().minimize(tf.nn.l2_loss(x))
        saver = v1.train.Saver(save_relative_paths=True)
        with v1.Session() as session:
            session.run(v1.global_variables_initializer())
            saver.save(session, str(folder / "model.ckpt"), write_meta_graph=not as_text)
    if as_text:
        tf.io.write_graph(graph.as_graph_def(add_shapes=True), str(folder), "graph.pbtxt")


def large_keras(folder):
    import keras

    keras.Sequential([keras.Input((4096,)), *(keras.layers.Dense(4096) for _ in range(16))]).save(
        folder / "model.keras"
    )


def store(folder):
    """1,000 copies of a fixture's step, in 20 runs."""
    for number in range(1000):
        run = folder / f"run_{number // 50}"
        run.mkdir(exist_ok=True)
        for file in (Path(__file__).parents[2] / "fixtures" / "run").glob("model.ckpt-100.*"):
            shutil.copy(file, run / file.name.replace("100", str(number % 50), 1))


def write_shards(folder, tensors, count):
    from safetensors.numpy import save_file

    names = list(tensors)
    per_shard = math.ceil(len(names) / count)
    files = {}
    for number, start in enumerate(range(0, len(names), per_shard), 1):
        file = f"model-{number:05}-of-{count:05}.safetensors"
        shard = {name: tensors[name] for name in names[start : start + per_shard]}
        save_file(shard, folder / file)
        files |= dict.fromkeys(shard, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))


def mixture_of_experts(folder):
    """The names of DeepSeek-V3's experts and norms, with tiny tensors."""
    from ml_dtypes import float8_e4m3fn

    random = np.random.default_rng(0)
    projections = [f"mlp.experts.{n}.{kind}_proj" for n in range(256) for kind in ("gate", "up", "down")]
    tensors = {}
    for number in range(61):
        layer = f"model.layers.{number}"
        tensors[f"{layer}.input_layernorm.weight"] = random.random(56, np.float32)
        tensors[f"{layer}.post_attention_layernorm.weight"] = random.random(56, np.float32)
        for name in projections:
            tensors[f"{layer}.{name}.weight"] = random.random((16, 56), np.float32).astype(float8_e4m3fn)
            tensors[f"{layer}.{name}.weight_scale_inv"] = random.random((1, 2), np.float32)
    write_shards(folder, tensors, 163)


def gibibyte_of(folder, dtype):
    """128 matrices of 8 MiB."""
    import ml_dtypes  # noqa: F401 (it adds bfloat16 to NumPy)
    from safetensors.numpy import save_file

    random = np.random.default_rng(0)
    shape = (4096 // np.dtype(dtype).itemsize, 2048)
    tensors = {
        f"model.layers.{number}.weight": (0.02 * random.standard_normal(shape, np.float32)).astype(dtype)
        for number in range(128)
    }
    save_file(tensors, folder / "model.safetensors")


def frozen_chain(layers, width):
    """A GraphDef that multiplies its input by one constant matrix after another."""
    import tensorflow as tf

    random = np.random.default_rng(0)
    graph = tf.compat.v1.GraphDef()
    float32 = tf.compat.v1.AttrValue(type=tf.float32.as_datatype_enum)
    last = graph.node.add(name="x", op="Placeholder", attr={"dtype": float32})
    for number in range(layers):
        value = tf.compat.v1.AttrValue(tensor=tf.make_tensor_proto(random.random((width, width), np.float32)))
        kernel = graph.node.add(name=f"layer_{number}/kernel", op="Const", attr={"dtype": float32, "value": value})
        inputs = [last.name, kernel.name]
        last = graph.node.add(name=f"layer_{number}/MatMul", op="MatMul", input=inputs, attr={"T": float32})
    return graph


def unfrozen(folder):
    """A checkpoint with its graph and 256 MiB of weights."""
    import tensorflow as tf

    from fixtures.make import tf1_graph, v1

    with tf1_graph():
        x = v1.placeholder(tf.float32, [None, 1024], "x")
        for number in range(64):
            x = tf.matmul(x, v1.get_variable(f"layer_{number}/kernel", [1024, 1024]))
        tf.identity(x, "output")
        with v1.Session() as session:
            session.run(v1.global_variables_initializer())
            v1.train.Saver(save_relative_paths=True).save(session, str(folder / "model.ckpt"))


WRITERS = {
    "bert": lambda folder: save(folder, bert_weights()),
    "wide": lambda folder: save(folder, small_weights(33_333)),
    "wide10": lambda folder: save(folder, small_weights(333_333)),
    "embedding": lambda folder: save(folder, {"embedding/table": (1 << 22, 128)}, adam=False),
    "moe": mixture_of_experts,
    "f32": lambda folder: gibibyte_of(folder, "float32"),
    "bf16": lambda folder: gibibyte_of(folder, "bfloat16"),
    "f16": lambda folder: gibibyte_of(folder, "float16"),
    "meta": lambda folder: with_graph(folder, 100, 300, as_text=False),
    "pbtxt": lambda folder: with_graph(folder, 100, 10, as_text=True),
    "frozen": lambda folder: (folder / "model.pb").write_bytes(frozen_chain(125, 1024).SerializeToString()),
    "unfrozen": unfrozen,
    "keras": large_keras,
    "store": store,
    "run": lambda folder: training_run(folder, adam=True),
    "run_weights": lambda folder: training_run(folder, adam=False),
}
