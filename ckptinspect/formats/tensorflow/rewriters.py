"""Stripped copies of TensorFlow's checkpoints and SavedModels."""

import os
from collections.abc import Sequence, Set
from functools import cached_property
from pathlib import Path

from ckptinspect.errors import COPY_AGAIN, CkptError, DamagedError
from ckptinspect.formats.finder import below
from ckptinspect.formats.folder_copy import FolderCopy
from ckptinspect.formats.tensorflow.bundle_writer import write_bundle
from ckptinspect.formats.tensorflow.checkpoint import TensorFlowSource
from ckptinspect.formats.tensorflow.file_names import (
    MEMBER_ENDING,
    OBJECT_GRAPH_KEY,
    SAVED_MODEL_FILES,
    SHARD_NAME,
    STATE_NAME,
    VARIABLES,
    shard_suffix,
    v1_prefix,
)
from ckptinspect.formats.tensorflow.finders import is_saved_model, saver_checkpoints_in
from ckptinspect.formats.tensorflow.in_use import TracedFunction, keys_read_by_outputs, traced_functions
from ckptinspect.formats.tensorflow.savers import Changes, amend_graph, amended_object_graph
from ckptinspect.formats.tensorflow.second_copies import SecondCopies
from ckptinspect.formats.tensorflow.state_file import latest_path, state_text
from ckptinspect.formats.tensorflow.store import TensorFlowPart
from ckptinspect.formats.writers import LeftOut, Rewriter, names_a_folder, not_replaceable
from ckptinspect.graphs.load import read_saved_model
from ckptinspect.graphs.nodes import Graph
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.disk import Part
from ckptinspect.model.plan import Item
from ckptinspect.model.roles import INFERENCE_ROLES
from ckptinspect.model.variable import Variable
from ckptinspect.protos.messages import parse
from ckptinspect.protos.tensorflow_pb2 import SavedModel
from ckptinspect.runtime import tensorflow
from ckptinspect.storage.atomic import output_path, staged
from ckptinspect.storage.location import LocalPath, Location, PathLike
from ckptinspect.text import some_of
from ckptinspect.values.output import OutputValues

_BUNDLE_PARTS = (Part.DATA, Part.INDEX)
_WHY_DROPPED: dict[str, str] = {
    TensorFlowPart.FINGERPRINT: "it is a checksum of the original files",
    Part.LEFTOVER_SHARDS: "it is left over from an earlier save, and the index does not use it",
}
# What TF Hub, TF-Agents and TF Serving add to a SavedModel. They are looked for where the folder cannot be listed.
_WELL_KNOWN_FILES = (
    "tfhub_module.pb",
    "smart_module.pb",
    "policy_specs.pbtxt",
    "collect_data_spec.pbtxt",
    "assets.extra/tf_serving_warmup_requests",
    "debug/saved_model_debug_info.pb",
)


class FrozenGraphRewriter(Rewriter):
    """There is never anything to drop."""

    @property
    def can_write(self) -> bool:
        return False

    def write(self, out: Path, items: Sequence[Item], values: OutputValues, force: bool) -> list[str]:
        raise CkptError("a frozen graph has no training state to strip", where=self.checkpoint.path)


