"""Checkpoints of any number of layers in every format: equal dense layers, under Adam where the format has slots.

Each writer takes a folder, the number of layers and the shape of a kernel, and returns the path. PyTorch's and Orbax's
layouts are spelled out here, since those libraries are not installed; the tests check what is found in them.
"""

import io
import json
import pickle
import zipfile
from math import prod

import h5py
import numpy as np
from safetensors.numpy import save_file

from ckptinspect.protos.varints import varint
from tests.formats import samples_gguf
from tests.support import noise, save


def weights(layers, shape, spelling="block_{}/{}", parts=("kernel", "bias")):
    values = dict(zip(parts, (noise(*shape), noise(shape[-1])), strict=True))
    return {spelling.format(layer, part): value for layer in range(layers) for part, value in values.items()}


def dotted(layers, shape):
    return weights(layers, shape, "model.layers.{}.mlp.{}", ("weight", "bias"))


# TensorFlow


def bundle(folder, layers, shape):
    values = weights(layers, shape)
    slots = {f"{name}/{slot}": abs(value) for name, value in values.items() for slot in ("Adam", "Adam_1")}
    return save(folder / "model.ckpt", values | slots | {"beta1_power": np.float32(0.9), "global_step": np.int64(1)})


def objects(folder, layers, shape):
    from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

    graph = TrackableObjectGraph()
    values = {}

    def add(parent, name):
        parent.children.add(node_id=len(graph.nodes), local_name=name)
        return graph.nodes.add()

    def hold(node, path, label, value):
        key = f"{path}/.ATTRIBUTES/VARIABLE_VALUE"
        node.attributes.add(name="VARIABLE_VALUE", full_name=label, checkpoint_key=key)
        values[key] = value

    root = graph.nodes.add()
    model, optimizer = add(root, "model"), add(root, "optimizer")
    hold(add(optimizer, "iter"), "optimizer/iter", "Adam/iter", np.int64(1))
    for number in range(layers):
        layer = add(model, f"layer_with_weights-{number}")
        for part, value in weights(1, shape, "{1}").items():
            path, label, owner = f"model/layer_with_weights-{number}/{part}", f"dense_{number}/{part}", len(graph.nodes)
            hold(add(layer, part), path, label, value)
            for slot in "mv":
                slot_id = len(graph.nodes)
                optimizer.slot_variables.add(
                    original_variable_node_id=owner, slot_name=slot, slot_variable_node_id=slot_id
                )
                hold(graph.nodes.add(), f"{path}/.OPTIMIZER_SLOT/optimizer/{slot}", f"Adam/{label}/{slot}", abs(value))
    return save(folder / "ckpt", values | {"_CHECKPOINTABLE_OBJECT_GRAPH": graph.SerializeToString()})


def tflite(folder, layers, shape):
    from tests.formats.test_tflite import tensor, write

    values = weights(layers, shape)
    tensors = [tensor(name, value.shape, buffer=n) for n, (name, value) in enumerate(values.items(), 1)]
    return write(folder / "model.tflite", [tensors], [value.tobytes() for value in values.values()])


def listing(folder, layers, shape):
    from ckptinspect.cli.main import cli

    path = folder / "listing.csv"
    cli(["ls", str(safetensors(folder, layers, shape)), "--format", "csv", "-o", str(path)], standalone_mode=False)
    return path


# Keras


def keras_config(layers, shape):
    dense = {"trainable": True, "units": shape[-1], "use_bias": True}
    built = {"module": "keras.layers", "class_name": "Dense", "build_config": {"input_shape": [None, shape[0]]}}
    listed = [built | {"config": dense | {"name": f"block_{number}"}} for number in range(layers)]
    return {"module": "keras", "class_name": "Sequential", "config": {"name": "model", "layers": listed}}


def keras_weights(folder, layers, shape):
    values = list(weights(layers, shape).values())
    with h5py.File(folder / "model.weights.h5", "w") as file:
        file.create_group("vars").attrs["name"] = "model"
        for number in range(layers):
            group = file.create_group(f"layers/dense_{number}/vars" if number else "layers/dense/vars")
            group.attrs["name"] = f"block_{number}"
            group["0"], group["1"] = values[:2]
        group = file.create_group("optimizer/vars")
        group.attrs["name"] = "adam"
        for number, value in enumerate([np.int64(1), np.float32(0.1), *(abs(value) for value in values for _ in "mv")]):
            group[str(number)] = value
    return folder / "model.weights.h5"


def keras_one_layer(folder, layers, shape):
    """A custom layer that holds all the weights itself."""
    path = keras_weights(folder, layers, shape)
    with h5py.File(path, "r+") as file:
        del file["layers"]
        file.create_group("layers/experts/vars").attrs["name"] = "experts"
        for number, value in enumerate(weights(layers, shape).values()):
            file[f"layers/experts/vars/{number}"] = value
    return path


