"""Stripped copies of Keras files: `.keras`, both HDF5 layouts, and sharded weights."""

import json
import re
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py

from ckptinspect.analysis.plan import Item
from ckptinspect.errors import CkptError
from ckptinspect.model import INFERENCE_ROLES, Checkpoint, Role
from ckptinspect.progress import Meter
from ckptinspect.readers.archive import Archive
from ckptinspect.readers.hdf5 import AVERAGE_MARK, Hdf5File, name_list
from ckptinspect.readers.keras import CONFIG_MEMBER, WEIGHTS_MEMBER, KerasSource
from ckptinspect.rules import Rule
from ckptinspect.storage.atomic import copy_file, staged
from ckptinspect.storage.location import CHUNK_BYTES, LocalPath
from ckptinspect.text import decode_text, encode_name

_SHARDED_ENDING = ".weights.json"


def write_keras(out: Path, checkpoint: Checkpoint, items: Sequence[Item], force: bool, meter: Meter) -> list[str]:
    source = checkpoint.source
    assert isinstance(source, KerasSource)
    for problem in source.problems:
        if problem.rule == Rule.OUTSIDE_REFERENCE:
            raise CkptError(f"{problem} A copy would lack them, so none is made.")
    copier = _Copier(source, items, meter)
    if source.sharded:
        _write_shards(out, source, copier, force)
    elif source.files[1:] and out.name == WEIGHTS_MEMBER:
        _write_folder(out, source, copier, force)
    else:
        with staged(out, force=force, inputs=source.inputs) as path:
            if source.archive:
                _write_archive(path, source.archive, copier)
            else:
                copier.copy(source.stores[0], path)
    notes = ["It loads uncompiled; compile() it afterwards."] * (source.record.training_config is not None)
    notes += ["Call load_weights before compile(), or Keras looks for the optimizer."] * (not source.record.legacy)
    partial = any(weight.name not in copier.items for weight in checkpoint.with_role(*INFERENCE_ROLES))
    option = "by_name=True" if source.record.legacy else "skip_mismatch=True"
    return notes * copier.drops_optimizer + [f"A model with the excluded layers loads it with {option}."] * partial


class _Copier:
    def __init__(self, source: KerasSource, items: Sequence[Item], meter: Meter) -> None:
        self.source, self.meter = source, meter
        self.items = {item.name: item for item in items}
        gone = source.entries.keys() - self.items.keys()
        self.drops_optimizer = any("optimizer" in key for key in gone)
        self.emptied = _ancestors(gone) - _ancestors(self.items.keys())
        self.vanished = gone | self.emptied

    def amended_config(self) -> str | None:
        config = self.source.record.model_config
        return json.dumps(_uncompiled(config)) if self.drops_optimizer and config is not None else None

    def keeps_group(self, path: str) -> bool:
        """An empty group stands for a layer without weights, unless we emptied it or it is an optimizer's."""
        parts = path.split("/")
        above = ["/".join(parts[:end]) for end in range(1, len(parts) + 1)]
        return not any(place in self.emptied and "optimizer" in place for place in above)

    def copy(self, store: Hdf5File, path: Path) -> None:
        # Through a Python file, a full disk is an ordinary OSError.
        with path.open("w+b") as file, h5py.File(file, "w") as copy:
            self._copy_attributes("", store.root, copy)
            for key in sorted(store.addresses, key=lambda key: (key.count("/"), store.addresses[key])):
                if key in self.items:
                    self._copy_dataset(self.items[key], copy)
                elif key in store.groups and self.keeps_group(key):
                    self._copy_attributes(key, store.groups[key], copy.create_group(encode_name(key)))

    def _copy_dataset(self, item: Item, copy: Any) -> None:
        original, name = self.source.dataset(item.key), encode_name(item.name)
        copy.copy(original, name)
        if item.variable.role is Role.AVERAGE and item.variable.slot_of:
            # Without the rest of the optimizer's list, its place no longer tells what it is.
            copy[name].attrs[AVERAGE_MARK] = item.variable.slot_of
        self.meter.add(item.variable.bytes or 0)

    def _copy_attributes(self, path: str, original: Any, copy: Any) -> None:
        listing = "layer_names" if name_list(original, "layer_names") else "weight_names"
        names = name_list(original, listing)
        kept = [name for name in names if f"{path}/{name}".lstrip("/") not in self.vanished]
        for name, value in original.attrs.items():
            stale = name == "training_config" and self.drops_optimizer
            if not stale and not (name.startswith(listing) and kept != names):
                copy.attrs.create(name, value, dtype=original.attrs.get_id(name).dtype)
        if kept != names:
            copy.attrs[listing] = list(map(encode_name, kept))


