"""SavedModels: a graph, with a bundle in `variables/` if it has any."""

import json
import re
from collections.abc import Callable, Iterator
from enum import StrEnum
from functools import cached_property
from typing import Any

from ckptinspect.errors import CkptError, DamagedError, damage_in
from ckptinspect.formats.finder import files_below
from ckptinspect.formats.other_files import count_other_files
from ckptinspect.formats.tensorflow.checkpoint import TensorFlowSource
from ckptinspect.formats.tensorflow.constants import large_constants
from ckptinspect.formats.tensorflow.file_names import FINGERPRINT, KERAS_METADATA, SAVED_MODEL_FILES, VARIABLES
from ckptinspect.formats.tensorflow.fingerprint import check_fingerprint
from ckptinspect.formats.tensorflow.store import Store, TensorFlowPart
from ckptinspect.graphs.load import read_saved_model
from ckptinspect.graphs.nodes import Graph
from ckptinspect.graphs.ports import assets
from ckptinspect.graphs.saver import restored
from ckptinspect.model.disk import Part
from ckptinspect.model.problem import Problem
from ckptinspect.model.source import Source
from ckptinspect.protos.messages import parse
from ckptinspect.protos.tensorflow_pb2 import SavedMetadata, SavedObjectGraph, SavedUserObject
from ckptinspect.rules import Caveat, Rule
from ckptinspect.storage.lfs import refuse_lfs_pointer
from ckptinspect.storage.location import Location

# By the name in the model's folder.
_PARTS: dict[str, StrEnum] = {
    FINGERPRINT: TensorFlowPart.FINGERPRINT,
    KERAS_METADATA: TensorFlowPart.KERAS_METADATA,
    "assets": Part.ASSETS,
    "assets.extra": Part.ASSETS,
    "debug": TensorFlowPart.DEBUG,
    VARIABLES: Part.OTHER,
}
# In `variables/`: what an earlier or unfinished save of the same bundle left.
_LEFTOVER = re.compile(r"variables(?:\.data-\d{5}-of-\d{5}|_temp|\.index\.tempstate)")
# A name from the graph is followed only if it stays in the folder.
_PLAIN_FILE_NAME = re.compile(r"(?!\.\.?$)[^/\\:]+")
_COPY_FOLDER = "Copy the whole folder."
# What Keras 2 calls its objects in the object graph.
_KERAS_OBJECT = "_tf_keras_"


