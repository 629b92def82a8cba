"""Each rule has a case that makes it fire, and a near miss that must not."""

import json
import pickle
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from ckptinspect import audit, strip
from ckptinspect.model import dtypes, limits
from ckptinspect.rules import BASELINE_RULES, INTEGRITY_RULES, Rule
from fixtures.make import dense, tf1_graph, v1
from tests.checks.pickles import naming, with_pickle
from tests.support import EVERY_FIXTURE, FIXTURES, RUN, copied, noise, save, save_graph, shard_of

CASES = {}


def case(rule, **policy):
    def register(make):
        CASES[f"{rule}, {make.__name__.strip('_')}"] = rule, make, policy
        return make

    return register


def tensors(folder, **named):
    return save(folder / "model", {name.replace("__", "/"): value for name, value in named.items()})


def model_graph(folder, build):
    with tf1_graph():
        build(v1.placeholder(tf.float32, [None, 3], "x"))
        return save_graph(folder)


def with_config(folder, edit):
    with zipfile.ZipFile(FIXTURES / "keras3/model.keras") as old, zipfile.ZipFile(folder / "m.keras", "w") as new:
        config = json.loads(old.read("config.json"))
        edit(config["config"]["layers"][1]["config"])
        for name in old.namelist():
            new.writestr(name, json.dumps(config) if name == "config.json" else old.read(name))
    return folder / "m.keras"


@case("non-finite")
def a_nan(folder, bad):
    return tensors(folder, w=[1.0, np.nan if bad else 3e38])


@case("negative-variance")
def a_variance(folder, bad):
    return tensors(folder, bn__moving_variance=[1.0, -1e-3 if bad else 0.0], bn__moving_mean=[-1.0, 2.0])


@case("missing-variable")
def a_lost_key(folder, bad):
    model_graph(folder, lambda x: dense(x, 2, "fc"))
    return save(folder / "model.ckpt", {"fc/weights": noise(3, 2), "fc/bias" if bad else "fc/biases": noise(2)})


@case("missing-variable")
def a_lost_dataset(folder, bad):
    with h5py.File(copied("keras2/model.h5", folder), "r+") as store:
        store.pop("model_weights/head/head/bias:0" if bad else "absent", None)
    return folder / "keras2/model.h5"


@case("shape-mismatch")
def another_shape(folder, bad):
    model_graph(folder, lambda x: dense(x, 2, "fc"))
    return save(folder / "model.ckpt", {"fc/weights": noise(3, 2), "fc/biases": noise(2 + bad)})


@case("budget", max_bytes="1 kB")
def too_many_bytes(folder, bad):
    return tensors(folder, w=noise(300 if bad else 100))


@case("budget", scopes={"a": {"max-params": 10}})
def too_many_parameters_in_a_scope(folder, bad):
    return tensors(folder, a__w=noise(10 + bad), ab__w=noise(50))


@case("budget", max_overhead=1.0)
def too_much_overhead(folder, bad):
    return RUN if bad else strip(RUN, folder / "model").out


@case("forbidden-dtype", allowed_dtypes=["float32"])
def a_dtype(folder, bad):
    return tensors(folder, w=noise(2).astype("f2" if bad else "f4"), global_step=np.int64(1))


@case("required-name", require=["head/*"])
def no_head(folder, bad):
    return tensors(folder, **{"body__w" if bad else "head__w": noise(2)})


@case("forbidden-name", forbid=["*secret*"])
def a_secret(folder, bad):
    return tensors(folder, **{"a__secret__w" if bad else "a__w": noise(2)})


@case("optimizer-state")
def adam(folder, bad):
    return RUN if bad else strip(RUN, folder / "model").out


@case("averaged-weights")
def averages(folder, bad):
    return strip(FIXTURES / "averaged", folder / "model", ema="keep" if bad else "use").out


@case("stale-batch-norm")
def fresh_statistics(folder, bad):
    return tensors(folder, bn__moving_mean=[0.0, 0.0], bn__moving_variance=[1.0, 1.0], global_step=np.int64(9 * bad))


