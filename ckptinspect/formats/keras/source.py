"""Keras files as sources. Each kind is one or more HDF5 files, with or without a config."""

import json
from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import Any

from ckptinspect.errors import COPY_AGAIN, ForeignError, damage_in
from ckptinspect.formats.archive import Archive
from ckptinspect.formats.keras import names
from ckptinspect.formats.keras.assets import objects_in
from ckptinspect.formats.keras.config import class_of
from ckptinspect.formats.keras.fit import check_weights
from ckptinspect.formats.keras.hdf5 import Hdf5File, child_path, name_list, text_of
from ckptinspect.formats.keras.links import resolved
from ckptinspect.formats.keras.names import CONFIG_MEMBER, METADATA_MEMBER
from ckptinspect.formats.keras.prefetch import prefetch_structure
from ckptinspect.formats.keras.record import KerasRecord
from ckptinspect.formats.keras.separators import backslash_groups, separator_problem
from ckptinspect.formats.keras.shard_contents import check_shards
from ckptinspect.formats.shards import prefetch_shards, read_shard_index
from ckptinspect.model.disk import Part
from ckptinspect.model.naming import SLASHES
from ckptinspect.model.problem import Problem
from ckptinspect.model.quantization import QuantizedWeight
from ckptinspect.model.source import Source
from ckptinspect.model.table import Entry
from ckptinspect.rules import Caveat, Rule
from ckptinspect.storage.lfs import refuse_lfs_pointer
from ckptinspect.storage.location import Location
from ckptinspect.text import some_of

# Keras 3 loads these only when it is told that they are trusted.
_KNOWN_MODULES = ("keras", "tf_keras", "builtins")
_UNSAFE_CLASSES = ("__lambda__", "TFSMLayer", "TorchModuleWrapper")


class KerasPart(StrEnum):
    """The parts of the disk that only Keras's formats have."""

    HDF5 = "HDF5 structure"
    HDF5_AND_ZIP = "HDF5 and zip structure"


