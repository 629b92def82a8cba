"""Finding TensorFlow's checkpoints, which are a prefix, a pattern or a folder."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from ckptinspect.errors import COPY_AGAIN, CkptError, DamagedError, NotFoundError
from ckptinspect.formats.finder import Claim, Finder, Members, NoticeKind, Remains
from ckptinspect.formats.probe import Probe
from ckptinspect.formats.tensorflow.empty_prefix import prefix_in
from ckptinspect.formats.tensorflow.file_names import (
    FINGERPRINT,
    KERAS_METADATA,
    MEMBER_ENDING,
    SAVED_MODEL_FILES,
    SHARD_NAME,
    UNFINISHED_NAME,
    V1_SHARD_NAME,
    VARIABLES,
    v1_prefix,
)
from ckptinspect.formats.tensorflow.sorted_table import MAGIC
from ckptinspect.model.patterns import lazy_pattern
from ckptinspect.rules import Rule
from ckptinspect.storage.lfs import is_lfs_pointer
from ckptinspect.storage.location import Location

# How people write "all the files of this prefix".
_GLOB_ENDING = lazy_pattern(r"\.(data-)?[-?*of0-9]*\*$|\.data-\?{5}-of-[?0-9]{5}$")
# A V1 file starts with a table record whose key is empty. One that was cut short has only that to show.
_V1_START = rb"\0\0[\x80-\xff]{0,4}[\0-\x7f]\x0a"
# The resource forks that macOS leaves on other file systems.
_RESOURCE_FORK = "._"
# A GraphDef starts with a node and that node's name. A SavedModel starts with its version.
_GRAPH_DEF_START = rb"\x0a[\x80-\xff]{0,4}[\0-\x7f]\x0a"
_TRAINING_GRAPHS = ("graph.pb", "graph.pbtxt")
_SAVED_MODEL_MEMBERS = (*SAVED_MODEL_FILES, FINGERPRINT, KERAS_METADATA)
# TF Hub describes a module in these protobufs, which start as a graph does.
_HUB_FILES = ("tfhub_module.pb", "smart_module.pb")
_SAVED_MODEL_FOLDERS = (VARIABLES, "assets", "assets.extra", "debug")


def is_v1_file(probe: Probe) -> bool:
    return probe.starts_with(_V1_START) or probe.ends_with(MAGIC)


def is_saved_model(members: Collection[str]) -> bool:
    return any(name in members for name in SAVED_MODEL_FILES)


def _holds_saved_model(folder: Location) -> bool:
    """By asking for the files, since a web server lists no folders."""
    return any(folder.child(name).is_file() for name in SAVED_MODEL_FILES) and not _holds_misnamed_graph(folder)


def _holds_misnamed_graph(folder: Location) -> bool:
    """Whether its `saved_model.pb` is a frozen graph."""
    file = folder.child(SAVED_MODEL_FILES[0])
    try:
        if not file.is_file() or folder.child(VARIABLES).child(f"{VARIABLES}.index").is_file():
            return False
        return Probe(file).starts_with(_GRAPH_DEF_START)
    except CkptError:
        return False


def _prefix_of(path: Location) -> Location:
    """The prefix that a file belongs to, or that a glob stands for. Any other path is its own prefix."""
    name = path.name
    unfinished = UNFINISHED_NAME.fullmatch(name)
    if unfinished and ".tempstate" in name:
        return path.sibling(unfinished["prefix"])
    stem = _GLOB_ENDING.sub("", MEMBER_ENDING.sub("", name))
    return path if stem == name else prefix_in(path.parent, stem)


def _has_index(prefix: Location) -> bool:
    return prefix.with_suffix(".index").is_file()


def _is_in_saved_model(prefix: Location) -> bool:
    return prefix.name == VARIABLES and prefix.parent.name == VARIABLES and _holds_saved_model(prefix.parent.parent)


class BundleFinder(Finder):
    """A bundle is a prefix, to which its index, its shards and its `.meta` add their endings."""

    dash_means_step = True

    def find(self, path: Location) -> Location | None:
        if not path.name:
            return None
        prefix = path if _has_index(path) else _prefix_of(path)
        if prefix is path or _has_index(prefix):
            return prefix if _has_index(prefix) and not _is_in_saved_model(prefix) else None
        if path.is_file() and V1Finder().find(path) is None:
            # This is a part of a checkpoint, so no other format should try to read it.
            raise self.explain_absence(prefix) or NotFoundError("is not part of any checkpoint", where=path)
        return None

    def claim(self, folder: Location, members: Members) -> Claim:
        prefixes = []
        names = []
        for name in sorted(members):
            if members[name].is_dir:
                continue
            if MEMBER_ENDING.search(name) or UNFINISHED_NAME.fullmatch(name) or name in _TRAINING_GRAPHS:
                names.append(name)
            if name.endswith(".index") and not name.startswith(_RESOURCE_FORK):
                prefixes.append(prefix_in(folder, name.removesuffix(".index")))
        return Claim(prefixes, names)

    def main_file(self, checkpoint: Location) -> Location:
        return checkpoint.with_suffix(".index")

    def files_of(self, checkpoint: Location, beside: Collection[str]) -> list[Location]:
        prefix = checkpoint.name
        start = f"{prefix}."
        own = [name for name in beside if name.startswith(start) and MEMBER_ENDING.sub("", name) == prefix]
        return [checkpoint.sibling(name) for name in own]

    def explain_absence(self, path: Location) -> CkptError | None:
        if path.is_dir():
            for name in sorted(path.listing()):
                match = UNFINISHED_NAME.fullmatch(name) or SHARD_NAME.fullmatch(name)
                if match:
                    return self._why_no_index(prefix_in(path, match["prefix"]))
            return None
        return self._why_no_index(path)

    def _why_no_index(self, prefix: Location) -> CkptError | None:
        prefix.with_suffix(".index").confirm_absent()
        members = prefix.parent.listing()
        for name in members:
            match = UNFINISHED_NAME.fullmatch(name)
            if match and match["prefix"] == prefix.name:
                cause = f"the save never finished, and left only {name}"
                return DamagedError(cause, Rule.UNFINISHED_SAVE, where=prefix, hint="Use an earlier step.")
        if prefix.name in _prefixes_of_shards(members):
            cause = f"{prefix}.index is missing: the save never finished, or it was not copied"
            return DamagedError(cause, Rule.UNFINISHED_SAVE, hint="The data files cannot be read without the index.")
        if f"{prefix.name}.meta" in members:
            hint = "Use `ckptinspect graph` to read the .meta file."
            return NotFoundError(
                "only its .meta file exists, which does not contain the values", where=prefix, hint=hint
            )
        return None

    def remains(self, folder: Location, members: Members) -> Iterator[Remains]:
        for name in sorted(_prefixes_of_shards(members)):
            if f"{name}.index" not in members:
                prefix = prefix_in(folder, name)
                message = f"{prefix} has data files but no index: its save never finished, or it was not copied."
                yield Remains(prefix, DamagedError(message, Rule.UNFINISHED_SAVE))

    def leftover_kind(self, name: str) -> NoticeKind | None:
        if ".tempstate" in name:
            return NoticeKind.UNFINISHED_SAVE
        if SHARD_NAME.fullmatch(name):
            return NoticeKind.ORPHANED_SHARD
        if re.search(r"-\d+\.meta$", name):
            return NoticeKind.ORPHANED_META
        return None

    def is_scratch(self, folder: Location) -> bool:
        if not UNFINISHED_NAME.fullmatch(folder.name):
            return False
        try:
            return all(name.startswith("part-") for name in folder.listing())
        except CkptError:
            return False


def _prefixes_of_shards(names: Collection[str]) -> set[str]:
    matches = [SHARD_NAME.fullmatch(name) for name in names if not name.startswith(_RESOURCE_FORK)]
    return {match["prefix"] for match in matches if match}


class V1Finder(Finder):
    """A V1 checkpoint is one file, or several that TensorFlow opens by their pattern."""

    dash_means_step = True

    def find(self, path: Location) -> Location | None:
        prefix = _prefix_of(path)
        if prefix.is_file():
            # A file that is named directly can be anything: datasets are sharded under such names too.
            is_v1 = prefix is not path or (V1_SHARD_NAME.fullmatch(path.name) and is_v1_file(Probe(path)))
            return _pattern_for(prefix) if is_v1 else None
        if prefix.is_dir():
            return None
        pattern = V1_SHARD_NAME.fullmatch(prefix.name)
        if pattern:
            first = prefix.sibling(f"{pattern['prefix']}-00000-of-{pattern['count']}")
            if first.is_file():
                return _pattern_for(first)
        stem = pattern["prefix"] if pattern else prefix.name.rstrip("-*")
        for name in sorted(prefix.parent.listing()):
            if name != stem and v1_prefix(name) == stem:
                return _pattern_for(prefix.sibling(name))
        return None

    def claim(self, folder: Location, members: Members) -> Claim:
        shards: dict[str, list[str]] = defaultdict(list)
        for name in sorted(members):
            if V1_SHARD_NAME.fullmatch(name) and not members[name].is_dir and not name.startswith("."):
                shards[_pattern_for(folder.child(name)).name].append(name)
        checkpoints = []
        for pattern, names in shards.items():
            # The first shard may be the one that is damaged.
            if any(_may_be_v1(folder.child(name)) for name in names[:2]):
                checkpoints.append(folder.child(pattern))
        for name, info in members.items():
            if not info.is_dir and name not in shards and _is_pointer_with_meta(folder.child(name), info.size):
                checkpoints.append(folder.child(name))
                shards[name].append(name)
        return Claim(checkpoints, [name for names in shards.values() for name in names])

    def base_name(self, checkpoint: Location) -> str:
        return v1_prefix(checkpoint.name)

    def files_of(self, checkpoint: Location, beside: Collection[str]) -> list[Location]:
        stem = v1_prefix(checkpoint.name)
        alike = [name for name in beside if name.startswith(stem)]
        return [checkpoint.sibling(name) for name in alike if stem in (v1_prefix(name), name.removesuffix(".meta"))]


def _may_be_v1(file: Location) -> bool:
    try:
        return is_v1_file(Probe(file)) or _is_pointer_with_meta(file, file.size)
    except CkptError:
        return False


def _is_pointer_with_meta(file: Location, size: int) -> bool:
    """A Git LFS pointer does not show the real file's format, but a `.meta` next to it does."""
    try:
        return size < 1024 and file.sibling(f"{v1_prefix(file.name)}.meta").is_file() and is_lfs_pointer(file)
    except CkptError:
        return False


