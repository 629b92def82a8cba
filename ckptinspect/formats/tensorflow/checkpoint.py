"""A TensorFlow checkpoint: a store of values, with the graph and the object graph that describe them."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property

from ckptinspect.errors import AccessError, DamagedError
from ckptinspect.formats.tensorflow.file_names import OBJECT_GRAPH_KEY, STATE_NAME
from ckptinspect.formats.tensorflow.store import Store
from ckptinspect.graphs.source import GraphSource
from ckptinspect.model import dtypes
from ckptinspect.model.disk import Part
from ckptinspect.model.naming import OBJECT_PATHS, SLASHES
from ckptinspect.model.problem import Problem
from ckptinspect.model.table import Entry
from ckptinspect.protos.messages import parse
from ckptinspect.protos.tensorflow_pb2 import SavedObjectGraph, TrackableObjectGraph
from ckptinspect.rules import Caveat, Rule
from ckptinspect.storage.location import Location

# The attribute under which the object graph records a variable's key.
VALUE_ATTRIBUTE = "VARIABLE_VALUE"

# Keras 2 numbers a model's layers in their order. Those in the attributes of a custom layer have no number.
_IN_NUMBERED_LAYER = re.compile(r"^(?:\w+/)?(?:layer_with_weights-\d+/)+\w+/\.ATTRIBUTES/")


class TensorFlowSource(GraphSource):
    """What a checkpoint and a SavedModel have in common. It hands every question about values to its store."""

    def __init__(self, location: Location, store: Store) -> None:
        super().__init__(location)
        self.store = store
        self.entries = store.entries
        self.problems = store.problems
        self.unreadable = store.unreadable
        self.files = list(store.files)
        self.framing = store.framing
        self.checksums = store.checksums
        self.is_object_based = OBJECT_GRAPH_KEY in self.entries
        self.keys_are_positional = self.is_object_based
        self.naming = OBJECT_PATHS if self.is_object_based else SLASHES

    @cached_property
    def object_graph(self) -> TrackableObjectGraph | None:
        """None if there is none, or if it cannot be read. That costs a warning."""
        entry = self.entries.get(OBJECT_GRAPH_KEY)
        if entry is None or entry.dtype != dtypes.STRING or entry.shape:
            return None
        try:
            return parse(TrackableObjectGraph, self.strings(OBJECT_GRAPH_KEY)[0])
        except (DamagedError, AccessError) as error:
            if OBJECT_GRAPH_KEY not in self.unreadable:
                message = f"The object graph cannot be read, so roles come only from the keys: {error}"
                self.problems.append(Problem(Rule.DAMAGED_TENSOR, message, (OBJECT_GRAPH_KEY,)))
            return None

    def saved_objects(self) -> SavedObjectGraph | None:
        """A SavedModel's fuller record of the same objects."""
        return None

    def declared_keys(self) -> list[str]:
        if not self.is_object_based:
            return []
        if self.object_graph is None:
            raise DamagedError("The object graph cannot be read.")
        attributes = [attribute for node in self.object_graph.nodes for attribute in node.attributes]
        return [attribute.checkpoint_key for attribute in attributes if attribute.name == VALUE_ATTRIBUTE]

    @property
    def inputs(self) -> list[Location]:
        return [*super().inputs, self.location.sibling(STATE_NAME)]

    def read_elements(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        return self.store.read_elements(entry, start, stop)

    def read_strings(self, entry: Entry) -> list[bytes]:
        return self.store.read_strings(entry)

    def raw_bytes(self, name: str) -> bytes | None:
        return self.store.raw_bytes(name)

    def matches_checksum(self, row: int, data: bytes) -> bool:
        return self.store.matches_checksum(row, data)

    def check_opaque(self, name: str) -> None:
        self.store.check_opaque(name)

    def check_layout(self) -> Iterator[Problem]:
        return self.store.check_layout()

    def diagnose(self, damaged: Mapping[str, str]) -> Iterator[Problem]:
        return self.store.diagnose(damaged)

    def tensor_bytes_on_disk(self) -> int:
        return self.store.tensor_bytes_on_disk()

    def records_order_of(self, name: str) -> bool:
        return _IN_NUMBERED_LAYER.search(name) is not None

    def release(self) -> None:
        self.store.close()


class CheckpointSource(TensorFlowSource):
    """What a Saver or a `tf.train.Checkpoint` wrote."""

    def __init__(self, store: Store) -> None:
        super().__init__(store.location, store)
        self.format = store.format
        self.description = store.description
        self.loader = "tf.compat.v1.train.Saver().restore"
        self.restores_by_name = not self.is_object_based
        if self.is_object_based:
            self.description += ", object-based"
            self.loader = "tf.train.Checkpoint.restore"
            self.graph_advice = (
                "Restore it into the model's code and call tf.saved_model.save, then use that SavedModel."
            )
        self._find_training_graph(store.prefix)

    def _find_training_graph(self, prefix: Location) -> None:
        """A Saver's `.meta`, or else the `graph.pbtxt` that a training loop leaves beside it."""
        meta = prefix.with_suffix(".meta")
        if self.add_file(meta, Part.TRAINING_GRAPH):
            self.graph_file = meta
        elif self.is_object_based:
            return
        elif not prefix.remote:
            text = prefix.sibling("graph.pbtxt")
            self.graph_file = text if text.is_file() else None
        elif meta.is_forbidden():
            message = f"{meta}: access denied, so it is unknown whether the checkpoint has a graph."
            self.problems.append(Problem(Caveat.UNSEEN_GRAPH, message))
