"""The objects of a `.keras` or `.weights.h5` file: what each is called, its config, and their order in the model."""

from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

from ckptinspect.classify.weight_names import creation_rank
from ckptinspect.formats.keras.config import class_of, inner_layers, kind_of, settings
from ckptinspect.formats.keras.names import TASK_PREFIX
from ckptinspect.formats.keras.record import KerasRecord
from ckptinspect.model import limits
from ckptinspect.text import natural_key

# What releases of Keras have called a model's list of layers.
_LAYER_LISTS = ("layers", "_layers", "_layer_checkpoint_dependencies", "_operations")


class _Place(NamedTuple):
    """Sorts an object among the others of its parent."""

    rank: int = 0
    name: str = ""
    position: int = 0


def lineage(path: str) -> list[str]:
    """The paths from the model itself, which is empty, down to this one."""
    parts = path.split("/") if path else []
    return ["/".join(parts[:end]) for end in range(len(parts) + 1)]


def last_part(path: str) -> str:
    return path.rpartition("/")[2]


class ModelTree:
    """An object is named by the path of its group, such as `layers/dense`. `paths` are those with variables."""

    def __init__(self, record: KerasRecord, paths: Collection[str]) -> None:
        self._names = {path.removesuffix("vars").rstrip("/"): name for path, name in record.group_names.items()}
        # A list has no name of its own, and sorts by that of its first item.
        self._sort_names = dict(self._names)
        for path in sorted(self._names, key=lambda path: natural_key(self._names[path])):
            self._sort_names.setdefault(path.rpartition("/")[0], self._names[path])
        # HDF5 puts a new object in an earlier gap if one fits, so the last address below a group dates it best.
        self._written: dict[str, int] = {}
        for key, number in record.order.items():
            self._written.update(dict.fromkeys(lineage(key), number))
        self.configs: dict[str, Any] = {}
        self._place_in_config: dict[str, int] = {}
        if class_of(record.model_config):
            used = [name for name in _LAYER_LISTS if any(path.startswith(f"{name}/") for path in paths)]
            self._read_configs(record.model_config, used[0] if used else "layers")

    def _read_configs(self, model: Any, list_name: str) -> None:
        pending = [("", model)]
        while pending:
            path, layer = pending.pop()
            self.configs[path] = layer
            if path.count("/") >= limits.NESTING:
                continue
            # A list's items are called after their classes: dense, dense_1, and so on.
            seen: Counter[str] = Counter()
            for inner in inner_layers(layer):
                kind = kind_of(inner)
                name = f"{kind}_{seen[kind]}" if seen[kind] else kind
                seen[kind] += 1
                inner_path = f"{path}/{list_name}/{name}".lstrip("/")
                self._place_in_config[inner_path] = len(self._place_in_config)
                pending.append((inner_path, inner))
            for attribute, value in settings(layer).items():
                if "trainable" not in settings(value):
                    continue
                if attribute == "layer" and class_of(layer) == "Bidirectional":
                    attribute = "forward_layer"
                pending.append((f"{path}/{attribute}".lstrip("/"), value))

    def name(self, path: str) -> str:
        """What its author called it, or nothing."""
        return self._names.get(path) or str(settings(self.configs.get(path)).get("name") or "")

    def is_layer(self, path: str) -> bool:
        """Whether the file shows that it is one: by its config, or by its place in a model's list of layers."""
        return path in self.configs or last_part(path.rpartition("/")[0]) in _LAYER_LISTS

    def is_named_by_class(self, path: str) -> bool:
        """Keras calls the group of a list's item after its class, and any other after its attribute."""
        parent = path.rpartition("/")[0]
        return last_part(parent) in _LAYER_LISTS or (bool(self._names) and parent not in self._names)

    def configs_above(self, path: str) -> list[Any]:
        """Those of the model, of the layers around it, and its own, as far as there are any."""
        return [self.configs[step] for step in lineage(path) if step in self.configs]

    def scope(self, path: str) -> str:
        words = []
        for step in lineage(path)[1:]:
            attribute = last_part(step)
            if self.name(step):
                words.append(self.name(step))
            elif not self._names and attribute not in _LAYER_LISTS:
                words.append(attribute.lstrip("_"))
        return "/".join(words) or self.name(path) or path

    def place_in_model(self, path: str) -> list[_Place]:
        """Sorts the objects in the order in which the model made them."""
        return [self._place(step) for step in lineage(path)[1:]]

    def _place(self, path: str) -> _Place:
        """List items are in the model's order in both config and file. Attributes are matched by name instead."""
        if path == TASK_PREFIX:
            # A preset's task makes its own layers after its backbone.
            return _Place(rank=creation_rank(path) + 1)
        if path in self._place_in_config:
            return _Place(position=self._place_in_config[path])
        attribute = last_part(path)
        written = self._written.get(path, 0)
        if self.is_named_by_class(path):
            return _Place(position=written)
        return _Place(creation_rank(attribute), natural_key(self._sort_names.get(path, attribute)), written)
