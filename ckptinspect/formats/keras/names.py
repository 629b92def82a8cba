"""What Keras calls the parts of its files, and what its keys look like."""

from ckptinspect.model.patterns import lazy_pattern
from ckptinspect.model.source import OptimizerStorage

ARCHIVE_NAME = "keras-v3"
WEIGHTS_NAME = "keras-weights-h5"
LEGACY_NAME = "keras-legacy-h5"

CONFIG_MEMBER = "config.json"
METADATA_MEMBER = "metadata.json"
WEIGHTS_MEMBER = "model.weights.h5"
# In a KerasHub preset: what stands before the keys of the task's own weights.
TASK_PREFIX = "task.weights.h5"
# In a legacy file.
OPTIMIZER_GROUP = "optimizer_weights"
TOP_LEVEL_GROUP = "top_level_model_weights"
# On an average that `strip` kept without the rest of its optimizer's list: the key of its owner.
AVERAGE_MARK = "ckptinspect_average_of"
# In KerasHub's `.lora.h5`.
LORA_RANK_KEY = "lora/vars/rank"
LORA_KEY = lazy_pattern(r"lora/(?P<layer>\d+)/vars/(?P<matrix>\w+)")

STORAGE = OptimizerStorage(list_only=True, repeats_inner=True)
LEGACY_STORAGE = OptimizerStorage(list_only=True)
_KEY = lazy_pattern(r"(?:^|/)vars/\d+$")
_LEGACY_KEY = lazy_pattern(r"^model_weights/|:0$")
# Lists keep the model's order. Attributes are saved by the alphabet, so we know only those of Keras's own layers.
_IN_LAYER_LISTS = lazy_pattern(
    r"(?:(?:layers|_layer_checkpoint_dependencies)/[^/]+/)+"
    r"(?:(?:cell|forward_layer|backward_layer|_?(?:query|key|value|output)_dense)/)*"
    r"vars/\d+"
)


def is_in_layer_lists(key: str) -> bool:
    return _IN_LAYER_LISTS.fullmatch(key) is not None


def is_keras_key(key: str) -> bool:
    return bool(_KEY.search(key) or _LEGACY_KEY.search(key))


def optimizer_storage_of(key: str) -> OptimizerStorage:
    """For a listing: that of the format which has keys like this one."""
    if _KEY.search(key):
        return STORAGE
    return LEGACY_STORAGE if _LEGACY_KEY.search(key) else OptimizerStorage()