@case("constant-weights")
def zeros(folder, bad):
    blank = np.zeros((3, 3), np.float32)
    return tensors(folder, w=blank if bad else noise(3, 3), w__Adam=blank, w__Adam_1=blank, bias=blank[0])


@case("stale-state")
def a_moved_folder(folder, bad):
    (folder / "checkpoint").write_text(f'model_checkpoint_path: "{"/gone/" * bad}model"')
    return tensors(folder, w=noise(2)).parent


@case("wrong-suffix")
def hdf5_named_like_an_archive(folder, bad):
    return copied("keras2/model.h5", folder).rename(folder / ("m.keras" if bad else "m.hdf5"))


@case("outside-reference")
def a_saved_model_as_a_layer(folder, bad):
    layer = {"class_name": "TFSMLayer" if bad else "ReLU", "config": {"name": "inner", "filepath": "elsewhere"}}
    return with_config(folder, lambda config: config.update(activation=layer))


@case("swollen-meta")
def a_big_constant(folder, bad):
    return model_graph(folder, lambda x: tf.Variable(noise(600 if bad else 60, 600)))


@case("swollen-meta")
def many_savers(folder, bad):
    return model_graph(folder, lambda x: [dense(x, 2, "fc"), *(v1.train.Saver() for _ in range(5 if bad else 1))])


@case("unsafe-op")
def python(folder, bad):
    return model_graph(
        folder, lambda x: dense(tf.ensure_shape(v1.py_func(abs, [x], x.dtype), x.shape) if bad else x, 2, "fc")
    )


@case("unsafe-op")
def a_file_in_a_nested_function(folder, bad):
    module = tf.Module()
    module.w = tf.Variable(1.0)
    inner = tf.function(lambda name: tf.io.read_file(name) if bad else name)
    module.call = tf.function(
        lambda name: tf.cond(module.w > 0, lambda: inner(name), lambda: name), [tf.TensorSpec([], tf.string)]
    )
    tf.saved_model.save(module, str(folder))
    return folder


def nested_lambda(library, path, bad):
    inner = library.Sequential([library.layers.Lambda(lambda x: x * 2) if bad else library.layers.ReLU()])
    library.Sequential([library.Input((2,)), inner, library.layers.Dense(1)]).save(str(path))
    return path


@case("lambda-layer")
def in_keras_3(folder, bad):
    return nested_lambda(keras, folder / "m.keras", bad)


@case("lambda-layer")
def in_legacy_hdf5(folder, bad):
    return nested_lambda(tf_keras, folder / "m.h5", bad)


@case("lambda-layer")
def in_a_saved_model(folder, bad):
    return nested_lambda(tf_keras, folder / "m", bad)


@case("outside-reference")
def a_module(folder, bad):
    function = {
        "module": "os" if bad else "keras.activations",
        "class_name": "function",
        "config": "getcwd" if bad else "relu",
    }
    return with_config(folder, lambda layer: layer.update(activation=function))


@case("outside-reference")
def a_link(folder, bad):
    with h5py.File(copied("keras3/model.weights.h5", folder), "r+") as store:
        store["layers/more"] = h5py.ExternalLink("other.h5", "/") if bad else h5py.SoftLink("/layers/dense")
    return folder / "keras3/model.weights.h5"


@case("training-ops")
def fixed_dropout(folder, bad):
    return model_graph(
        folder, lambda x: dense(tf.nn.dropout(x, 0.5 if bad else v1.placeholder_with_default(0.0, [])), 2, "fc")
    )


@case("training-ops")
def an_update_behind_a_control_edge(folder, bad):
    def build(x):
        tick = v1.assign_add(v1.train.create_global_step(), 1)
        with tf.control_dependencies([tick] * bad):
            tf.identity(dense(x, 2, "fc"), "output")

    return model_graph(folder, build)


@case("training-switch")
def is_training(folder, bad):
    return RUN if bad else FIXTURES / "averaged"


