"""Telling what a file is from its content."""

import re

from ckptinspect.errors import COPY_AGAIN, DamagedError, ForeignError
from ckptinspect.formats.table import MAGIC
from ckptinspect.readers.source import refuse_lfs_pointer
from ckptinspect.storage.location import Location
from ckptinspect.text import decode_text

_HEAD_BYTES = 4096
_MODEL_ENDINGS = (".keras", ".h5", ".hdf5", ".safetensors", ".npz")
_ADVICE = {
    "PyTorch": "Open it with torch.load(weights_only=True), or save it as safetensors.",
    "Orbax": "Open it with orbax.checkpoint.",
    "TFLite": "Inspect the checkpoint or SavedModel that it was converted from.",
    "ONNX": "Open it with the onnx package.",
    "GGUF": "Open it with the gguf package.",
}
# Tried in order on the first bytes. Kinds are the keys of the reader table, or frameworks that we only name.
_BY_BYTES = (
    (rb"PK(\x03\x04|\x05\x06)", "zip"),
    (rb"\x89HDF\r\n\x1a\n", "hdf5"),
    (rb"\x93NUMPY", "npy"),
    (rb"GGUF", "GGUF"),
    (rb"....TFL3", "TFLite"),
    (rb"\x80\x02\x8a\x0al\xfc\x9cF", "PyTorch"),
    (rb"....\0\0\0\0\{", "safetensors"),
    (rb"\x1f\x8b\x08|BZh[1-9]1AY|\xfd7zXZ|.{257}ustar", "packed"),
)
_BY_TEXT = (
    (r"(?m)^\s*(all_)?model_checkpoint_paths?\s*:", "state"),
    (r'(?s)\A\s*\{.*"weight_map"\s*:\s*\{[^}]*?\.safetensors"', "safetensors-index"),
    (r'(?s)\A\s*\{.*"weight_map"', "keras-index"),
    (r"(?m)^(saved_model_schema_version:|meta_graphs \{)", "saved-model-file"),
    (r"\A(\s|#.*\n)*+(node|library|versions|meta_info_def|graph_def)\s*:?\s*[{<]", "graph"),
)
_BY_PROTOBUF = (
    (rb"\x08\x01\x12.{1,5}\x0a", "saved-model-file"),
    (rb"\x08[\x01-\x14][\x12\x1a\x22\x28\x32\x3a\x42]", "ONNX"),
    (rb"[\x0a\x12][\x80-\xff]{0,4}[\0-\x7f][\x0a\x12\x22]|\x12\0|\x22.\x08", "graph"),
    (rb"\x80[\x02-\x05]", "pickle"),
)
_REFUSALS = {
    "packed": "is a compressed archive. Unpack it, and give the folder.",
    "pickle": "is a Python pickle, which is never loaded here. Save the arrays as .npz or safetensors.",
    "unknown": "is not a checkpoint in any format that we read. Check the path, or copy the file again.",
}


def foreign(location: Location, framework: str) -> ForeignError:
    article = "an" if framework[0] == "O" else "a"
    message = f"{location}: is {article} {framework} model, not TensorFlow's or Keras's. {_ADVICE[framework]}"
    return ForeignError(message, framework)


def detect(location: Location) -> str:
    refuse_lfs_pointer(location)
    head = location.read(0, _HEAD_BYTES)
    kind = _first(_BY_BYTES, head)
    if kind is None and location.read(max(location.size - len(MAGIC), 0)) == MAGIC:
        kind = "v1"
    # A V1 file starts with a table record whose key is empty; one that was cut short has only that to show.
    if kind is None and re.match(rb"\0\0[\x80-\xff]{0,4}[\0-\x7f]\x0a", head):
        kind = "v1"
    if kind is None:
        text = decode_text(head)
        kind = next((name for pattern, name in _BY_TEXT if re.search(pattern, text)), None)
        is_text = not re.search(r"[\0-\x08\x0e-\x1a\x1c-\x1f]", text) or " (DT_" in text
        kind = kind if is_text else None
        kind = kind or ("listing" if is_text else _first(_BY_PROTOBUF, head) or "unknown")
    if kind in ("listing", "unknown") and location.name.endswith(_MODEL_ENDINGS):
        held = "nothing" if not head else "text" if kind == "listing" else "no such model"
        raise DamagedError(f"{location}: is named like a model, and holds {held}. {COPY_AGAIN}")
    if kind in _ADVICE:
        raise foreign(location, kind)
    if kind in _REFUSALS:
        raise ForeignError(f"{location}: {_REFUSALS[kind]}")
    return kind


def _first(table: tuple[tuple[bytes, str], ...], head: bytes) -> str | None:
    return next((kind for pattern, kind in table if re.match(pattern, head, re.DOTALL)), None)
