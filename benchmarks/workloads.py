"""The large inputs of the benchmarks, written with TensorFlow: python -m benchmarks.workloads FOLDER NAME..."""

import shutil
import sys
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
        for file in (Path(__file__).parent.parent / "fixtures" / "run").glob("model.ckpt-100.*"):
            shutil.copy(file, run / file.name.replace("100", str(number % 50), 1))


WORKLOADS = {
    "bert": lambda folder: save(folder, bert_weights()),
    "wide": lambda folder: save(folder, small_weights(33_333)),
    "wide10": lambda folder: save(folder, small_weights(333_333)),
    "embedding": lambda folder: save(folder, {"embedding/table": (1 << 22, 128)}, adam=False),
    "meta": lambda folder: with_graph(folder, 100, 300, as_text=False),
    "pbtxt": lambda folder: with_graph(folder, 100, 10, as_text=True),
    "keras": large_keras,
    "store": store,
    "run": lambda folder: training_run(folder, adam=True),
    "run_weights": lambda folder: training_run(folder, adam=False),
}


def write_all(workloads):
    """Those that the command line names."""
    for name in sys.argv[2:]:
        partial = Path(sys.argv[1], f"{name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        workloads[name](partial)
        partial.rename(partial.with_name(name))


if __name__ == "__main__":
    write_all(WORKLOADS)
