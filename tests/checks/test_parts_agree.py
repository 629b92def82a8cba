"""The files of a model must fit each other. The real loader confirms each verdict."""

import io
import json
import shlex
import struct
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from google.protobuf.descriptor import FieldDescriptor
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from tensorflow.core.protobuf import saved_model_pb2
from tf_keras.protobuf.saved_metadata_pb2 import SavedMetadata

from ckptinspect import CkptError, audit, export, strip, verify
from ckptinspect.protos.farmhash import SHORTEST_BYTES, fingerprint64
from ckptinspect.protos.map_order import WAYS_TO_MAPS, Map
from tests.support import FIXTURES, copied, corpus_cases, noise, save

ARCHIVE = FIXTURES / "keras3/model.keras"


def rules(path):
    """Without the warning that most fixtures earn."""
    return [finding.rule for finding in audit(path).results[0].findings if finding.rule != "optimizer-state"]


def rezipped(original, out, member, edit):
    """`edit` takes the member's bytes, and gives None to leave it out."""
    with zipfile.ZipFile(original) as old, zipfile.ZipFile(out, "w") as new:
        for name in old.namelist():
            data = edit(old.read(name)) if name.endswith(member) else old.read(name)
            if data is not None:
                new.writestr(name, data)
    return out


def with_weights(out, edit):
    def edit_bytes(data):
        buffer = io.BytesIO(data)
        with h5py.File(buffer, "r+") as store:
            edit(store)
        return buffer.getvalue()

    return rezipped(ARCHIVE, out, "model.weights.h5", edit_bytes)


def test_a_safetensors_shard_that_lacks_a_tensor(tmp_path):
    save_file({"a": noise(2)}, tmp_path / "s.safetensors")
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": dict.fromkeys("ab", "s.safetensors")}))
    (finding,) = verify(index).results[0].findings
    assert (finding.rule, finding.variables) == ("mismatched-shard", ("b",))
    with pytest.raises(CkptError, match="does not contain b"):
        export(index, tmp_path / "out.npz")


def test_a_keras_shard_from_another_save(tmp_path):
    index = copied("keras3/sharded.weights.json", tmp_path)
    first, second, _ = sorted(index.parent.glob("sharded_*"))
    first.write_bytes(second.read_bytes())
    assert "mismatched-shard" in rules(index)


@pytest.mark.parametrize("shard_bytes", [1100, 2150, 2200])
def test_keras_shards_that_were_cut_elsewhere(tmp_path, shard_bytes):
    """A layer's group can be there without its variables."""
    model = keras.Sequential([keras.Input((16,)), *(keras.layers.Dense(16) for _ in range(4))])
    model.compile("adam", "mse")
    index = tmp_path / "m.weights.json"
    model.save_weights(index, max_shard_size=shard_bytes / 2**30)
    assert rules(index) == []
    assert rules(strip(index, tmp_path / "out.weights.json").out) == []
    model.save_weights(tmp_path / "other.weights.json", max_shard_size=1050 / 2**30)
    (tmp_path / "other_00001.weights.h5").replace(tmp_path / "m_00001.weights.h5")
    assert "mismatched-shard" in rules(index)
    with pytest.raises(ValueError):
        model.load_weights(index)


def test_bytes_after_the_last_safetensor(tmp_path):
    path = tmp_path / "m.safetensors"
    save_file({"a": noise(2)}, path)
    path.write_bytes(path.read_bytes() + b"\0")
    assert rules(path) == ["extra-bytes"]
    with pytest.raises(SafetensorError):
        load_file(path)


@pytest.mark.parametrize("shard", ["model-00001-of-00001.pdparams", "flax_model-00001-of-00001.msgpack"])
def test_the_index_of_another_framework_is_not_damaged(cli, tmp_path, shard):
    (tmp_path / shard).write_bytes(b"\x80\x02}.")
    index = tmp_path / "model.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": {"a": shard}}))
    save_file({"a": noise(2)}, tmp_path / "model.safetensors")
    assert "FAILED" not in cli("verify", "--recursive", tmp_path).output
    assert "is the index of a" in cli("verify", index, code=2).output