def _ancestors(keys: Any) -> set[str]:
    return {key[: match.start()] for key in keys for match in re.finditer("/", key)}


def _uncompiled(config: Any) -> Any:
    """With a compile_config, Keras builds an optimizer and looks for its variables."""
    if isinstance(config, dict):
        return {key: _uncompiled(value) for key, value in config.items() if key != "compile_config"}
    return [_uncompiled(value) for value in config] if isinstance(config, list) else config


def _write_archive(path: Path, archive: Archive, copier: _Copier) -> None:
    weights = path.with_name(f"{path.name}.weights")
    copier.copy(copier.source.stores[0], weights)
    with zipfile.ZipFile(path, "w") as copy:
        for name, info in archive.members.items():
            member = zipfile.ZipInfo(name, info.date_time)
            member.external_attr, member.file_size = info.external_attr, info.file_size
            if name == CONFIG_MEMBER and (config := copier.amended_config()):
                copy.writestr(member, config)
                continue
            with weights.open("rb") if name == WEIGHTS_MEMBER else archive.open(name) as original:
                _pour(original, copy, member)
    weights.unlink()


def _write_folder(out: Path, source: KerasSource, copier: _Copier, force: bool) -> None:
    home = Path(source.location.parent.path)
    others = {Path(file.location.path).relative_to(home): file.location for file in source.files[1:]}
    companions = {name.parts[0] for name in others}
    with staged(out, force=force, inputs=source.inputs, companions=companions) as path:
        copier.copy(source.stores[0], path)
        for name, file in others.items():
            copy_file(file, path.parent / name)
        if config := copier.amended_config():
            path.with_name(CONFIG_MEMBER).write_text(config, "utf-8")


def _pour(original: Any, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    with archive.open(member, "w") as file:
        shutil.copyfileobj(original, file, CHUNK_BYTES)


def _write_shards(out: Path, source: KerasSource, copier: _Copier, force: bool) -> None:
    if not out.name.endswith(_SHARDED_ENDING):
        raise CkptError(f"{out}: Keras finds sharded weights by a name that ends in {_SHARDED_ENDING}. Use one.")
    stem = out.name.removesuffix(_SHARDED_ENDING)
    stores = [store for store in source.stores if copier.items.keys() & store.entries.keys()] or source.stores[:1]
    names = {store.location.name: f"{stem}_{number:05d}.weights.h5" for number, store in enumerate(stores)}
    old = [
        n for n in LocalPath(str(out.parent)).listing() if re.fullmatch(rf"{re.escape(stem)}_\d{{5}}\.weights\.h5", n)
    ]
    index = json.loads(decode_text(source.location.read()))
    index["weight_map"] = _shard_map(index["weight_map"], names, copier)
    if isinstance(index.get("metadata"), dict):
        index["metadata"]["total_size"] = sum(item.variable.bytes or 0 for item in copier.items.values())
    with staged(out, force=force, inputs=source.inputs, companions=old) as path:
        for store in stores:
            copier.copy(store, path.with_name(names[store.location.name]))
        path.write_text(json.dumps(index, indent=4), "utf-8")


def _shard_map(original: Mapping[str, Any], names: Mapping[str, str], copier: _Copier) -> dict[str, Any]:
    amended: dict[str, Any] = {}
    for group, shards in original.items():
        kept = [names[name] for name in ([shards] if isinstance(shards, str) else shards) if name in names]
        if kept and copier.keeps_group(group.strip("/")):
            amended[group] = kept[0] if isinstance(shards, str) else kept
    return amended