def keras_archive(folder, layers, shape, method=zipfile.ZIP_STORED):
    optimizer = {"module": "keras.optimizers", "class_name": "Adam", "config": {"name": "adam"}}
    config = keras_config(layers, shape) | {"compile_config": {"optimizer": optimizer}}
    member = keras_weights(folder, layers, shape)
    with zipfile.ZipFile(folder / "model.keras", "w", method, compresslevel=0) as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": "3.0.0"}))
        archive.writestr("config.json", json.dumps(config))
        archive.write(member, member.name)
    member.unlink()
    return folder / "model.keras"


def keras_legacy(folder, layers, shape):
    values = weights(layers, shape)
    with h5py.File(folder / "model.h5", "w") as file:
        file.attrs.update(backend="tensorflow", keras_version="2.15.0")
        file.attrs["model_config"] = json.dumps(keras_config(layers, shape))
        file.attrs["training_config"] = json.dumps({"optimizer_config": {"class_name": "Adam", "config": {}}})
        names = [f"block_{number}" for number in range(layers)]
        file.create_group("model_weights").attrs["layer_names"] = names
        for name in names:
            file.create_group(f"model_weights/{name}").attrs["weight_names"] = [f"{name}/kernel:0", f"{name}/bias:0"]
        for name, value in values.items():
            file[f"model_weights/{name.partition('/')[0]}/{name}:0"] = value
        slots = {f"Adam/{name}/{slot}:0": abs(value) for slot in "mv" for name, value in values.items()}
        group = file.create_group("optimizer_weights")
        group.attrs["weight_names"] = ["Adam/iter:0", *slots]
        group.update({"Adam/iter:0": np.int64(1)} | slots)
    return folder / "model.h5"


# Arrays


def safetensors(folder, layers, shape):
    save_file(dotted(layers, shape), folder / "model.safetensors", {"format": "pt"})
    return folder / "model.safetensors"