class SavedModelSource(TensorFlowSource):
    """`open_variables` opens its bundle, given the prefix."""

    format = "saved-model"
    description = "SavedModel"
    loader = "tf.saved_model.load"
    is_servable = True

    def __init__(self, folder: Location, open_variables: Callable[[Location], Store]) -> None:
        prefix = folder.child(VARIABLES).child(VARIABLES)
        index = prefix.with_suffix(".index")
        super().__init__(folder, open_variables(prefix) if index.is_file() else Store(prefix))
        self._read_graphs()
        self._add_listed_files()
        self._add_named_files()
        count_other_files(self, folder)
        if any(file.part is TensorFlowPart.KERAS_METADATA for file in self.files):
            self.description = "SavedModel, written by Keras 2"
            self.loader = "tf.saved_model.load, or tf_keras.models.load_model"
        if len(self._graphs) > 1:
            self.loader = f"tf.saved_model.load, with tags={list(self._graphs[0].meta.meta_info_def.tags)}"
        if not index.is_file() and any(not item.key.startswith("_") for item in restored(self._graphs[0])):
            index.confirm_absent()
            cause = f"{index} is missing, though the graph restores variables"
            raise DamagedError(cause, Rule.MISSING_SHARD, hint=_COPY_FOLDER)

    def _read_graphs(self) -> None:
        binary, text = map(self.location.child, SAVED_MODEL_FILES)
        is_text = not binary.is_file() and text.is_file()
        file = self.graph_file = text if is_text else binary
        self.add_file(file, TensorFlowPart.SAVED_TEXT_GRAPH if is_text else TensorFlowPart.SAVED_GRAPH)
        refuse_lfs_pointer(file)
        metas = read_saved_model(file).meta_graphs
        serving_first = sorted(metas, key=lambda meta: list(meta.meta_info_def.tags) != ["serve"])
        self._graphs = [Graph(meta, str(file)) for meta in serving_first]

    def _add_listed_files(self) -> None:
        counted = {file.location.path for file in self.files}
        members = self.location.listing()
        for name, part in _PARTS.items():
            if name not in members:
                continue
            place = self.location.child(name)
            files = files_below(place) if members[name].is_dir else [place]
            for file in files:
                if file.path in counted:
                    continue
                is_leftover = name == VARIABLES and _LEFTOVER.match(file.path_below(place))
                self.add_file(file, Part.LEFTOVER_SHARDS if is_leftover else part)

    def _add_named_files(self) -> None:
        """A web server lists no folders, so files are also looked for by name."""
        counted = {file.location.path for file in self.files}
        for name in (KERAS_METADATA, FINGERPRINT):
            if self.location.child(name).path not in counted:
                self.add_file(self.location.child(name), _PARTS[name])
        metadata = self.location.child(KERAS_METADATA)
        if metadata.is_forbidden():
            message = f"{metadata}: access denied, so it is unknown whether this is a Keras model."
            self.problems.append(Problem(Caveat.UNREADABLE_CONFIG, message))
        with damage_in(self.graph_file, Rule.DAMAGED_GRAPH):
            names = {name for graph in self._graphs for name in assets(graph).values()}
        for name in sorted(filter(_PLAIN_FILE_NAME.fullmatch, names)):
            file = self.location.child("assets").child(name)
            if file.path not in counted and not self.add_file(file, Part.ASSETS):
                file.confirm_absent()
                message = f"{file} is missing, so the model will not load."
                self.problems.append(Problem(Rule.MISSING_ASSET, message, fix=_COPY_FOLDER))

    def graphs(self) -> list[Graph]:
        """The one that is tagged for serving comes first."""
        return self._graphs

    def read_graph(self, *, outline: bool = False) -> Graph:
        if outline:
            # As evidence, the graph that trains says the most.
            return max(self._graphs, key=lambda graph: "train" in graph.meta.meta_info_def.tags)
        return self._graphs[0]

    def loader_needs(self) -> list[str]:
        from ckptinspect.graphs.validity import unknown_ops

        return list(unknown_ops(self._graphs[0]))

    def saved_objects(self) -> SavedObjectGraph:
        return self.read_graph(outline=True).meta.object_graph_def

    @cached_property
    def constants(self) -> Source | None:
        assert self.graph_file is not None
        try:
            return large_constants(self._graphs[0], self.graph_file)
        except CkptError as error:
            message = f"The constants of {self.graph_file} cannot be listed: {error}"
            self.problems.append(Problem(Rule.DAMAGED_GRAPH, message))
            return None

    @property
    def asset_bytes(self) -> int:
        """`assets.extra` is for other tools, and loading never reads it."""
        assets = [file for file in self.files if file.part is Part.ASSETS]
        return sum(file.size for file in assets if file.location.path_below(self.location).startswith("assets/"))

    def _file_of(self, part: TensorFlowPart) -> Location | None:
        return next((file.location for file in self.files if file.part is part), None)

    def check_layout(self) -> Iterator[Problem]:
        yield from super().check_layout()
        try:
            self._configs_in_metadata()
        except DamagedError as error:
            message = f"{self.location}: {error} Keras's load_model needs it."
            yield Problem(Rule.DAMAGED_FILE, message, fix=_COPY_FOLDER)

    def check_graph(self) -> Iterator[Problem]:
        fingerprint = self._file_of(TensorFlowPart.FINGERPRINT)
        if fingerprint is not None and self.graph_file is not None:
            yield from check_fingerprint(fingerprint, self.graph_file)

    def model_configs(self) -> list[Any]:
        return self._configs_in_metadata() + self._configs_in_graph()

    def _keras_objects(self) -> dict[int, SavedUserObject]:
        """By their numbers in the object graph."""
        objects = enumerate(node.user_object for node in self.saved_objects().nodes)
        return {number: item for number, item in objects if item.identifier.startswith(_KERAS_OBJECT)}

    def _configs_in_graph(self) -> list[Any]:
        """Up to TensorFlow 2.4, Keras kept them there."""
        try:
            return [json.loads(item.metadata) for item in self._keras_objects().values() if item.metadata]
        except (ValueError, RecursionError):
            raise DamagedError("A Keras config in the graph cannot be read.") from None

    def _configs_in_metadata(self) -> list[Any]:
        file = self._file_of(TensorFlowPart.KERAS_METADATA)
        if file is None:
            return []
        try:
            nodes = parse(SavedMetadata, file.read()).nodes
            configs = [json.loads(node.metadata) for node in nodes if node.metadata]
        except (DamagedError, ValueError, RecursionError):
            raise DamagedError(f"{KERAS_METADATA} cannot be read.") from None
        # A file that is cut between two records still parses.
        last_described = max((node.node_id for node in nodes), default=-1)
        if last_described < max(self._keras_objects(), default=-1):
            raise DamagedError(f"{KERAS_METADATA} is truncated: some of the model's layers or metrics are missing.")
        return configs