@pytest.mark.parametrize(
    "old, new, rule",
    [
        (b'"units": 8', b'"units": 9', "shape-mismatch"),
        (b'"use_bias": true', b'"use_bias": false', "shape-mismatch"),
        (b'"center": true', b'"center": false', "shape-mismatch"),
        (b'{"module"', b'"module"', "damaged-file"),
    ],
)
def test_a_config_that_does_not_fit_the_weights(tmp_path, old, new, rule):
    path = rezipped(ARCHIVE, tmp_path / "m.keras", "config.json", lambda data: data.replace(old, new, 1))
    assert set(rules(path)) == {rule}
    with pytest.raises(ValueError):
        keras.models.load_model(path, compile=False)


@pytest.mark.parametrize("lost", ["layers/dense_1", "layers/dense/vars/1", "layers/batch_normalization"])
def test_weights_that_lack_what_the_config_needs(tmp_path, lost):
    path = with_weights(tmp_path / "m.keras", lambda store: store.pop(lost))
    assert rules(path) == ["missing-variable"]
    with pytest.raises(ValueError):
        keras.models.load_model(path, compile=False)


@pytest.mark.parametrize("library, name", [(keras, "m.keras"), (tf_keras, "m.keras"), (tf_keras, "m.h5")])
def test_sound_layers_fit_their_config(tmp_path, library, name):
    layers = library.layers
    shared = layers.Dense(4, use_bias=False)
    start = library.Input((6,), dtype="int32")
    value = layers.Embedding(9, 4)(start)
    for layer in [
        shared,
        library.Sequential([shared, layers.Dense(4), layers.LayerNormalization(center=False)]),
        shared,
        layers.Conv1D(4, 2, groups=2),
        layers.Conv1DTranspose(3, 2),
        layers.SeparableConv1D(4, 1),
        layers.DepthwiseConv1D(1, use_bias=False),
        layers.GroupNormalization(2, scale=False),
        layers.BatchNormalization(scale=False),
        layers.PReLU(),
        layers.TimeDistributed(layers.Dense(2)),
        layers.Dense(5),
        layers.Conv1D(2, 1, activation=layers.PReLU()),
        layers.GRU(2, dropout=0.1),
    ]:
        value = layer(value)
    library.Model(start, value).save(str(tmp_path / name))
    assert rules(tmp_path / name) == []


def test_a_lost_vocabulary(tmp_path):
    lookup = keras.layers.StringLookup(output_mode="multi_hot")
    lookup.adapt(["a", "b"])
    keras.Sequential([keras.Input((1,), dtype="string"), lookup]).save(tmp_path / "whole.keras")
    assert rules(tmp_path / "whole.keras") == []
    path = rezipped(tmp_path / "whole.keras", tmp_path / "m.keras", "vocabulary.txt", lambda data: None)
    assert rules(path) == ["missing-asset"]


def test_windows_separators_are_found_and_repaired(cli, tmp_path, monkeypatch):
    def as_on_windows(store):
        for name in list(store["layers"]):
            store.move(f"layers/{name}", f"layers\\{name}")
        del store["layers"]

    path = with_weights(tmp_path / "m.keras", as_on_windows)
    with pytest.raises(ValueError):
        keras.models.load_model(path, compile=False)
    (finding,) = verify(path).results[0].findings
    assert finding.rule == "windows-separators"
    monkeypatch.chdir(tmp_path)
    cli(*shlex.split(finding.fix)[1:])
    repaired = keras.models.load_model("repaired/m.keras").get_weights()
    np.testing.assert_equal(repaired, keras.models.load_model(ARCHIVE).get_weights())


@pytest.mark.parametrize(
    "fixture, wrong, right",
    [
        ("keras2/model.h5", "m.keras", "m.h5"),
        ("keras2/model.h5", "m.weights.h5", "m.h5"),
        ("keras3/model.keras", "m.zip", "m.keras"),
        ("keras3/model.keras", "m.h5", "m.keras"),
        ("keras3/model.weights.h5", "m.h5", "m.weights.h5"),
    ],
)
def test_a_wrong_suffix_is_a_warning_that_gives_the_right_one(tmp_path, fixture, wrong, right):
    path = copied(fixture, tmp_path).rename(tmp_path / wrong)
    result = audit(path).results[0]
    assert result.ok
    assert [found.fix for found in result.findings if found.rule == "wrong-suffix"] == [f"Rename it to {right}."]
    assert rules(path.rename(tmp_path / right)) == []


