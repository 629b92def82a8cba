"""The checkpoints that lie in one folder, and the steps that their names carry."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ckptinspect.errors import CkptError, DamagedError, ForeignError
from ckptinspect.formats.bundle import SHARD_NAME, V1_SHARD_NAME
from ckptinspect.model import Problem
from ckptinspect.readers.detect import detect
from ckptinspect.storage.location import Info, Location

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
UNFINISHED = re.compile(r"(.*?)(?:_temp(?:_[0-9a-f]{32})?|(?:\.index|\.data-\d{5}-of-\d{5})?\.tempstate\d+)", re.DOTALL)
_MODEL_EXTENSION = re.compile(r"\.(?:ckpt|keras|weights\.h5|weights\.json|h5|hdf5|safetensors|pb|npz|npy)$")
# Names that are never worth opening: a run's folder can hold a great many of them.
_BYSTANDER = re.compile(
    r"(?i)^\.|tfevents|^checkpoint$|^(?:graph\.pb|fingerprint\.pb|keras_metadata\.pb)|(?<!weights)(?<!index)\.json$|\.(?:meta|"
    r"txt|md|log|csv|tsv|jsonl|ya?ml|toml|config|gin|xml|html|pyc?|ipynb|sh|js|so|[ch]|png|jpe?g|gif|svg|pdf|wav|mp[34]|"
    r"tfrecords?|record|parquet|gz|tgz|tar|pkl)$"
)
_STEP = re.compile(
    r"(?i)(?:-|(?:step|epoch|iter|ckpt|checkpoint|model|weights)s?[_=.]?)(\d{1,18})(?=$|[-_](?:\D*\d+\.\d+)+$)"
)


class Target(NamedTuple):
    """A checkpoint that has been found and not yet opened. `kind` is a key of the reader table."""

    kind: str
    location: Location
    problems: tuple[Problem, ...] = ()

    @property
    def prefix_name(self) -> str:
        match = V1_SHARD_NAME.fullmatch(self.location.name) if self.kind == "v1" else None
        return match[1] if match else self.location.name

    @property
    def step(self) -> int | None:
        return split_step(self.prefix_name)[1]

    @property
    def run(self) -> str:
        """What the steps of one run have in common."""
        return split_step(self.prefix_name)[0]


def split_step(name: str) -> tuple[str, int | None]:
    stem = _MODEL_EXTENSION.sub("", name)
    if stem.isascii() and stem.isdigit() and len(stem) < 19:
        return name[len(stem) :], int(stem)
    match = _STEP.search(stem)
    if not match or re.search(r"(?:19|20)\d\d-[01]\d-[0-3]\d$", stem):  # a date's day is no step
        return name, None
    return stem[: match.start(1)].rstrip("-_=.") + name[len(stem) :], int(match[1])


def is_saved_model(members: Mapping[str, Info]) -> bool:
    return any(name in members for name in SAVED_MODEL_FILES)


def shard_index_name(name: str) -> str | None:
    """The JSON file that a shard of Keras weights or of safetensors belongs to, going by its name."""
    if match := re.fullmatch(r"(.*)_\d{5}\.weights\.h5", name):
        return match[1] + ".weights.json"
    match = re.fullmatch(r"(.*)-\d{5}-of-\d{5}\.safetensors", name)
    return match[1] + ".safetensors.index.json" if match else None


def v1_target(file: Location) -> Target:
    """TensorFlow opens a sharded V1 checkpoint by its pattern."""
    match = V1_SHARD_NAME.fullmatch(file.name)
    return Target("v1", file.sibling(f"{match[1]}-?????-of-{match[2]}") if match and int(match[2]) > 1 else file)


def bundles_in(folder: Location, members: Mapping[str, Info]) -> list[Target]:
    names = [name for name in sorted(members) if name.endswith(".index") and not members[name].is_dir]
    # `._name` is the resource fork that macOS leaves on other file systems.
    return [Target("bundle", folder.child(name[:-6])) for name in names if name[:2] != "._" and name[:-6]]


def without_an_index(folder: Location, members: Mapping[str, Info]) -> list[Target]:
    prefixes = {match[1] for name in members if name[:2] != "._" and (match := SHARD_NAME.fullmatch(name))}
    return [Target("bundle", folder.child(name)) for name in sorted(prefixes) if f"{name}.index" not in members]


def other_files_in(folder: Location, members: Mapping[str, Info]) -> list[Target]:
    """Everything but bundles. A model that will not open is included, so that opening it can say why."""
    found: dict[str, Target] = {}
    for name in sorted(members):
        skip = members[name].is_dir or name.endswith(".index") or name in SAVED_MODEL_FILES
        if skip or _BYSTANDER.search(name) or SHARD_NAME.fullmatch(name) or UNFINISHED.fullmatch(name):
            continue
        if shard_index_name(name) in members:
            continue
        file, looks_like_a_model = folder.child(name), bool(_MODEL_EXTENSION.search(name))
        try:
            kind = detect(file)
        except ForeignError as error:
            kind = "file" if error.framework else "listing"
        except CkptError as error:
            has_meta = isinstance(error, DamagedError) and f"{name}.meta" in members
            kind = "file" if looks_like_a_model or has_meta else "listing"
        if kind not in ("listing", "state", "saved-model-file") or (looks_like_a_model and not members[name].size):
            target = v1_target(file) if kind == "v1" else Target("file", file)
            found[target.location.name] = target
    return list(found.values())


def checkpoints_in(folder: Location, members: Mapping[str, Info]) -> list[Target]:
    saved_model = [Target("saved-model", folder)] if is_saved_model(members) else []
    return saved_model + bundles_in(folder, members) + other_files_in(folder, members)
