"""Recognising a model, and the data files that belong to it."""

from ckptinspect.errors import CkptError, DamagedError
from ckptinspect.formats.finder import Claim, Finder, Members
from ckptinspect.formats.probe import Probe
from ckptinspect.model.patterns import lazy_pattern
from ckptinspect.protos.varints import read_varint
from ckptinspect.storage.location import Location

SUFFIX = ".onnx"
# What exporters call the data of `model.onnx`: model.onnx.data, model.onnx_data, model.onnx_data_1 or model.data.
_DATA_NAME = lazy_pattern(r"(.+?)(?:\.onnx)?[._]data(?:_\d+)?")

# The format has no magic number. A model starts with its IR version, and only these fields come before its graph.
_IR_VERSION = rb"\x08[\x01-\x3f]"
_MODEL_VERSION_TAG = 0x28
_TEXT_AND_OPSET_TAGS = b"\x12\x1a\x22\x32\x42"
_GRAPH_TAG = 0x3A


def is_onnx(probe: Probe) -> bool:
    if not probe.starts_with(_IR_VERSION):
        return False
    head = probe.head
    position = 2
    while position < len(head):
        tag = head[position]
        if tag == _GRAPH_TAG:
            return True
        if tag != _MODEL_VERSION_TAG and tag not in _TEXT_AND_OPSET_TAGS:
            return False
        try:
            value, position = read_varint(head, position + 1)
        except DamagedError:
            break
        if tag != _MODEL_VERSION_TAG:
            position += value
    # A long description fills the head, or the file is cut.
    return probe.location.name.endswith(SUFFIX)


class OnnxFinder(Finder):
    """Data files can have any name and content, so they can only be found by reading the model."""

    def find(self, path: Location) -> Location | None:
        match = _DATA_NAME.fullmatch(path.name)
        if match is None or not path.is_file():
            return None
        model = path.sibling(match[1] + SUFFIX)
        return model if path.name in _data_paths(model) else None

    def claim(self, folder: Location, members: Members) -> Claim:
        files = {name for name, info in members.items() if not info.is_dir}
        model_names = {name for name in files if name.endswith(SUFFIX) and not name.startswith(".")}
        others = files - model_names
        if not others:
            return Claim()
        models = []
        names: set[str] = set()
        for name in sorted(model_names):
            data_names = others & _data_paths(folder.child(name))
            if data_names:
                models.append(folder.child(name))
                names |= {name, *data_names}
        return Claim(models, names)


def _data_paths(file: Location) -> set[str]:
    """Empty for a model that cannot be read. Opening it will say why."""
    from ckptinspect.formats.onnx.model import read_model

    try:
        return read_model(file).data_paths()
    except CkptError:
        return set()