class _BundleRewriter(Rewriter):
    """The copy is always a bundle, even if the original is not."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        assert isinstance(checkpoint.source, TensorFlowSource)
        self.source = checkpoint.source
        self._second_copies = SecondCopies(self.source)

    def required_keys(self) -> set[str]:
        return {OBJECT_GRAPH_KEY}

    def _changes(self, items: Sequence[Item]) -> Changes:
        kept = {item.variable.name for item in items}
        new_names = {item.variable.name: item.name for item in items if item.name != item.variable.name}
        return Changes(set(self.source.entries) - kept, new_names)

    def _write_variables(self, prefix: Path, items: Sequence[Item], values: OutputValues) -> None:
        source = self.source
        strings = {}
        if source.is_object_based:
            if source.object_graph is None:
                cause = "its object graph cannot be read, so a copy would not load"
                raise DamagedError(cause, where=source.location, hint=COPY_AGAIN)
            weights = {variable.name for variable in self.checkpoint.with_role(*INFERENCE_ROLES)}
            dropped = self._changes(items).dropped
            objects = self._second_copies.without(source.object_graph, dropped)
            strings[OBJECT_GRAPH_KEY] = amended_object_graph(objects, dropped, weights)
        write_bundle(prefix, source.store, items, strings, values)


class CheckpointRewriter(_BundleRewriter):
    """Writes a bundle, its `.meta` if it has one, and a state file."""

    @cached_property
    def _meta_graph(self) -> Graph | None:
        has_meta = any(file.part is Part.TRAINING_GRAPH for file in self.source.files)
        return self.source.read_graph() if has_meta else None

    def keys_in_use(self) -> set[str]:
        return keys_read_by_outputs(self._meta_graph, self.source.entries) if self._meta_graph else set()

    def target(self, out: PathLike) -> Path:
        path = output_path(out)
        if names_a_folder(out):
            return path / (v1_prefix(self.source.location.name) or "model.ckpt")
        return path.with_name(MEMBER_ENDING.sub("", path.name) or path.name)

    def write(self, out: Path, items: Sequence[Item], values: OutputValues, force: bool) -> list[str]:
        graph = self._meta_graph
        with staged(f"{out}.index", force=force, inputs=values.inputs, companions=_companions(out)) as index:
            self._write_variables(index.with_name(out.name), items, values)
            if graph is not None:
                amend_graph(graph, self.source.entries, self._changes(items))
                index.with_name(f"{out.name}.meta").write_bytes(graph.meta.SerializeToString())
        if _point_state_file_at(out):
            return []
        return ["The folder contains another run, so its state file was not changed. Load the copy by its full prefix."]

    def written_bytes(self, out: Path) -> int:
        endings = [".index", shard_suffix(0, 1)]
        if self._meta_graph is not None:
            endings.append(".meta")
        return sum(os.path.getsize(f"{out}{ending}") for ending in endings)


def _companions(prefix: Path) -> list[str]:
    """The files that would be taken for a part of a bundle at this prefix."""
    names = []
    for name in LocalPath(str(prefix.parent)).listing():
        shard = SHARD_NAME.fullmatch(name)
        if shard and shard["prefix"] == prefix.name:
            names.append(name)
    names.append(f"{prefix.name}.meta")
    # Some loaders would read a V1 file of the same name in place of the bundle.
    if prefix.is_file():
        names.append(prefix.name)
    return names


def _point_state_file_at(prefix: Path) -> bool:
    """Write a state file, unless the folder holds another run. Returns whether the state file names the prefix."""
    state = prefix.with_name(STATE_NAME)
    if os.path.lexists(state):
        try:
            return state.is_file() and Path(latest_path(state.read_bytes())).name == prefix.name
        except DamagedError:
            return False
    if saver_checkpoints_in(LocalPath(str(prefix.parent))) != [prefix.name]:
        return False
    with staged(state) as path:
        path.write_text(state_text(prefix.name), "ascii")
    return True


class SavedModelRewriter(_BundleRewriter):
    """Writes the folder, with its graphs updated."""

    @cached_property
    def _functions(self) -> list[TracedFunction]:
        objects = self.source.object_graph
        return [] if objects is None else list(traced_functions(self.source.graphs()[0], objects))

    @cached_property
    def _keys_in_use(self) -> set[str]:
        keys = {key for function in self._functions if not function.updates_variables for key in function.keys}
        for graph in self.source.graphs():
            keys |= keys_read_by_outputs(graph, self.source.entries) - self._second_copies.replaceable(graph)
        return keys

    def keys_in_use(self) -> set[str]:
        return self._keys_in_use

    def notes_on(self, dropped: Set[str]) -> list[str]:
        training = [function for function in self._functions if function.name and function.updates_variables]
        broken = [function.name for function in training if not dropped.isdisjoint(function.keys)]
        notes = self._second_copies.notes_on(dropped)
        if broken:
            notes.append(
                f"Its function {some_of(broken)} uses the dropped training state, so it will fail in the copy."
            )
        return notes

    def check_loadable(self, dropped: Sequence[Variable]) -> None:
        needed = []
        for variable in dropped:
            # Loading restores every weight of the saved object, whether a signature reads it or not.
            is_restored = self.source.is_object_based and variable.role in INFERENCE_ROLES
            if is_restored or variable.name in self._keys_in_use:
                needed.append(variable)
        if needed:
            raise self.would_not_load(needed)

    def target(self, out: PathLike) -> Path:
        return output_path(out)

    def left_out(self, out: Path | None, items: Sequence[Item]) -> list[LeftOut]:
        return self._other_files(out).left_out

    def _other_files(self, out: Path | None) -> FolderCopy:
        source = self.source
        folder = source.location
        assert source.graph_file is not None
        known = [file.location for file in source.files]
        if not folder.listing():
            candidates = [below(folder, path) for path in _WELL_KNOWN_FILES]
            known += [file for file in candidates if file.is_file()]
        dropped = {file.location.path: _WHY_DROPPED[file.part] for file in source.files if file.part in _WHY_DROPPED}
        for graph_file in map(folder.child, SAVED_MODEL_FILES):
            if graph_file.path != source.graph_file.path:
                dropped[graph_file.path] = "it describes the variables of the original, and loaders read saved_model.pb"
        rewritten = [source.graph_file, *(file.location for file in source.files if file.part in _BUNDLE_PARTS)]
        return FolderCopy(folder, out, known=known, rewritten=rewritten, dropped=dropped)

    def write(self, out: Path, items: Sequence[Item], values: OutputValues, force: bool) -> list[str]:
        source = self.source
        assert source.graph_file is not None
        present = LocalPath(str(out)).listing()
        if present and not is_saved_model(present):
            raise not_replaceable(out)
        message = _read_whole_saved_model(source.graph_file)
        changes = self._changes(items)
        for meta in message.meta_graphs:
            graph = Graph(meta, str(source.graph_file))
            self._second_copies.amend(graph, changes.dropped)
            amend_graph(graph, source.entries, changes)
        others = self._other_files(out)
        with staged(out, force=force, inputs=[*values.inputs, *others.files], folder=True) as folder:
            (folder / VARIABLES).mkdir(parents=True)
            others.write(folder)
            if source.entries:
                self._write_variables(folder / VARIABLES / VARIABLES, items, values)
            (folder / "saved_model.pb").write_bytes(message.SerializeToString())
        return others.notes()


def _read_whole_saved_model(file: Location) -> SavedModel:
    if not file.name.endswith(".pbtxt"):
        return read_saved_model(file)
    # Our schema would lose the text's fields that it does not declare, so TensorFlow's own parses it.
    tensorflow("Rewriting a saved_model.pbtxt")
    from google.protobuf import text_format
    from tensorflow.core.protobuf import saved_model_pb2

    whole = text_format.Parse(file.read(), saved_model_pb2.SavedModel())
    return parse(SavedModel, whole.SerializeToString())