@case("no-input")
def a_queue(folder, bad):
    return model_graph(
        folder, lambda x: dense(v1.FIFOQueue(9, [x.dtype], [[3]]).dequeue_many(2) if bad else x, 2, "fc")
    )


@case("uninitialized-table")
def a_table_frozen_without_its_initializer(folder, bad):
    with tf.Graph().as_default() as graph:
        table = v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), 0)
        tf.identity(table.lookup(v1.placeholder(tf.string, [None])), "ids")
        kept = ["ids", *[v1.tables_initializer().name] * (not bad)]
    return tf.io.write_graph(v1.graph_util.extract_sub_graph(graph.as_graph_def(), kept), str(folder), "a.pb", False)


def edited_graph(folder, edit):
    with tf.Graph().as_default() as graph:
        tf.nn.relu(v1.placeholder(tf.float32, [None], "x"), "y")
    graph_def = graph.as_graph_def()
    edit(graph_def.node[-1])
    return tf.io.write_graph(graph_def, str(folder), "a.pb", False)


@case("invalid-graph")
def a_missing_node(folder, bad):
    return edited_graph(folder, lambda node: node.input.append("^gone" if bad else "^x"))


@case("unknown-op")
def a_custom_op(folder, bad):
    return edited_graph(folder, lambda node: setattr(node, "op", "Addons>Mish" if bad else "Elu"))


@case("frozen-size")
def past_the_limit(folder, bad):
    return model_graph(folder, lambda x: dense(x, 30_000 if bad else 2, "fc"))


@case("float64-weights")
def doubles(folder, bad):
    return tensors(folder, w=noise(3).astype("f8" if bad else "f4"))


@case("huge-weights")
def a_kernel_that_blew_up(folder, bad):
    return tensors(folder, fc__kernel=noise(4, 4) * (3e4 if bad else 500))


@case("float16-overflow")
def large_values(folder, bad):
    return tensors(folder, w=[1.0, -70_000.0 if bad else -65_504.0])


@case("duplicate-tensor")
def twins(folder, bad):
    return tensors(folder, a=noise(300, 300), b=noise(300, 300)[:: 1 if bad else -1])


@case("lambda-layer")
def a_model_in_a_folder(folder, bad):
    layer = keras.layers.Lambda(lambda x: x * 2) if bad else keras.layers.ReLU()
    keras.Sequential([keras.Input((2,)), layer, keras.layers.Dense(2)]).save(folder / "model", zipped=False)
    return folder / "model"


@case("unsafe-op")
def a_file_that_is_no_asset(folder, bad):
    (folder / "words.txt").write_text("a\nb\n")
    model = tf.Module()
    model.table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(str(folder / "words.txt"), tf.string, -2, tf.int64, -1), -1
    )

    @tf.function
    def fill(path):
        table = tf.raw_ops.HashTableV2(key_dtype=tf.int64, value_dtype=tf.string, shared_name="other")
        tf.raw_ops.InitializeTableFromTextFileV2(table_handle=table, filename=path, key_index=-1, value_index=-2)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def serve(words):
        if bad:
            fill(tf.constant("elsewhere.txt"))
        return model.table.lookup(words)

    tf.saved_model.save(model, str(folder / "model"), signatures=serve)
    return folder / "model"


@case("unsafe-op")
def a_cache(folder, bad):
    def build(x):
        data = v1.data.Dataset.from_tensor_slices(x).cache("cached" if bad else "")
        dense(v1.data.make_initializable_iterator(data.batch(2)).get_next(), 2, "fc")

    return model_graph(folder, build)


@case("constant-weights")
def the_states_of_an_rnn(folder, bad):
    layer = tf_keras.layers.SimpleRNN(3, stateful=True, kernel_initializer="zeros" if bad else "glorot_uniform")
    tf_keras.Sequential([tf_keras.Input((2, 2), batch_size=2), layer]).save(folder / "model")
    return folder / "model"


@case("unsafe-pickle")
def a_command(folder, bad):
    return with_pickle(folder, naming("os", "system") if bad else naming("pathlib", "PosixPath"))


