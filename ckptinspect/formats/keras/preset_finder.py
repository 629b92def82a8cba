"""Finding KerasHub presets: folders with a backbone's weights, a task's weights, configs and assets."""

from ckptinspect.errors import AccessError
from ckptinspect.formats.finder import Claim, Members
from ckptinspect.formats.keras.names import CONFIG_MEMBER, METADATA_MEMBER, WEIGHTS_MEMBER
from ckptinspect.formats.shards import ShardFinder
from ckptinspect.model.patterns import lazy_pattern
from ckptinspect.storage.location import Location

SHARD_INDEX = "model.weights.json"
TASK_WEIGHTS = "task.weights.h5"
TOKENIZER_CONFIG = "tokenizer.json"
CONFIGS = (
    CONFIG_MEMBER,
    METADATA_MEMBER,
    "task.json",
    "preprocessor.json",
    TOKENIZER_CONFIG,
    "audio_converter.json",
    "image_converter.json",
    "video_converter.json",
)
_SHARD_NAME = lazy_pattern(r"model_\d{5}\.weights\.h5")
# KerasHub was once called KerasNLP.
_VERSION_KEY = lazy_pattern(rb'"keras_(?:hub|nlp)_version"')
_METADATA_HEAD_BYTES = 1 << 16


def is_preset_file(name: str) -> bool:
    return name in (WEIGHTS_MEMBER, SHARD_INDEX, TASK_WEIGHTS, *CONFIGS) or _SHARD_NAME.fullmatch(name) is not None


def _is_preset(folder: Location) -> bool:
    metadata = folder.child(METADATA_MEMBER)
    try:
        if not metadata.is_file() or not _VERSION_KEY.search(metadata.read(0, _METADATA_HEAD_BYTES)):
            return False
    except AccessError:
        return False
    return any(folder.child(name).is_file() for name in (WEIGHTS_MEMBER, SHARD_INDEX, TASK_WEIGHTS))


class WeightsFinder(ShardFinder):
    """Finds a preset's folder from any of its files, and Keras weights that are shards with an index."""

    def __init__(self) -> None:
        super().__init__(r"(.*)_\d{5}\.weights\.h5", ".weights.json")

    def find(self, path: Location) -> Location | None:
        if not path.is_file():
            return path if _is_preset(path) else None
        if is_preset_file(path.name) and _is_preset(path.parent):
            return path.parent
        return super().find(path)

    def claim(self, folder: Location, members: Members) -> Claim:
        if METADATA_MEMBER not in members or not _is_preset(folder):
            return super().claim(folder, members)
        own_names = [name for name in members if is_preset_file(name) or name == "assets"]
        others = super().claim(folder, {name: info for name, info in members.items() if name not in own_names})
        return Claim([folder, *others.checkpoints], [*own_names, *others.names])
