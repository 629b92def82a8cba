"""Which inputs there are. It imports no library, because a child's peak memory starts at that of its parent."""

from typing import NamedTuple


class Input(NamedTuple):
    file: str = ""  # What a command is given. Empty for the folder itself.
    interop: bool = False  # Whether INTEROP_PYTHON writes it.


class Pair(NamedTuple):
    """Two inputs of one kind, in the folders `small` and `large`. The second has ten times the count."""

    title: str
    count: int
    unit: str
    file: str = ""
    interop: bool = False


LARGE = {
    **dict.fromkeys(("bert", "wide", "wide10", "embedding", "meta", "pbtxt", "unfrozen"), Input("model.ckpt")),
    **dict.fromkeys(("f32", "bf16", "f16"), Input("model.safetensors")),
    **dict.fromkeys(("moe", "store", "run", "run_weights"), Input()),
    "frozen": Input("model.pb"),
    "keras": Input("model.keras"),
    "pytorch": Input("model.pt", interop=True),
    "gguf": Input("model.gguf", interop=True),
    "onnx": Input("model.onnx", interop=True),
}

PAIRS = {
    "pair_bundle": Pair("Name-based bundle", 3_000, "weights under Adam", "model.ckpt"),
    "pair_slices": Pair("Bundle, sliced on two axes", 1_000, "slices", "model.ckpt"),
    "pair_objects": Pair("Object-based bundle", 200, "layers under Adam", "model.ckpt"),
    "pair_meta": Pair("Bundle with a `.meta`", 100, "layers under Adam", "model.ckpt"),
    "pair_v1": Pair("V1 checkpoint", 2_000, "tensors", "model.ckpt"),
    "pair_saved_model": Pair("SavedModel", 300, "layers"),
    "pair_frozen": Pair("Frozen graph", 2_000, "layers", "model.pb"),
    "pair_text_graph": Pair("Text graph", 500, "layers", "model.pbtxt"),
    "pair_tflite": Pair("TFLite", 2_000, "tensors", "model.tflite"),
    "pair_keras": Pair("`.keras`", 200, "layers under Adam", "model.keras"),
    "pair_weights_h5": Pair("`.weights.h5`", 200, "layers under Adam", "model.weights.h5"),
    "pair_legacy_h5": Pair("Legacy `.h5`", 200, "layers", "model.h5"),
    "pair_safetensors": Pair("safetensors", 5_000, "tensors", "model.safetensors"),
    "pair_shards": Pair("Sharded safetensors", 100, "shards"),
    "pair_npz": Pair("`.npz`", 2_000, "tensors", "model.npz"),
    "pair_listing": Pair("Listing", 5_000, "tensors", "model.txt"),
    "pair_pytorch": Pair("PyTorch", 500, "weights under Adam", "model.pt", interop=True),
    "pair_trainer": Pair("Hugging Face Trainer", 500, "weights under Adam", "checkpoint-1", interop=True),
    "pair_distributed": Pair("PyTorch distributed", 500, "tensors", interop=True),
    "pair_orbax": Pair("Orbax", 200, "weights under Adam", "checkpoint", interop=True),
    "pair_gguf": Pair("GGUF", 3_000, "tensors", "model.gguf", interop=True),
    "pair_onnx": Pair("ONNX", 2_000, "tensors", "model.onnx", interop=True),
}

INPUTS = LARGE | PAIRS