def test_keras_metadata_that_is_cut_between_records(tmp_path):
    folder = copied("keras2/saved_model", tmp_path)
    file = folder / "keras_metadata.pb"
    nodes = SavedMetadata.FromString(file.read_bytes()).nodes
    for count in range(len(nodes)):
        file.write_bytes(SavedMetadata(nodes=nodes[:count]).SerializeToString())
        assert rules(folder) == ["damaged-file"]


def test_a_lambda_layer_whose_config_is_in_the_graph(tmp_path):
    """That is where TensorFlow kept it up to 2.4."""
    folder = copied("keras2/saved_model", tmp_path)
    (folder / "keras_metadata.pb").unlink()
    (folder / "fingerprint.pb").unlink()
    model = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    config = {"class_name": "Lambda", "config": {"name": "twice"}}
    model.meta_graphs[0].object_graph_def.nodes[0].user_object.metadata = json.dumps(config)
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())
    assert rules(folder) == ["lambda-layer"]


def test_a_changed_constant_fails_the_fingerprint(tmp_path):
    module = tf.Module()
    module.weight = tf.Variable(1.0)
    module.call = tf.function(lambda x: {"b": x * module.weight * 1234.5, "ab": x, "a": x}, [tf.TensorSpec(())])
    tf.saved_model.save(module, str(tmp_path), module.call)
    assert audit(tmp_path, policy={"strict": True}).ok
    graph = tmp_path / "saved_model.pb"
    graph.write_bytes(graph.read_bytes().replace(struct.pack("<f", 1234.5), struct.pack("<f", -1234.5)))
    assert rules(tmp_path) == ["damaged-graph"]


def test_a_fingerprint_that_cannot_be_read_is_skipped(tmp_path):
    folder = copied("lookup", tmp_path)
    (folder / "fingerprint.pb").write_bytes(b"\xff")
    result = verify(folder).results[0]
    assert result.ok and [skip.rule for skip in result.skipped] == ["damaged-graph"]


def test_a_stripped_saved_model_has_no_stale_fingerprint(tmp_path):
    assert rules(strip(FIXTURES / "keras2/saved_model", tmp_path / "out").out) == []


@pytest.mark.parametrize("case", corpus_cases("labelled", lambda case: (case["path"] / "fingerprint.pb").exists()))
def test_the_fingerprints_of_the_corpus_are_checked(case):
    result = verify(case["path"]).results[0]
    assert result.ok and not result.skipped


def test_the_hash_is_tensorflows():
    chance = np.random.default_rng(0)
    samples = [chance.bytes(size) for size in range(SHORTEST_BYTES, 300)]
    expected = tf.fingerprint(tf.constant(samples)).numpy().view("<u8").ravel().tolist()
    assert list(map(fingerprint64, samples)) == expected


def test_the_ways_to_maps_are_those_of_tensorflows_schema():
    def is_map(field):
        return field.message_type.GetOptions().map_entry

    def message_fields(message):
        return [field for field in message.fields if field.type == FieldDescriptor.TYPE_MESSAGE]

    def reachable(start):
        found = [start]
        for message in found:
            found += {field.message_type for field in message_fields(message)}.difference(found)
        return found

    def name_if_it_holds_maps(message):
        holds_maps = message and any(inner.GetOptions().map_entry for inner in reachable(message))
        return message.full_name.removeprefix("tensorflow.") if holds_maps else None

    def way(field):
        if is_map(field):
            return Map(name_if_it_holds_maps(field.message_type.fields_by_name["value"].message_type))
        return name_if_it_holds_maps(field.message_type)

    expected = {
        name_if_it_holds_maps(message): {field.number: way(field) for field in message_fields(message) if way(field)}
        for message in reachable(saved_model_pb2.SavedModel.DESCRIPTOR)
        if name_if_it_holds_maps(message) and not message.GetOptions().map_entry
    }
    assert expected == WAYS_TO_MAPS


@pytest.mark.parametrize("has_slots", [False, True])
def test_a_few_bytes_of_optimizer_state_are_quiet(tmp_path, has_slots):
    tensors = {"w": noise(2, 2), "beta1_power": np.float32(0.9), "beta2_power": np.float32(0.99)}
    if has_slots:
        tensors |= {"w/Adam": noise(2, 2), "w/Adam_1": abs(noise(2, 2))}
    findings = audit(save(tmp_path / "model", tensors)).results[0].findings
    assert [finding.rule for finding in findings] == ["optimizer-state"] * has_slots
