"""Telling a Hugging Face folder from others, and which of its files make the checkpoint."""

from collections.abc import Callable, Collection
from itertools import takewhile
from typing import NamedTuple

from ckptinspect.errors import AccessError
from ckptinspect.formats.finder import Claim, Finder, Members
from ckptinspect.formats.huggingface import layout
from ckptinspect.model.patterns import lazy_pattern
from ckptinspect.storage.location import Location

_MARKS = (layout.MODEL_CONFIG, layout.ADAPTER_CONFIG, layout.TRAINER_STATE, layout.ARGUMENTS)
_CONFIG_KEY = lazy_pattern(rb'"(?:model_type|architectures?|transformers_version)"\s*:')
_CONFIG_HEAD_BYTES = 1 << 16
_MOST_PROCESSES = 1 << 14


class Contents(NamedTuple):
    """File names. `weights` is None where a Trainer's checkpoint has lost them, and `state` is empty for a model."""

    weights: str | None
    state: list[str]


def contents_of(folder: Location, members: Members | None = None) -> Contents | None:
    """None for any other folder. A server may not list a folder, so without `members` files are asked for by name."""

    def has(name: str) -> bool:
        if members:
            return name in members and not members[name].is_dir
        return folder.child(name).is_file()

    try:
        if not any(map(has, _MARKS)):
            return None
        weights = next(filter(has, layout.WEIGHTS), None)
        if has(layout.TRAINER_STATE) or has(layout.ARGUMENTS):
            state = _state_files(members or folder.listing(), has)
            # DeepSpeed and FSDP can keep both the weights and the optimizer in folders of their own.
            if state and (weights or any(name in layout.OPTIMIZERS for name in state)):
                return Contents(weights, state)
        if weights in layout.ADAPTER_WEIGHTS:
            is_a_model = has(layout.ADAPTER_CONFIG)
        else:
            is_a_model = weights is not None and has(layout.MODEL_CONFIG) and _is_model_config(folder)
    except AccessError:
        return None
    return Contents(weights, []) if is_a_model else None


def _state_files(members: Members, has: Callable[[str], bool]) -> list[str]:
    if members:
        return sorted(filter(has, filter(layout.is_state_file, members)))
    numbered = (f"rng_state_{number}.pth" for number in range(_MOST_PROCESSES))
    return sorted([*filter(has, layout.STATE_FILES), *takewhile(has, numbered)])


def _is_model_config(folder: Location) -> bool:
    """An empty one counts, so that it is reported as damaged."""
    head = folder.child(layout.MODEL_CONFIG).read(0, _CONFIG_HEAD_BYTES)
    return not head or _CONFIG_KEY.search(head) is not None


def _own_names(contents: Contents, names: Collection[str]) -> list[str]:
    fixed = {contents.weights, *contents.state, *_MARKS, *layout.CONFIGS, *layout.PREPROCESSING}
    shards = {name for name in names if contents.weights and layout.index_of_shard(name) == contents.weights}
    return [name for name in names if name in fixed or name in shards]


def _holds_a_training_run(members: Members) -> bool:
    """Converted weights next to a TensorFlow checkpoint are not the folder's main checkpoint."""
    return any(name.endswith(".index") for name in members)


class FolderFinder(Finder):
    """A JSON file selects its whole folder. A weights file that is passed by name is read alone."""

    def find(self, path: Location) -> Location | None:
        if path.is_file():
            if path.name not in (*layout.CONFIGS, layout.TRAINER_STATE):
                return None
            path = path.parent
        if contents_of(path) is None or _holds_a_training_run(path.listing()):
            return None
        return path

    def claim(self, folder: Location, members: Members) -> Claim:
        contents = contents_of(folder, members) if members else None
        if contents is None or _holds_a_training_run(members):
            return Claim()
        return Claim([folder], _own_names(contents, members))

    def main_file(self, checkpoint: Location) -> Location:
        contents = contents_of(checkpoint)
        if contents is None or contents.weights is None or contents.state:
            return checkpoint
        return checkpoint.child(contents.weights)

    def files_of(self, checkpoint: Location, beside: Collection[str]) -> list[Location]:
        members = checkpoint.listing()
        contents = contents_of(checkpoint, members)
        return [checkpoint.child(name) for name in _own_names(contents, members)] if contents else []
