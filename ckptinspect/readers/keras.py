"""Keras files: `.keras` archives, `.weights.h5`, sharded weights and legacy `.h5`."""

import json
from collections.abc import Iterator
from typing import Any

from ckptinspect.errors import ForeignError
from ckptinspect.model import DiskPart, Entry, Problem
from ckptinspect.readers.archive import Archive
from ckptinspect.readers.hdf5 import Hdf5File, KerasRecord, name_list, text_of
from ckptinspect.readers.shard_index import read_shard_index
from ckptinspect.readers.source import DATA, Source, refuse_lfs_pointer
from ckptinspect.rules import Caveat, Rule
from ckptinspect.storage.location import Location
from ckptinspect.text import some_of

CONFIG_MEMBER, METADATA_MEMBER, WEIGHTS_MEMBER = "config.json", "metadata.json", "model.weights.h5"


class KerasSource(Source):
    framing = "HDF5 structure"

    def __init__(self, location: Location, archive: Archive | None = None, sharded: bool = False) -> None:
        super().__init__(location)
        self.archive, self.sharded = archive, sharded
        self.keras = self.record = KerasRecord()
        self.stores: list[Hdf5File] = []
        self._store_of: dict[str, Hdf5File] = {}
        for file in read_shard_index(self) if sharded else [location]:
            refuse_lfs_pointer(file)
            self.add_file(file, DATA)
            store = Hdf5File(file, archive, WEIGHTS_MEMBER)
            with store.translating():
                self._add_store(store)
        self.entries = dict(sorted(self.entries.items()))
        if archive:
            self._describe_archive(archive)
        elif self.record.legacy:
            self._describe_legacy(self.stores[0].root.attrs)
        else:
            self._describe_weights()
            if location.name == WEIGHTS_MEMBER:
                self._find_config_beside()

    def _add_store(self, store: Hdf5File) -> None:
        self.stores.append(store)
        self.record.averages |= store.averages
        for key, entry in store.entries.items():
            self.entries[key] = entry._replace(shard=store.location.name if self.sharded else None)
            self._store_of[key] = store
        for key in sorted(store.addresses, key=store.addresses.__getitem__):
            self.record.order.setdefault(key, len(self.record.order))
        for path, group in store.groups.items():
            if path.rpartition("/")[2] == "vars" and "name" in group.attrs:
                self.record.group_names[path] = text_of(group.attrs["name"])
            elif path in ("", "model_weights") and {"layer_names", "layer_names0"} & group.attrs.keys():
                self.record.legacy = True
                layers = [f"{path}/{name}".lstrip("/") for name in name_list(group, "layer_names")]
                for layer in (*layers, f"{path}/top_level_model_weights".lstrip("/"), "optimizer_weights"):
                    if layer in store.groups:
                        keys = [f"{layer}/{name}" for name in name_list(store.groups[layer], "weight_names")]
                        self.record.weight_names[layer] = [key for key in keys if key in store.entries]
                        self.record.absent += [key for key in keys if key not in store.entries]
        if store.outside:
            message = f"{store.location}: {some_of(store.outside)} in it lead to other files, which are not read."
            self.problems.append(Problem(Rule.OUTSIDE_REFERENCE, message, tuple(store.outside)))

    def _json(self, raw: Any, what: str) -> Any:
        try:
            return json.loads(text_of(raw).removeprefix("\ufeff"))
        except (ValueError, RecursionError):
            message = f"{self.location}: its {what} is not JSON, so labels and roles come from the weights alone."
            self.problems.append(Problem(Caveat.UNREADABLE_CONFIG, message))
            return None

    def _describe_archive(self, archive: Archive) -> None:
        self.format, self.checksums, self.framing = "keras-v3", "zip CRC32", "HDF5 and zip structure"
        self._read_config(
            *(
                self._json(archive.read(name), name) if name in archive.members else None
                for name in (CONFIG_MEMBER, METADATA_MEMBER)
            )
        )
        self._name_writer("Keras archive", "models.load_model")

    def _find_config_beside(self) -> None:
        """`model.save(folder, zipped=False)` leaves an archive's members in a folder."""
        config, metadata = map(self.location.sibling, (CONFIG_MEMBER, METADATA_MEMBER))
        if config.is_file() and metadata.is_file() and b'"keras_version"' in metadata.read(0, 1 << 16):
            self._read_config(*(self._json(file.read(), file.name) for file in (config, metadata)))
            self._name_writer("Keras model in a folder", "models.load_model, given the folder")
            for file in (config, metadata):
                self.add_file(file, "config")
            for place, members in self.location.sibling("assets").walk():
                for name in members:
                    self.add_file(place.child(name), "assets")

    def _read_config(self, config: Any, metadata: Any) -> None:
        self.record.model_config = config
        self.record.training_config = config.get("compile_config") if isinstance(config, dict) else None
        self.record.version = str(metadata.get("keras_version", "")) if isinstance(metadata, dict) else ""

    def _describe_legacy(self, attributes: Any) -> None:
        self.format, self.record.version = "keras-legacy-h5", text_of(attributes.get("keras_version", ""))
        for name in ("model_config", "training_config"):
            if name in attributes:
                setattr(self.record, name, self._json(attributes[name], name))
        if "model_config" in attributes:
            self._name_writer("Keras model in legacy HDF5", "models.load_model")
        else:
            self._name_writer("Keras weights in legacy HDF5", "Model.load_weights")

    def _describe_weights(self) -> None:
        if self.stores and not any(path.rpartition("/")[2] == "vars" for s in self.stores for path in s.groups):
            raise ForeignError(f"{self.location}: is an HDF5 file, but Keras did not write it. Open it with h5py.")
        self.format = "keras-weights-h5"
        self.description = "Keras weights, sharded" if self.sharded else "Keras weights"
        self.loader = "Model.load_weights, in the Keras that wrote it"
        if self.record.group_names:
            self.record.version, self.loader = "3", "keras.Model.load_weights"

    def _name_writer(self, kind: str, call: str) -> None:
        version = self.record.version
        self.description = f"{kind}, written by Keras {version}" if version else kind
        self.loader = f"{'tf_keras' if version.startswith(('1.', '2.')) else 'keras'}.{call}"

    def _chunks(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        return self._store_of[entry.name].chunks(entry, start, stop)

    def strings(self, name: str) -> list[bytes]:
        return self._store_of[name].strings(name)

    def dataset(self, name: str) -> Any:
        return self._store_of[name].dataset(name)

    def check_container(self) -> Iterator[Problem]:
        return self.archive.check() if self.archive else iter(())

    def disk(self) -> list[DiskPart]:
        parts = dict(super().disk())
        for name, info in self.archive.members.items() if self.archive else ():
            if name != WEIGHTS_MEMBER:
                part = "assets" if name.startswith("assets/") else "config"
                size = min(info.compress_size, parts.get(self.framing, 0))
                parts[part] = parts.get(part, 0) + size
                parts[self.framing] = parts.get(self.framing, 0) - size
        return [DiskPart(part, size) for part, size in parts.items() if size]