class KerasSource(Source):
    """What the kinds have in common."""

    framing = KerasPart.HDF5
    optimizer_storage = names.STORAGE
    keys_are_positional = True
    # HDF5 can give one dataset two names.
    shares_storage = True
    graph_advice = "Load it in Keras and call model.export(folder), then use that folder."

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self.naming = SLASHES
        self.record = KerasRecord()
        self.stores: list[Hdf5File] = []
        # The index of its shards, if it has any.
        self.index: Location | None = None
        # The folder that a loader is given, for an unzipped model or a preset.
        self.folder: Location | None = None
        # False if that folder cannot be listed, and may contain assets with unknown names.
        self.knows_its_assets = True
        self._is_whole_model = False
        self._store_of: dict[str, Hdf5File] = {}

    def _add_store(self, file: Location, archive: Archive | None = None, prefix: str = "") -> None:
        refuse_lfs_pointer(file)
        self.add_file(file, Part.DATA)
        start = archive.offset_of(names.WEIGHTS_MEMBER) if archive else 0
        if start is not None:
            prefetch_structure(file, start)
        store = Hdf5File(file, archive, prefix)
        self.stores.append(store)
        self._store_of.update(dict.fromkeys(store.datasets, store))
        self.record.averages.update(store.averages)
        for key in sorted(store.addresses, key=store.addresses.__getitem__):
            self.record.order.setdefault(key, len(self.record.order))
        with store.reporting_damage():
            for path, group in store.groups.items():
                if _is_vars_group(path) and "name" in group.attrs:
                    self.record.group_names[path] = text_of(group.attrs["name"])
                elif path in ("", "model_weights") and {"layer_names", "layer_names0"} & group.attrs.keys():
                    self._read_legacy_lists(store, path)
        if store.outside:
            message = (
                f"{store.location}: {some_of(store.outside)} in this file link to other files, which are not read."
            )
            self.problems.append(Problem(Rule.OUTSIDE_REFERENCE, message, tuple(store.outside)))

    def _add_shards(self, index: Location) -> None:
        self.index = index
        shards = read_shard_index(self, index)
        prefetch_shards([shard.file for shard in shards], lambda file: prefetch_structure(file, shards=len(shards)))
        for shard in shards:
            self._add_store(shard.file)
        self.problems += check_shards(shards, self.stores)

    def _read_legacy_lists(self, store: Hdf5File, path: str) -> None:
        self.record.is_legacy = True
        layers = [child_path(path, name) for name in name_list(store.groups[path], "layer_names")]
        for layer in (*layers, child_path(path, names.TOP_LEVEL_GROUP), names.OPTIMIZER_GROUP):
            if layer in store.groups:
                keys = [f"{layer}/{name}" for name in name_list(store.groups[layer], "weight_names")]
                self.record.weight_names[layer] = [key for key in keys if key in store.datasets]
                self.record.absent += [key for key in keys if resolved(key, store.links) not in store.datasets]
            elif layer in layers and resolved(layer, store.links) not in store.groups:
                self.record.absent.append(layer)

    def _fill_table(self, *, names_shards: bool = False) -> None:
        self._find_backslashes()
        numbers = {store: self.entries.add_file(store.location) for store in self.stores}
        for key, store in sorted(self._store_of.items()):
            dtype, shape, stored_bytes, offset = store.datasets[key]
            with damage_in(store.location):
                tensor_type = self.entries.type_of(dtype, shape)
            self.entries.add(
                key,
                tensor_type,
                size=stored_bytes,
                stored_bytes=stored_bytes,
                shard=store.location.name if names_shards else None,
                file=None if offset is None else numbers[store],
                offset=offset or 0,
                plain=offset is not None,
            )

    def _find_backslashes(self) -> None:
        """A legacy file names its groups after the layers, and a layer's name may have a backslash."""
        paths = [path for store in self.stores for path in backslash_groups(store)]
        if paths and not self.record.is_legacy:
            self.problems.append(separator_problem(self.location, paths))

    def _require_name(self, name: str) -> None:
        """Warn unless the file has this name, which Keras needs."""
        if name != self.location.name:
            message = (
                f"{self.location}: Keras 3 chooses its loader from the file name, "
                "and will not load a file with this name."
            )
            self.problems.append(Problem(Rule.WRONG_SUFFIX, message, fix=f"Rename it to {name}."))
            self.loader += f", once it is renamed to {name}"

    def _parse_json(self, raw: Any, what: str) -> Any:
        try:
            return json.loads(text_of(raw).removeprefix("\ufeff"))
        except (ValueError, RecursionError):
            message = f"{self.location}: its {what} is not valid JSON, so labels and roles come only from the weights."
            self.problems.append(Problem(Caveat.UNREADABLE_CONFIG, message))
            return None

    def _read_config(self, raw_config: bytes | None, raw_metadata: bytes | None) -> None:
        self._is_whole_model = True
        config = None if raw_config is None else self._parse_json(raw_config, CONFIG_MEMBER)
        metadata = None if raw_metadata is None else self._parse_json(raw_metadata, METADATA_MEMBER)
        self.record.model_config = config
        self.record.training_config = config.get("compile_config") if isinstance(config, dict) else None
        self.record.version = str(metadata.get("keras_version", "")) if isinstance(metadata, dict) else ""

    def _describe(self, kind: str, call: str) -> None:
        version = self.record.version
        self.description = f"{kind}, written by Keras {version}" if version else kind
        package = "tf_keras" if version.startswith(("1.", "2.")) else "keras"
        self.loader = f"{package}.{call}"
        needs_trust = any(class_of(item) in _UNSAFE_CLASSES for item in objects_in(self.record.model_config))
        if needs_trust:
            self.loader += ", with safe_mode=False if you trust its author"

    def loader_needs(self) -> list[str]:
        # Keras writes a module for each of its own classes, and null or the author's module for any other.
        objects = [item for item in objects_in(self.record.model_config) if class_of(item) and "module" in item]
        names = [class_of(item) for item in objects if str(item["module"]).split(".")[0] not in _KNOWN_MODULES]
        return list(dict.fromkeys(names))

    def _describe_weights(self, kind: str) -> None:
        paths = [path for store in self.stores for path in store.groups]
        if paths and not any(map(_is_vars_group, paths)):
            self.close()
            cause = "is an HDF5 file, but Keras did not write it"
            raise ForeignError(cause, where=self.location, hint="Open it with h5py.")
        self.format = names.WEIGHTS_NAME
        self.description = kind
        self.loader = "Model.load_weights, in the Keras that wrote it"
        # Only Keras 3 names its groups.
        if self.record.group_names:
            self.record.version = "3"
            self.loader = "keras.Model.load_weights"
        if names.LORA_RANK_KEY in self.entries:
            self._describe_adapters()

    def _describe_adapters(self) -> None:
        shapes = [self.entries.shape(key) for key in self.entries if key.endswith("/lora_kernel_b")]
        ranks = " and ".join(map(str, sorted({shape[0] for shape in shapes if shape}))) or "unknown"
        self.record.version = "3"
        self.description = f"LoRA adapters of rank {ranks}, without the weights of their base model"
        self.loader = "keras_hub.models.Backbone.load_lora_weights"

    def read_elements(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        store = self._store_of[entry.name]
        if store.datasets[entry.name].offset is None:
            return store.chunks(entry, start, stop)
        return super().read_elements(entry, start, stop)

    def read_strings(self, entry: Entry) -> list[bytes]:
        return self._store_of[entry.name].strings(entry.name)

    def records_order_of(self, name: str) -> bool:
        return self.record.is_legacy or names.is_in_layer_lists(name)

    def quantized_weights(self, labels: Mapping[str, str]) -> dict[str, QuantizedWeight]:
        from ckptinspect.formats.keras.real_values import quantized_weights

        return quantized_weights(self, self.record, labels)

    def dataset(self, name: str) -> Any:
        return self._store_of[name].dataset(name)

    def check_layout(self) -> Iterator[Problem]:
        # Weights that lie under other names would seem to be missing.
        has_other_names = any(store.links or store.outside or backslash_groups(store) for store in self.stores)
        if not has_other_names:
            yield from check_weights(self.location, self.record, self.entries)
        if self._is_whole_model and not class_of(self.record.model_config):
            message = f"{self.location} will not load: its config is missing or damaged."
            yield Problem(Rule.DAMAGED_FILE, message, fix=COPY_AGAIN)

    def declared_keys(self) -> list[str]:
        return [key for keys in self.record.weight_names.values() for key in keys] + self.record.absent

    def model_configs(self) -> list[Any]:
        return [self.record.model_config, self.record.training_config]

    def release(self) -> None:
        for store in self.stores:
            store.close()


def _is_vars_group(path: str) -> bool:
    return path.rpartition("/")[2] == "vars"
