"""Dropping the second copies of a SavedModel's weights."""

from collections.abc import Set

from ckptinspect.formats.tensorflow.checkpoint import TensorFlowSource
from ckptinspect.formats.tensorflow.object_tree import Objects
from ckptinspect.formats.tensorflow.object_use import VariableUse
from ckptinspect.protos.tensorflow_pb2 import SavedObjectGraph, TrackableObjectGraph
from ckptinspect.text import plural, some_of


class SecondCopies:
    """Whatever held a dropped copy gets the one that stays, so `model.variables` still has every weight."""

    def __init__(self, source: TensorFlowSource) -> None:
        self._numbers: dict[str, int] = {}
        self._originals: dict[str, str] = {}
        # The names of the weights that must stay twice.
        self._kept_twice: list[str] = []
        saved = source.saved_objects()
        if saved is None or source.object_graph is None:
            return
        objects = Objects(source.object_graph, source.entries, saved)
        use = VariableUse(objects, saved, source.store)
        self._numbers = {key: number for number, key in objects.keys.items()}
        self._originals = use.originals
        for keys in use.twins:
            if self._originals.keys().isdisjoint(keys):
                self._kept_twice.append(objects.own_names[keys[0]])

    def redirect(self, objects: SavedObjectGraph | TrackableObjectGraph, dropped: Set[str]) -> None:
        numbers = self._numbers
        replacements = {numbers[key]: numbers[kept] for key, kept in self._originals.items() if key in dropped}
        for node in objects.nodes:
            for child in node.children:
                if child.node_id in replacements:
                    child.node_id = replacements[child.node_id]

    def without(self, objects: TrackableObjectGraph, dropped: Set[str]) -> TrackableObjectGraph:
        """As `redirect`, in a copy of the message."""
        copy = TrackableObjectGraph()
        copy.CopyFrom(objects)
        self.redirect(copy, dropped)
        return copy

    def notes_on(self, dropped: Set[str]) -> list[str]:
        notes = []
        count = len(self._originals.keys() & dropped)
        if count:
            notes.append(f"{plural(count, 'weight')} stored twice: only the copy that the model reads is kept.")
        if self._kept_twice:
            reason = "the model's functions do not show that one is unused"
            notes.append(f"Both copies of {some_of(self._kept_twice)} stay: they are equal, but {reason}.")
        return notes
