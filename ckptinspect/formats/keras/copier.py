"""Copying an HDF5 file without some of its datasets."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ckptinspect.errors import CkptError, LimitError
from ckptinspect.formats.keras.dataset_values import CopiedDataset, overwrite, search_copy
from ckptinspect.formats.keras.hdf5 import Hdf5File, child_path, name_list, text_of
from ckptinspect.formats.keras.links import resolved
from ckptinspect.formats.keras.model_tree import lineage
from ckptinspect.formats.keras.names import AVERAGE_MARK
from ckptinspect.formats.keras.source import KerasSource
from ckptinspect.formats.writers import LeftOut
from ckptinspect.model.plan import Item
from ckptinspect.model.roles import Role
from ckptinspect.text import encode_name
from ckptinspect.values.output import OutputValues


class Copier:
    """HDF5 copies each dataset itself, which keeps its type, compression and attributes."""

    def __init__(self, source: KerasSource, items: Sequence[Item]) -> None:
        self.items = {item.name: item for item in items}
        dropped = source.entries.keys() - self.items.keys()
        self.drops_optimizer = any("optimizer" in key for key in dropped)
        self._source = source
        self._dropped = dropped
        self._emptied = _groups_above(dropped) - _groups_above(self.items)
        self._gone = dropped | self._emptied

    def amended_config(self) -> str | None:
        """None if the original will do."""
        config = self._source.record.model_config
        if config is None or not self.drops_optimizer:
            return None
        try:
            return json.dumps(json.loads(json.dumps(config), object_hook=_uncompiled))
        except RecursionError:
            cause = "its config is nested too deeply to be rewritten"
            raise LimitError(cause, where=self._source.location, hint="Use `ckptinspect export`.") from None

    def keeps_group(self, path: str) -> bool:
        """An empty group represents a layer without weights, so only an optimizer's groups are removed."""
        return not any(group in self._emptied and "optimizer" in group for group in lineage(path))

    def keeps_some_of(self, store: Hdf5File) -> bool:
        keeps_a_link = any(self._keeps_link(store, key) for key in store.links)
        return keeps_a_link or not self.items.keys().isdisjoint(store.datasets)

    def lost_links(self) -> list[LeftOut]:
        lost = []
        for store in self._source.stores:
            for key in sorted(store.links):
                if not self._keeps_link(store, key):
                    lost.append(LeftOut(key, "it is a link inside a dropped group, or to dropped data"))
        return lost

    def _keeps_link(self, store: Hdf5File, key: str) -> bool:
        target = resolved(key, store.links)
        return self.keeps_group(key) and self.keeps_group(target) and target not in self._dropped

    def copy(self, store: Hdf5File, path: Path, values: OutputValues) -> None:
        # Through a Python file, a full disk is an ordinary OSError.
        with path.open("w+b") as file:
            with h5py.File(file, "w") as copy:
                untouched = self._copy_contents(store, copy, values)
            search_copy(file, untouched, values)

    def _copy_contents(self, store: Hdf5File, copy: Any, values: OutputValues) -> list[CopiedDataset]:
        """Returns the datasets whose values HDF5 copied, unseen by us."""
        untouched = []
        with store.reporting_damage("the HDF5 file is damaged, or contains something that cannot be copied"):
            self._copy_attributes(store.prefix, store.root, copy)
            copied: dict[tuple[int, Any], Item] = {}
            # Parents come first. Among the rest, the order of writing shows the order of the layers.
            for key in sorted(store.addresses, key=lambda key: (key.count("/"), store.addresses[key])):
                name = store.path_of(key)
                if key in self.items:
                    item = self.items[key]
                    dataset = self._source.dataset(item.key)
                    # Two names of one dataset stay so, as long as they get the same values.
                    first = copied.setdefault((store.addresses[key], dataset.id), item)
                    if first is not item and _stay_tied(first, item, values):
                        copy[name] = copy[store.path_of(first.name)]
                    else:
                        self._copy_dataset(item, dataset, copy, name)
                        if values.is_new(item):
                            overwrite(copy[name], values.watched(item, next(values.chunks_of([item]))))
                        else:
                            untouched.append(CopiedDataset.at(copy, name, item))
                    values.meter.add(item.variable.bytes or 0)
                elif key in store.datasets or key in store.links or not self.keeps_group(key):
                    continue
                elif key in store.groups:
                    self._copy_attributes(key, store.groups[key], copy.create_group(name))
                else:
                    copy.copy(store.root[name], name)  # a named type
            self._copy_links(store, copy)
        return untouched

    def _copy_dataset(self, item: Item, dataset: Any, copy: Any, name: bytes) -> None:
        copy.copy(dataset, name)
        if item.variable.role is Role.AVERAGE:
            # Without the rest of the optimizer's list, its position no longer identifies it.
            copy[name].attrs[AVERAGE_MARK] = item.variable.slot_of or ""

    def _copy_links(self, store: Hdf5File, copy: Any) -> None:
        for key, link in store.links.items():
            if not self._keeps_link(store, key):
                continue
            if link.path is None:
                copy[store.path_of(key)] = copy[store.path_of(link.target)]
            else:
                copy.id.links.create_soft(store.path_of(key), link.path)

    def _copy_attributes(self, path: str, original: Any, copy: Any) -> None:
        """A legacy file lists its layers and their weights in attributes, which must not name what is gone."""
        list_name = "layer_names" if name_list(original, "layer_names") else "weight_names"
        listed = name_list(original, list_name)
        kept = [name for name in listed if child_path(path, name) not in self._gone]
        for name, value in original.attrs.items():
            if name == "training_config" and self.drops_optimizer:
                continue
            if text_of(name).startswith(list_name) and kept != listed:
                continue
            stored_type = original.attrs.get_id(name).dtype
            if h5py.check_ref_dtype(stored_type):
                cause = f"the attribute {name} of /{path} is an object reference, which a copy would break"
                raise CkptError(cause, where=self._source.location, hint="Use `ckptinspect export`.")
            copy.attrs.create(name, _as_stored(value), dtype=stored_type)
        if kept != listed:
            copy.attrs[list_name] = list(map(encode_name, kept))


def _stay_tied(one: Item, other: Item, values: OutputValues) -> bool:
    has_new_values = values.is_new(one) or values.is_new(other)
    return not has_new_values or values.digest(one) == values.digest(other)


def _as_stored(value: Any) -> Any:
    """Keras stores UTF-8 in attributes that are marked ASCII. h5py decodes those, and cannot encode them again."""
    if isinstance(value, str):
        return encode_name(value)
    if isinstance(value, np.ndarray) and value.dtype.kind == "O":
        return np.frompyfunc(_as_stored, 1, 1)(value)
    return value


def _groups_above(keys: Iterable[str]) -> set[str]:
    return {key[: slash.start()] for key in keys for slash in re.finditer("/", key)}


def _uncompiled(settings: dict[str, Any]) -> dict[str, Any]:
    """With a compile_config, Keras builds an optimizer and looks for its variables."""
    return {key: value for key, value in settings.items() if key != "compile_config"}
