"""The assets of an unzipped Keras model, found by name where its folder cannot be listed."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ckptinspect.formats.finder import below
from ckptinspect.formats.keras.config import class_of, settings
from ckptinspect.storage.location import Location

# Of Keras's own layers, only these save an asset.
_LOOKUP_CLASSES = ("TextVectorization", "StringLookup", "IntegerLookup")
_LOOKUP_GROUP = re.compile(r"(?:^|/)(?:text_vectorization|string_lookup|integer_lookup)(?:_\d+)?$")
_KERAS_MODULE = re.compile(r"(?:tf_)?keras(?:\.|$)|builtins$")


class NamedAssets(NamedTuple):
    """`are_all` is whether the config shows that the model has no others."""

    files: list[Location]
    are_all: bool


def objects_in(config: Any) -> Iterator[dict[str, Any]]:
    """Every serialized object in a config, apart from those that only training uses."""
    pending = [config]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            pending += [inner for key, inner in value.items() if key != "compile_config"]
            if class_of(value):
                yield value


def assets_by_name(folder: Location, config: Any, groups: Iterable[str]) -> NamedAssets:
    """A layer's assets lie under the same path as its group in the weights file."""
    lookups = list(filter(_is_lookup_group, groups))
    files = _vocabularies(folder, lookups)
    # TextVectorization saves its vocabulary a second time, as that of the layer inside it.
    inner_files = _vocabularies(folder, [f"{path}/_lookup_layer" for path in lookups])
    objects = list(objects_in(config))
    has_custom_class = any(not _KERAS_MODULE.match(str(item.get("module", "keras"))) for item in objects)
    expected = sum(map(saves_a_vocabulary, objects))
    return NamedAssets(files + inner_files, are_all=bool(objects) and not has_custom_class and len(files) >= expected)


def _vocabularies(folder: Location, groups: list[str]) -> list[Location]:
    candidates = [below(folder, f"assets/{path}/vocabulary.txt") for path in groups]
    return [file for file in candidates if file.is_file()]


def _is_lookup_group(path: str) -> bool:
    is_plain_path = re.fullmatch(r"[\w/]+", path) is not None
    return is_plain_path and _LOOKUP_GROUP.search(path) is not None


def saves_a_vocabulary(layer: dict[str, Any]) -> bool:
    """A vocabulary that was given as a list is in the config."""
    return class_of(layer) in _LOOKUP_CLASSES and not isinstance(settings(layer).get("vocabulary"), list | dict)
