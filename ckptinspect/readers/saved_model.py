"""SavedModels: a graph, with a bundle in `variables/` if it has any."""

import re
from collections.abc import Iterator
from functools import cached_property

from ckptinspect.errors import DamagedError, damage_in
from ckptinspect.formats import protos
from ckptinspect.graphs.load import read_saved_model
from ckptinspect.graphs.nodes import Graph
from ckptinspect.graphs.ports import assets
from ckptinspect.graphs.saver import restored
from ckptinspect.model import Entry, Problem
from ckptinspect.readers.bundle import BundleSource
from ckptinspect.readers.folder import SAVED_MODEL_FILES
from ckptinspect.readers.source import Source, StoredFile, refuse_lfs_pointer
from ckptinspect.rules import Caveat, Rule
from ckptinspect.storage.location import Location

_PARTS = {
    "assets": "assets",
    "assets.extra": "assets",
    "keras_metadata.pb": "Keras metadata",
    "fingerprint.pb": "fingerprint",
    "variables": "leftover shards",
    "debug": "debug information",
}


class SavedModel(Source):
    """One without variables, and what every SavedModel has."""

    format = "saved-model"

    def _describe(self, folder: Location) -> None:
        self.location, self.description, self.loader = folder, "SavedModel", "tf.saved_model.load"
        self.graph_file = graph_file = graph_file_in(folder)
        self.add_file(graph_file, f"graph ({graph_file.name})")
        counted = {file.location.path for file in self.files}
        for place, members in folder.walk():
            top = place.path.removeprefix(folder.path).replace("\\", "/").strip("/").partition("/")[0]
            for name, info in list(members.items()):
                # Logs and checkpoints often share the folder, and are no part of the model.
                if (part := _PARTS.get(top or name)) is None:
                    del members[name]
                elif not info.is_dir and place.child(name).path not in counted:
                    self.files.append(StoredFile(place.child(name), info.size, part))
        self._find_named_files(folder)
        if any(file.part == "Keras metadata" for file in self.files):
            self.description = "SavedModel, written by Keras 2"
            self.loader = "tf.saved_model.load, or tf_keras.models.load_model"

    def _find_named_files(self, folder: Location) -> None:
        """A web server lists no folders, so files are also looked for by name."""
        counted = {file.location.path for file in self.files}
        for name in ("keras_metadata.pb", "fingerprint.pb"):
            if folder.child(name).path not in counted:
                self.add_file(folder.child(name), _PARTS[name])
        if (config := folder.child("keras_metadata.pb")).is_forbidden():
            message = f"{config}: not allowed, so whether it holds a Keras model is not known."
            self.problems.append(Problem(Caveat.UNREADABLE_CONFIG, message))
        with damage_in(self.graph_file, Rule.DAMAGED_GRAPH):
            names = {name for graph in self.graphs() for name in assets(graph).values()}
        for name in sorted(name for name in names if re.fullmatch(r"(?!\.\.?$)[^/\\:]+", name)):
            file = folder.child("assets").child(name)
            if file.path not in counted and not self.add_file(file, "assets"):
                file.confirm_absent()
                message = f"{file} is missing, so the model will not load."
                self.problems.append(Problem(Rule.MISSING_ASSET, message, fix="Copy the whole folder."))

    @cached_property
    def message(self) -> protos.Message:
        refuse_lfs_pointer(graph_file := graph_file_in(self.location))
        return read_saved_model(graph_file)

    def graphs(self) -> list[Graph]:
        """The one tagged for serving comes first."""
        return self._graphs

    @cached_property
    def _graphs(self) -> list[Graph]:
        metas = sorted(self.message.meta_graphs, key=lambda meta: list(meta.meta_info_def.tags) != ["serve"])
        return [Graph(meta, str(self.graph_file)) for meta in metas]

    def read_graph(self, *, outline: bool = False) -> Graph:
        graphs = self.graphs()
        # As evidence, the graph that trains says the most.
        return max(graphs, key=lambda graph: "train" in graph.meta.meta_info_def.tags) if outline else graphs[0]

    def _chunks(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        return iter(())


class SavedModelWithVariables(BundleSource, SavedModel):
    format = SavedModel.format


def graph_file_in(folder: Location) -> Location:
    return next(filter(Location.is_file, map(folder.child, SAVED_MODEL_FILES)), folder.child("saved_model.pb"))


def open_saved_model(folder: Location) -> SavedModel:
    prefix = folder.child("variables").child("variables")
    source = SavedModelWithVariables(prefix) if prefix.with_suffix(".index").is_file() else SavedModel(folder)
    source._describe(folder)
    if not isinstance(source, BundleSource) and any(not r.key.startswith("_") for r in restored(source.read_graph())):
        prefix.with_suffix(".index").confirm_absent()
        message = f"{prefix}.index is missing, though the graph restores variables. Copy the whole folder."
        raise DamagedError(message, Rule.MISSING_SHARD)
    return source
