"""Copying an HDF5 file without some of its datasets."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import h5py

from ckptinspect.formats.keras.hdf5 import Hdf5File, child_path, name_list
from ckptinspect.formats.keras.model_tree import lineage
from ckptinspect.formats.keras.names import AVERAGE_MARK
from ckptinspect.formats.keras.source import KerasSource
from ckptinspect.model.plan import Item
from ckptinspect.model.roles import Role
from ckptinspect.progress import Meter
from ckptinspect.text import encode_name


class Copier:
    """HDF5 copies each dataset itself, which keeps its type, compression and attributes."""

    def __init__(self, source: KerasSource, items: Sequence[Item], meter: Meter) -> None:
        self.items = {item.name: item for item in items}
        dropped = source.entries.keys() - self.items.keys()
        self.drops_optimizer = any("optimizer" in key for key in dropped)
        self._source = source
        self._meter = meter
        self._emptied = _groups_above(dropped) - _groups_above(self.items)
        self._gone = dropped | self._emptied

    def amended_config(self) -> str | None:
        """None if the original will do."""
        config = self._source.record.model_config
        if config is None or not self.drops_optimizer:
            return None
        return json.dumps(_uncompiled(config))

    def keeps_group(self, path: str) -> bool:
        """An empty group stands for a layer without weights, so only an optimizer's groups go."""
        return not any(group in self._emptied and "optimizer" in group for group in lineage(path))

    def copy(self, store: Hdf5File, path: Path) -> None:
        # Through a Python file, a full disk is an ordinary OSError.
        with path.open("w+b") as file, h5py.File(file, "w") as copy:
            self._copy_attributes("", store.root, copy)
            # Parents come first. Among the rest, the order of writing shows the order of the layers.
            for key in sorted(store.addresses, key=lambda key: (key.count("/"), store.addresses[key])):
                if key in self.items:
                    self._copy_dataset(self.items[key], copy)
                elif key in store.groups and self.keeps_group(key):
                    self._copy_attributes(key, store.groups[key], copy.create_group(encode_name(key)))

    def _copy_dataset(self, item: Item, copy: Any) -> None:
        name = encode_name(item.name)
        copy.copy(self._source.dataset(item.key), name)
        if item.variable.role is Role.AVERAGE and item.variable.slot_of:
            # Without the rest of the optimizer's list, its place no longer tells what it is.
            copy[name].attrs[AVERAGE_MARK] = item.variable.slot_of
        self._meter.add(item.variable.bytes or 0)

    def _copy_attributes(self, path: str, original: Any, copy: Any) -> None:
        """A legacy file lists its layers and their weights in attributes, which must not name what is gone."""
        list_name = "layer_names" if name_list(original, "layer_names") else "weight_names"
        listed = name_list(original, list_name)
        kept = [name for name in listed if child_path(path, name) not in self._gone]
        for name, value in original.attrs.items():
            if name == "training_config" and self.drops_optimizer:
                continue
            if name.startswith(list_name) and kept != listed:
                continue
            copy.attrs.create(name, value, dtype=original.attrs.get_id(name).dtype)
        if kept != listed:
            copy.attrs[list_name] = list(map(encode_name, kept))


def _groups_above(keys: Iterable[str]) -> set[str]:
    return {key[: slash.start()] for key in keys for slash in re.finditer("/", key)}


def _uncompiled(config: Any) -> Any:
    """With a compile_config, Keras builds an optimizer and looks for its variables."""
    if isinstance(config, dict):
        return {key: _uncompiled(value) for key, value in config.items() if key != "compile_config"}
    if isinstance(config, list):
        return [_uncompiled(value) for value in config]
    return config
