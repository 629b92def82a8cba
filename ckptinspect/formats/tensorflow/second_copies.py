"""Dropping the second copies of a SavedModel's weights."""

from collections.abc import Iterator, Set

from ckptinspect.formats.tensorflow.checkpoint import TensorFlowSource
from ckptinspect.formats.tensorflow.object_tree import Objects
from ckptinspect.formats.tensorflow.object_use import VariableUse
from ckptinspect.graphs.nodes import Graph, attr, function_body, node_name
from ckptinspect.graphs.saver import SAVE_OPS
from ckptinspect.protos.tensorflow_pb2 import SavedObjectGraph, TensorProto, TrackableObjectGraph
from ckptinspect.text import decode_name, encode_name, plural, some_of


class SecondCopies:
    """Whatever used a dropped copy gets the one that stays.

    There are two loaders to serve. `tf.saved_model.load` follows the objects, and `model.variables` must still hold
    every weight. TensorFlow Serving runs the graph's own restore op, and in an export of Keras 3.12 that graph
    computes with the very copies that no function is bound to.
    """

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

    def replaceable(self, graph: Graph) -> set[str]:
        """The second copies that this graph can be made to restore from the first."""
        return {decode_name(key) for keys in _restored_keys(graph) for key in keys.string_val} & self._originals.keys()

    def amend(self, graph: Graph, dropped: Set[str]) -> None:
        self._redirect(graph.meta.object_graph_def, dropped)
        for keys in _restored_keys(graph):
            for place, key in enumerate(map(decode_name, keys.string_val)):
                if key in dropped and key in self._originals:
                    keys.string_val[place] = encode_name(self._originals[key])

    def _redirect(self, objects: SavedObjectGraph | TrackableObjectGraph, dropped: Set[str]) -> None:
        numbers = self._numbers
        replacements = {numbers[key]: numbers[kept] for key, kept in self._originals.items() if key in dropped}
        for node in objects.nodes:
            for child in node.children:
                if child.node_id in replacements:
                    child.node_id = replacements[child.node_id]

    def without(self, objects: TrackableObjectGraph, dropped: Set[str]) -> TrackableObjectGraph:
        """A copy of the checkpoint's object graph, in which nothing holds a dropped copy."""
        copy = TrackableObjectGraph()
        copy.CopyFrom(objects)
        self._redirect(copy, dropped)
        return copy

    def notes_on(self, dropped: Set[str]) -> list[str]:
        notes = []
        count = len(self._originals.keys() & dropped)
        if count:
            notes.append(f"{plural(count, 'weight')} stored twice: one copy is kept, and the model loads that copy.")
        if self._kept_twice:
            reason = "the model's functions do not show that one is unused"
            notes.append(f"Both copies of {some_of(self._kept_twice)} are kept: they are equal, but {reason}.")
        return notes


def _restored_keys(graph: Graph) -> Iterator[TensorProto]:
    """The list of keys of each restore op in a function. A function that also saves may share it, and is left out."""
    for function in graph.functions.values():
        restores = [node for node in function.node_def if node.op == "RestoreV2" and len(node.input) > 1]
        if not restores or any(node.op in SAVE_OPS for node in function.node_def):
            continue
        body = function_body(function)
        for node in restores:
            keys = body.get(node_name(node.input[1]))
            if keys is not None:
                yield attr(keys, "value").tensor