def shards(folder, layers, shape):
    """A file for each layer."""
    values = list(dotted(layers, shape).items())
    weight_map = {}
    for number in range(layers):
        name = f"model-{number + 1:05}-of-{layers:05}.safetensors"
        held = dict(values[2 * number : 2 * number + 2])
        save_file(held, folder / name)
        weight_map |= dict.fromkeys(held, name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    return folder


def npz(folder, layers, shape):
    np.savez(folder / "model.npz", **weights(layers, shape))
    return folder / "model.npz"


def gguf(folder, layers, shape):
    values = weights(layers, shape, "blk.{}.ffn_up.{}", ("weight", "bias"))
    return samples_gguf.write(folder / "model.gguf", {name: (value, None) for name, value in values.items()})


def onnx(folder, layers, shape):
    def field(number, contents):
        if isinstance(contents, int):
            return varint(number << 3) + varint(contents)
        data = contents.encode() if isinstance(contents, str) else contents
        return varint(number << 3 | 2) + varint(len(data)) + data

    graph = []
    for number, (name, value) in enumerate(dotted(layers, shape).items()):
        op = "MatMul" if value.ndim > 1 else "Add"
        graph.append(field(1, field(1, f"x{number}") + field(1, name) + field(2, f"x{number + 1}") + field(4, op)))
        lengths = b"".join(field(1, length) for length in value.shape)
        graph.append(field(5, lengths + field(2, 1) + field(8, name) + field(9, value.tobytes())))
    (folder / "model.onnx").write_bytes(field(1, 8) + field(7, b"".join(graph)) + field(8, field(2, 17)))
    return folder / "model.onnx"


def orbax(folder, layers, shape):
    tree = {}
    for name, value in weights(layers, shape).items():
        for top in ("params", "opt_state/0/mu", "opt_state/0/nu"):
            keys = f"{top}/{name}".split("/")
            tree[str(tuple(keys))] = {
                "key_metadata": [{"key": key, "key_type": 1 if key.isdigit() else 2} for key in keys],
                "value_metadata": {"value_type": "jax.Array", "skip_deserialize": False},
            }
            array = folder / ".".join(keys)
            array.mkdir()
            header = {"chunks": value.shape, "shape": value.shape, "dtype": "<f4", "order": "C", "zarr_format": 2}
            (array / ".zarray").write_text(json.dumps(header | dict.fromkeys(["compressor", "fill_value", "filters"])))
            (array / ".".join("0" * value.ndim)).write_bytes(abs(value).tobytes())
    (folder / "_METADATA").write_text(json.dumps({"tree_metadata": tree, "use_ocdbt": False, "use_zarr3": False}))
    (folder / "_CHECKPOINT_METADATA").write_text(json.dumps({"commit_timestamp_nsecs": 1}))
    return folder


# PyTorch


class Opcodes(bytes):
    """A part of a pickle."""


def named(module, name):
    return Opcodes(f"c{module}\n{name}\n".encode())


def called(function, *arguments):
    return Opcodes(function + pickled(arguments) + pickle.REDUCE)


def record(name, **fields):
    made = named("torch.distributed.checkpoint.metadata", name) + pickle.EMPTY_TUPLE + pickle.NEWOBJ
    return Opcodes(made + pickled(fields) + pickle.BUILD)


def pickled(value, storages=None):
    """Arrays become tensors, and are added to `storages`."""
    if isinstance(value, Opcodes):
        return value
    if isinstance(value, np.ndarray):
        storages.append(value)
        key = ("storage", named("torch", "FloatStorage"), str(len(storages) - 1), "cpu", value.size)
        strides = tuple(prod(value.shape[axis + 1 :]) for axis in range(value.ndim))
        hooks = called(named("collections", "OrderedDict"))
        storage = Opcodes(pickled(key) + pickle.BINPERSID)
        return called(named("torch._utils", "_rebuild_tensor_v2"), storage, 0, value.shape, strides, False, hooks)
    if isinstance(value, dict):
        items = b"".join(pickled(key) + pickled(item, storages) for key, item in value.items())
        return pickle.EMPTY_DICT + pickle.MARK + items + pickle.SETITEMS
    if isinstance(value, tuple):
        return pickle.MARK + b"".join(pickled(item, storages) for item in value) + pickle.TUPLE
    if isinstance(value, list):
        return pickle.EMPTY_LIST + pickle.MARK + b"".join(pickled(item, storages) for item in value) + pickle.APPENDS
    return pickle.dumps(value, 2)[2:-1].removesuffix(pickle.BINPUT + b"\0" if isinstance(value, str) else b"")


def torch_save(value, file):
    storages = []
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", b"\x80\x02" + pickled(value, storages) + pickle.STOP)
        for number, storage in enumerate(storages):
            archive.writestr(f"archive/data/{number}", storage.tobytes())
        archive.writestr("archive/version", "3\n")
    return file


def adam(*groups):
    state = {}
    listed = []
    for group in groups:
        listed.append({"lr": 0.1, "betas": (0.9, 0.99), "eps": 1e-8, "amsgrad": False, "params": []})
        for value in group:
            listed[-1]["params"].append(len(state))
            state[len(state)] = {"step": np.ones((), np.float32), "exp_avg": value, "exp_avg_sq": abs(value)}
    return {"state": state, "param_groups": listed}


def pytorch(folder, layers, shape):
    values = dotted(layers, shape)
    return torch_save({"epoch": 1, "model": values, "optimizer": adam(values.values())}, folder / "model.pt")


def trainer(folder, layers, shape):
    safetensors(folder, layers, shape)
    values = list(dotted(layers, shape).values())
    torch_save(adam(values[::2], values[1::2]), folder / "optimizer.pt")
    (folder / "config.json").write_text("{}")
    (folder / "trainer_state.json").write_text(json.dumps({"global_step": 1, "log_history": []}))
    return folder


def torch_distributed(folder, layers, shape):
    def size(lengths):
        return called(named("torch", "Size"), tuple(lengths))

    tensors, places, paths = {}, {}, {}
    properties = record("TensorProperties", dtype=named("torch", "float32"))
    with open(folder / "__0_0.distcp", "wb") as file:
        for name, value in dotted(layers, shape).items():
            for path in [("model", name), *(("optim", "state", name, slot) for slot in ("exp_avg", "exp_avg_sq"))]:
                key = ".".join(path)
                paths[key] = path
                corner = size([0] * value.ndim)
                chunks = [record("ChunkStorageMetadata", offsets=corner, sizes=size(value.shape))]
                tensors[key] = record(
                    "TensorStorageMetadata", properties=properties, size=size(value.shape), chunks=chunks
                )
                data = torch_save(abs(value), io.BytesIO()).getvalue()
                place = record("_StorageInfo", relative_path="__0_0.distcp", offset=file.tell(), length=len(data))
                places[record("MetadataIndex", fqn=key, offset=corner)] = place
                file.write(data)
        key = "optim.param_groups.0.lr"
        tensors[key] = record("BytesStorageMetadata")
        data = torch_save(0.1, io.BytesIO()).getvalue()
        place = record("_StorageInfo", relative_path="__0_0.distcp", offset=file.tell(), length=len(data))
        places[record("MetadataIndex", fqn=key)] = place
        file.write(data)
    metadata = record("Metadata", state_dict_metadata=tensors, planner_data=paths, storage_data=places)
    (folder / ".metadata").write_bytes(b"\x80\x02" + metadata + pickle.STOP)
    return folder


WITH_SLOTS = [bundle, objects, keras_weights, keras_archive, keras_legacy, pytorch, trainer, torch_distributed, orbax]
WRITERS = [*WITH_SLOTS, keras_one_layer, safetensors, shards, npz, gguf, onnx, tflite, listing]