@case("pickled-code")
def a_class_of_the_author(folder, bad):
    return with_pickle(folder, naming("__main__" if bad else "torch.nn.modules.linear", "Linear"))


@case("pickled-objects")
def a_container(folder, bad):
    return with_pickle(folder, naming("collections", "deque" if bad else "Counter"))


@case("access-token")
def a_hub_token(folder, bad):
    return with_pickle(folder, pickle.dumps({"hub_token": "k3Jd82nfA0" if bad else "<HUB_TOKEN>"}))


@case("home-path")
def an_output_folder(folder, bad):
    return with_pickle(folder, pickle.dumps({"output_dir": "/home/ann/runs" if bad else "home/ann/runs"}))


@pytest.mark.parametrize("bad", [True, False], ids=["fires", "quiet"])
@pytest.mark.parametrize("name", CASES)
def test_rule(tmp_path, monkeypatch, name, bad):
    rule, make, policy = CASES[name]
    if rule == "frozen-size":
        monkeypatch.setattr(limits, "MESSAGE_BYTES", 400_000)
    (result,) = audit(make(tmp_path, bad), policy=policy).results
    found = [finding for finding in result.findings if finding.rule == rule]
    assert len(found) == bad and all(finding.fix for finding in found) and not result.skipped
    assert result.ok is not (bad and Rule(rule).severity == "error")


def test_every_rule_has_a_case():
    # test_baseline.py has those that compare two checkpoints.
    assert {rule for rule, _, _ in CASES.values()} == set(Rule) - INTEGRITY_RULES - BASELINE_RULES


@pytest.mark.parametrize("fixture", EVERY_FIXTURE)
def test_ordinary_models_are_clean_once_stripped(cli, tmp_path, fixture):
    cli("audit", strip(FIXTURES / fixture, f"{tmp_path}/", ema="drop").out, "--strict")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "complex64", "float8_e5m2"])
def test_nan_and_inf_are_counted_and_placed_in_every_float_dtype(tmp_path, dtype):
    array = np.zeros((700, 1000), dtypes.named(dtype).numpy)
    array[650, 3], array[699, 0], array[699, 1] = np.inf, np.nan, np.nan
    finding = audit(tensors(tmp_path, w=array)).results[0].findings[0]
    assert "w (2 NaN and 1 Inf, first at [650, 3])" in finding.message


def test_like_findings_fold_into_one(tmp_path):
    (finding,) = audit(save(tmp_path / "model", {f"w{n}": [np.nan] for n in range(50)})).results[0].findings
    assert len(finding.variables) == 50 and "47 more" in finding.message


def test_a_rule_that_could_not_run_is_skipped_and_fails_under_strict(tmp_path):
    prefix = tensors(tmp_path, w=noise(3, 3))
    assert audit(prefix, quick=True).ok and not audit(prefix, quick=True, strict=True).ok
    shard_of(prefix).unlink()
    assert ("non-finite", "The values of 1 tensor could not be read.") in audit(prefix).results[0].skipped


@pytest.mark.parametrize("scale", [True, False])
def test_a_frozen_keras_batch_norm_is_not_stale(tmp_path, scale):
    model = keras.Sequential(
        [keras.Input((2,)), keras.layers.BatchNormalization(scale=scale, trainable=False), keras.layers.Dense(2)]
    )
    model.compile("adam", "mse")
    model.train_on_batch(noise(2, 2), noise(2, 2))
    model.save(tmp_path / "m.keras")
    assert [finding.rule for finding in audit(tmp_path / "m.keras").results[0].findings] == ["optimizer-state"]


def test_values_of_an_unknown_type_are_not_taken_for_finite(tmp_path):
    file = copied("keras3/model.weights.h5", tmp_path)
    with h5py.File(file, "r+") as store:
        store["layers/other/vars/0"] = np.zeros((2, 2), "V2")
    assert [skip.rule for skip in audit(file).results[0].skipped] == ["non-finite"]
