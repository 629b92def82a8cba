"""A KerasHub preset as one source: the backbone's weights and the task's, with their configs and assets."""

import json
import re
from typing import Any

from ckptinspect.errors import COPY_AGAIN, DamagedError
from ckptinspect.formats.finder import files_below
from ckptinspect.formats.keras.assets import objects_in
from ckptinspect.formats.keras.config import settings
from ckptinspect.formats.keras.names import CONFIG_MEMBER, METADATA_MEMBER, TASK_PREFIX, WEIGHTS_MEMBER
from ckptinspect.formats.keras.preset_finder import CONFIGS, SHARD_INDEX, TASK_WEIGHTS
from ckptinspect.formats.keras.source import KerasSource
from ckptinspect.formats.other_files import count_other_files
from ckptinspect.model.disk import Part
from ckptinspect.model.problem import Problem
from ckptinspect.rules import Rule
from ckptinspect.storage.location import Location
from ckptinspect.text import decode_text

_PLAIN_CONFIG_NAME = re.compile(r"\w[\w-]*\.json")
_TOKENIZER_ASSETS = ("vocabulary.txt", "vocabulary.json", "vocabulary.spm", "merges.txt")
_COPY_FOLDER = "Copy the whole folder."


class PresetSource(KerasSource):
    """The two weights files can use the same keys, so the task's have `TASK_PREFIX` before them."""

    def __init__(self, folder: Location) -> None:
        super().__init__(folder)
        self.folder = folder
        self._add_backbone()
        if folder.child(TASK_WEIGHTS).is_file():
            self._add_store(folder.child(TASK_WEIGHTS), prefix=TASK_PREFIX)
        self._fill_table(names_shards=True)
        self._describe_weights("KerasHub preset")
        self._configs: dict[str, Any] = {}
        self._read_configs()
        self.loader = "from_preset in keras_hub, on the folder"
        if folder.listing():
            for asset in files_below(folder.child("assets")):
                self.add_file(asset, Part.ASSETS)
            count_other_files(self, folder)
        else:
            self._add_assets_by_name()

    def _add_backbone(self) -> None:
        """KerasHub prefers the single file, where there are shards too."""
        single = self.location.child(WEIGHTS_MEMBER)
        index = self.location.child(SHARD_INDEX)
        if single.is_file():
            self._add_store(single)
        elif index.is_file():
            self._add_shards(index)
        else:
            single.confirm_absent()
            cause = f"the preset is missing its backbone file, {WEIGHTS_MEMBER}"
            raise DamagedError(cause, Rule.MISSING_SHARD, where=self.location, hint=_COPY_FOLDER)

    def _read_configs(self) -> None:
        for name in CONFIGS:
            self._read_json(name)
        # A model with several tokenizers names a config for each.
        for item in list(objects_in(list(self._configs.values()))):
            name = str(settings(item).get("config_file"))
            if _PLAIN_CONFIG_NAME.fullmatch(name) and name not in self._configs:
                self._read_json(name)
        if CONFIG_MEMBER not in self._configs:
            message = f"{self.location.child(CONFIG_MEMBER)} is missing, so the preset will not load."
            self.problems.append(Problem(Rule.MISSING_ASSET, message, fix=_COPY_FOLDER))
        self.record.model_config = self._configs.get(CONFIG_MEMBER)
        metadata = self._configs.get(METADATA_MEMBER)
        if isinstance(metadata, dict) and metadata.get("keras_version"):
            self.record.version = str(metadata["keras_version"])
            self.description = f"KerasHub preset, written by Keras {self.record.version}"

    def _read_json(self, name: str) -> None:
        file = self.location.child(name)
        if not self.add_file(file, Part.CONFIG):
            return
        try:
            self._configs[name] = json.loads(decode_text(file.read()))
        except (ValueError, RecursionError):
            self._configs[name] = None
            message = f"{file} is not valid JSON, so the preset will not load."
            self.problems.append(Problem(Rule.DAMAGED_FILE, message, fix=COPY_AGAIN))

    def _add_assets_by_name(self) -> None:
        """A tokenizer's assets lie in a folder that is named after its config."""
        for name in self._configs:
            if "tokenizer" not in name:
                continue
            folder = self.location.child("assets").child(name.removesuffix(".json"))
            found = [self.add_file(folder.child(asset), Part.ASSETS) for asset in _TOKENIZER_ASSETS]
            if not any(found):
                self.knows_its_assets = False

    def model_configs(self) -> list[Any]:
        return list(self._configs.values())
