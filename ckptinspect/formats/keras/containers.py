"""The files that Keras keeps a model in: an archive, shards with an index, or one HDF5 file."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from ckptinspect.formats.archive import Archive
from ckptinspect.formats.finder import below, files_below
from ckptinspect.formats.keras import names
from ckptinspect.formats.keras.assets import assets_by_name
from ckptinspect.formats.keras.fit import check_vocabularies
from ckptinspect.formats.keras.hdf5 import text_of
from ckptinspect.formats.keras.names import CONFIG_MEMBER, METADATA_MEMBER, WEIGHTS_MEMBER
from ckptinspect.formats.keras.source import KerasPart, KerasSource
from ckptinspect.formats.keras.suffixes import SHARDED_ENDING, loadable_name
from ckptinspect.formats.other_files import count_other_files
from ckptinspect.model.disk import DiskPart, Part
from ckptinspect.model.problem import Problem
from ckptinspect.storage.crc_recorder import CrcRecorder
from ckptinspect.storage.location import Location

_METADATA_HEAD_BYTES = 1 << 16
_FIRST_SHARD_ENDING = "_00000.weights.h5"


class ArchiveSource(KerasSource):
    """A `.keras` file: a zip of the weights, the config and any assets."""

    format = names.ARCHIVE_NAME
    framing = KerasPart.HDF5_AND_ZIP
    checksums = "zip CRC32"

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self.archive = Archive(location)
        self._add_store(location, self.archive)
        self._fill_table()
        # The zip's CRC covers all the weights. Noting it as they are read saves downloading them a second time.
        self._recorder = CrcRecorder(location) if location.remote else None
        if self._recorder is not None:
            self.entries.files[0] = self._recorder
        self._read_config(self._member(CONFIG_MEMBER), self._member(METADATA_MEMBER))
        self._describe("Keras archive", "models.load_model")
        self._require_name(loadable_name(location.name, self.format))

    def _member(self, name: str) -> bytes | None:
        return self.archive.read(name) if name in self.archive.members else None

    def check_layout(self) -> Iterator[Problem]:
        yield from super().check_layout()
        members = {name.replace("\\", "/") for name in self.archive.members}
        yield from check_vocabularies(self.location, self.record.model_config, lambda path: path in members)

    def check_container(self) -> Iterator[Problem]:
        return self.archive.check(self.archive.members, self._recorder)

    def disk(self) -> list[DiskPart]:
        parts = Counter(dict(super().disk()))
        for name, info in self.archive.members.items():
            if name != WEIGHTS_MEMBER:
                size = min(info.compress_size, parts[self.framing])
                parts[Part.ASSETS if name.startswith("assets/") else Part.CONFIG] += size
                parts[self.framing] -= size
        return [DiskPart(part, size) for part, size in parts.items() if size]

    def release(self) -> None:
        super().release()
        self.archive.close()


class ShardedSource(KerasSource):
    """A `.weights.json` and the shards that it names."""

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._add_shards(location)
        self._fill_table(names_shards=True)
        self._describe_weights("Keras weights, sharded")
        # Keras first opens the shard that is named after the index, whatever the index says.
        for store in self.stores:
            stem = store.location.name.removesuffix(_FIRST_SHARD_ENDING)
            if stem != store.location.name and location.name.replace(".weights", "") != f"{stem}.json":
                self._require_name(stem + SHARDED_ENDING)


class Hdf5Source(KerasSource):
    """One HDF5 file, in either layout."""

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._add_store(location)
        self._fill_table()
        if self.record.is_legacy:
            with self.stores[0].reporting_damage():
                self._describe_legacy(self.stores[0].root.attrs)
        else:
            self._describe_weights("Keras weights")
            if location.name == WEIGHTS_MEMBER:
                self._find_config_beside()
        # KerasHub has its own name for adapters.
        if names.LORA_RANK_KEY not in self.entries:
            self._require_name(loadable_name(location.name, self.format))

    def check_layout(self) -> Iterator[Problem]:
        yield from super().check_layout()
        folder = self.folder
        if folder is not None:
            yield from check_vocabularies(folder, self.record.model_config, lambda path: below(folder, path).is_file())

    def _describe_legacy(self, attributes: Any) -> None:
        self.format = names.LEGACY_NAME
        self.optimizer_storage = names.LEGACY_STORAGE
        self.record.version = text_of(attributes.get("keras_version", ""))
        if "model_config" in attributes:
            self._is_whole_model = True
            self.record.model_config = self._parse_json(attributes["model_config"], "model_config")
            self._describe("Keras model in legacy HDF5", "models.load_model")
        else:
            self._describe("Keras weights in legacy HDF5", "Model.load_weights")
        if "training_config" in attributes:
            self.record.training_config = self._parse_json(attributes["training_config"], "training_config")

    def _find_config_beside(self) -> None:
        """`model.save(folder, zipped=False)` leaves an archive's members in a folder."""
        config = self.location.sibling(CONFIG_MEMBER)
        metadata = self.location.sibling(METADATA_MEMBER)
        if not config.is_file() or not metadata.is_file():
            return
        if b'"keras_version"' not in metadata.read(0, _METADATA_HEAD_BYTES):
            return
        self._read_config(config.read(), metadata.read())
        self._describe("Keras model in a folder", "models.load_model, on the folder")
        self.add_file(config, Part.CONFIG)
        self.add_file(metadata, Part.CONFIG)
        folder = self.folder = self.location.parent
        if folder.listing():
            assets = files_below(folder.child("assets"))
        else:
            assets, self.knows_its_assets = assets_by_name(folder, self.record.model_config, self.stores[0].groups)
        for asset in assets:
            self.add_file(asset, Part.ASSETS)
        count_other_files(self, folder)