def saver_checkpoints_in(folder: Location) -> list[str]:
    """The names of the bundles and the V1 files in a folder."""
    members = folder.listing()
    bundles = BundleFinder().claim(folder, members)
    others = [name for name, info in members.items() if not info.is_dir and name not in bundles.names]
    return [prefix.name for prefix in bundles.checkpoints] + [name for name in others if _may_be_v1(folder.child(name))]


def _pattern_for(file: Location) -> Location:
    match = V1_SHARD_NAME.fullmatch(file.name)
    if match and int(match["count"]) > 1:
        return file.sibling(f"{match['prefix']}-?????-of-{match['count']}")
    return file


class SavedModelFinder(Finder):
    """A SavedModel is a folder. Any of its own files, or its `variables` folder, selects it."""

    def find(self, path: Location) -> Location | None:
        if _is_in_saved_model(_prefix_of(path)):
            return path.parent.parent
        if path.is_file():
            if path.name in _SAVED_MODEL_MEMBERS and _holds_saved_model(path.parent):
                return path.parent
            if path.name in (FINGERPRINT, KERAS_METADATA):
                cause = "is part of a SavedModel, and does not contain weights"
                raise NotFoundError(cause, where=path, hint="Use the folder that contains saved_model.pb.")
            return None
        if _holds_saved_model(path):
            return path
        if path.name == VARIABLES and path.is_dir() and _holds_saved_model(path.parent):
            return path.parent
        return None

    def claim(self, folder: Location, members: Members) -> Claim:
        if is_saved_model(members) and not _holds_misnamed_graph(folder):
            return Claim([folder], _SAVED_MODEL_MEMBERS + _SAVED_MODEL_FOLDERS + _HUB_FILES)
        return Claim([], (FINGERPRINT, KERAS_METADATA))

    def remains(self, folder: Location, members: Members) -> Iterator[Remains]:
        has_its_other_files = VARIABLES in members and (FINGERPRINT in members or KERAS_METADATA in members)
        if has_its_other_files and not is_saved_model(members):
            error = DamagedError("is missing its saved_model.pb", Rule.DAMAGED_GRAPH, where=folder, hint=COPY_AGAIN)
            yield Remains(folder, error)
