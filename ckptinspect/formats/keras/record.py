"""What a Keras file says about its model, and the names that Keras gives its parts."""

import re
from dataclasses import dataclass, field
from typing import Any

from ckptinspect.model.source import OptimizerStorage
from ckptinspect.model.style import Style

ARCHIVE_NAME = "keras-v3"
WEIGHTS_NAME = "keras-weights-h5"
LEGACY_NAME = "keras-legacy-h5"

CONFIG_MEMBER = "config.json"
METADATA_MEMBER = "metadata.json"
WEIGHTS_MEMBER = "model.weights.h5"
# In a legacy file.
OPTIMIZER_GROUP = "optimizer_weights"
TOP_LEVEL_GROUP = "top_level_model_weights"
# On an average that `strip` kept without the rest of its optimizer's list: the key of its owner.
AVERAGE_MARK = "ckptinspect_average_of"

STORAGE = OptimizerStorage(list_only=True, repeats_inner=True)
LEGACY_STORAGE = OptimizerStorage(list_only=True)
_KEY = re.compile(r"(?:^|/)vars/\d+$")
_LEGACY_KEY = re.compile(r"^model_weights/|:0$")


@dataclass
class KerasRecord:
    """For the evidence, the audit and the rewriter."""

    is_legacy: bool = False
    version: str = ""
    model_config: Any = None
    training_config: Any = None
    # The `name` attribute of each `vars` group.
    group_names: dict[str, str] = field(default_factory=dict)
    # Groups and datasets by when they were written, which is the model's order.
    order: dict[str, int] = field(default_factory=dict)
    # Legacy files: each group's datasets, in the order of its `weight_names`, and the names without a dataset.
    weight_names: dict[str, list[str]] = field(default_factory=dict)
    absent: list[str] = field(default_factory=list)
    # The owner of each dataset that has our own `AVERAGE_MARK`.
    averages: dict[str, str] = field(default_factory=dict)

    @property
    def style(self) -> Style:
        return Style.KERAS3 if self.version.startswith("3") else Style.KERAS2


def is_keras_key(key: str) -> bool:
    return bool(_KEY.search(key) or _LEGACY_KEY.search(key))


def optimizer_storage_of(key: str) -> OptimizerStorage:
    """For a listing: that of the format which has keys like this one."""
    if _KEY.search(key):
        return STORAGE
    return LEGACY_STORAGE if _LEGACY_KEY.search(key) else OptimizerStorage()
