"""Whether the weights and assets are those that the config needs. Only Keras's own layers are judged."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ckptinspect.errors import COPY_AGAIN
from ckptinspect.formats.keras.assets import objects_in, saves_a_vocabulary
from ckptinspect.formats.keras.config import class_of, inner_layers, kind_of, settings
from ckptinspect.formats.keras.layer_shapes import expected_shapes, fits
from ckptinspect.formats.keras.record import KerasRecord
from ckptinspect.model import limits
from ckptinspect.model.dtypes import Shape
from ckptinspect.model.problem import Problem
from ckptinspect.model.table import TensorTable
from ckptinspect.rules import Rule
from ckptinspect.storage.location import Location
from ckptinspect.text import format_shape, natural_key, plural

_MODEL_CLASSES = ("Functional", "Model", "Sequential")
_KERAS_MODULE = re.compile(r"(?:tf_)?keras(?:\.|$)")
# Some releases of Keras saved the layers under one of these attributes, and numbered them in other ways.
_OTHER_LAYER_LIST = re.compile(r"(?:^|/)(?:_layer_checkpoint_dependencies|_operations|_functional)/")
_SAME_SAVE = "Check that the config and the weights come from the same save."


class _Layer(NamedTuple):
    """`path` is that of its group in the weights file, and of its folder among the assets."""

    path: str
    config: Any
    is_built: bool

    @property
    def name(self) -> str:
        return str(settings(self.config).get("name") or self.path)


def check_weights(where: Location, record: KerasRecord, table: TensorTable) -> Iterator[Problem]:
    if record.absent or any(map(_OTHER_LAYER_LIST.search, table)):
        return
    if record.is_legacy:
        keys_by_layer = record.weight_names
        layers = _legacy_layers(record.model_config)
    else:
        keys_by_layer = _keys_by_layer(table)
        layers = _layers(record.model_config)
    for layer in layers:
        # A recurrent layer keeps its weights in its cell.
        keys = keys_by_layer.get(layer.path) or keys_by_layer.get(f"{layer.path}/cell", [])
        if keys or layer.is_built:
            yield from _check_layer(where, layer, {key: table.shape(key) for key in keys})


def _check_layer(where: Location, layer: _Layer, stored: dict[str, Shape]) -> Iterator[Problem]:
    expected = expected_shapes(layer.config)
    if expected is None:
        return
    start = f"{where} will not load: the config of {layer.name} needs"
    if len(stored) != len(expected):
        rule = Rule.MISSING_VARIABLE if len(stored) < len(expected) else Rule.SHAPE_MISMATCH
        message = f"{start} {plural(len(expected), 'variable')}, but {layer.path} has {len(stored)}."
        yield Problem(rule, message, (layer.path,), _SAME_SAVE)
        return
    for (key, shape), wanted in zip(stored.items(), expected, strict=True):
        if wanted is not None and not fits(shape, wanted):
            sizes = ", ".join("?" if size is None else str(size) for size in wanted)
            message = f"{start} the shape [{sizes}], but {key} has {format_shape(shape)}."
            yield Problem(Rule.SHAPE_MISMATCH, message, (key,), _SAME_SAVE)


def check_vocabularies(where: Location, config: Any, has_asset: Callable[[str], bool]) -> Iterator[Problem]:
    """`has_asset` takes a path from the top of the archive or folder."""
    for layer in _layers(config):
        own = settings(layer.config)
        if not saves_a_vocabulary(layer.config) or own.get("vocabulary") or not own.get("vocabulary_size"):
            continue
        asset = f"assets/{layer.path}/vocabulary.txt"
        if not has_asset(asset):
            message = f"{where} is missing {asset}, so {layer.name} has no vocabulary."
            yield Problem(Rule.MISSING_ASSET, message, fix=COPY_AGAIN)


def _keys_by_layer(table: TensorTable) -> dict[str, list[str]]:
    keys = defaultdict(list)
    for key in sorted(table, key=natural_key):
        keys[key.rpartition("/vars/")[0]].append(key)
    return keys


def _is_from_keras(serialized: Any) -> bool:
    """A legacy config names no modules."""
    return _KERAS_MODULE.match(str(serialized.get("module", "keras"))) is not None


def _is_plain_model(serialized: Any) -> bool:
    return class_of(serialized) in _MODEL_CLASSES and _is_from_keras(serialized)


def _layers(config: Any) -> Iterator[_Layer]:
    """Those whose place is certain. A shared layer is saved once, wherever Keras meets it first."""
    uses = Counter(str(settings(item).get("name")) for item in objects_in(config))
    pending = [("", config)] if _is_plain_model(config) else []
    while pending:
        model_path, model = pending.pop()
        seen: Counter[str] = Counter()
        # Keras 3 counts a shared layer when it numbers those of its kind, and Keras 2 does not.
        uncertain_kinds = set()
        for inner in inner_layers(model):
            kind = kind_of(inner)
            name = f"{kind}_{seen[kind]}" if seen[kind] else kind
            seen[kind] += 1
            path = f"{model_path}/layers/{name}".lstrip("/")
            if uses[str(settings(inner).get("name"))] > 1:
                uncertain_kinds.add(kind)
            if kind in uncertain_kinds or not _is_from_keras(inner):
                continue
            if not _is_plain_model(inner):
                yield _Layer(path, inner, is_built="build_config" in inner)
            elif path.count("/") < limits.NESTING:
                pending.append((path, inner))


def _legacy_layers(config: Any) -> Iterator[_Layer]:
    """A nested model's weights are all in one list, so only the outer layers are told apart."""
    if _is_plain_model(config):
        for inner in inner_layers(config):
            yield _Layer(f"model_weights/{settings(inner).get('name')}", inner, is_built=False)
