"""The object graph of a TF2 checkpoint, with the look-ups that its evidence needs."""

import re
from collections.abc import Iterable

from ckptinspect.formats.tensorflow.checkpoint import VALUE_ATTRIBUTE
from ckptinspect.formats.tensorflow.object_paths import has_optimizer_scalars
from ckptinspect.graphs.nodes import reach
from ckptinspect.model.table import TensorTable
from ckptinspect.protos.tensorflow_pb2 import SavedObjectGraph, TrackableObjectGraph

ROOT = 0
_OPTIMIZER_NAME = re.compile(r"(?i)(?:^|_)opt(?:im\w*)?(?:_|$)")
_SLOT_LIST_NAME = re.compile(r"_?(?:[mv]|m[sg]|mom|\w*momentum\w*|velocit\w+|accum\w*)")


class Objects:
    """Objects are named by their numbers.

    Attributes:
        children: For each object, its attributes or items by name.
        keys: The stored key of each object that is a variable.
        own_names: For each key, the name that the variable was given when it was made.
        named_late: The keys whose own names only `saved_model.pb` records.
        optimizers: The objects that are optimizers.
        in_model: The objects that can be reached without going through an optimizer.
        model_keys: The keys of those.
        layer_keys: The keys that are an attribute of one of those. A list can hold anything, but these are weights.
    """

    def __init__(self, message: TrackableObjectGraph, table: TensorTable, saved: SavedObjectGraph | None) -> None:
        self._table = table
        self.nodes = list(message.nodes)
        self.children = [
            {child.local_name: child.node_id for child in node.children if 0 <= child.node_id < len(self.nodes)}
            for node in self.nodes
        ]
        self.keys: dict[int, str] = {}
        self.own_names: dict[str, str] = {}
        for number, node in enumerate(self.nodes):
            for attribute in node.attributes:
                if attribute.name == VALUE_ATTRIBUTE and attribute.checkpoint_key in table:
                    self.keys[number] = attribute.checkpoint_key
                    self.own_names[attribute.checkpoint_key] = attribute.full_name
        self.named_late: set[str] = set()
        if saved is not None:
            self._add_saved_names(saved)

        self.optimizers = self._find_optimizers()
        self.in_model = self._find_model(set(self.optimizers))
        self.model_keys = [self.keys[number] for number in sorted(self.in_model) if number in self.keys]
        self.layer_keys: set[str] = set()
        for number in self.in_model:
            self.layer_keys.update(key for name, key in self.variables_of(number).items() if not name.isdigit())

    def _add_saved_names(self, saved: SavedObjectGraph) -> None:
        """Some versions of TensorFlow leave the names out of the checkpoint."""
        for number, key in self.keys.items():
            if not self.own_names[key] and number < len(saved.nodes) and saved.nodes[number].variable.name:
                self.own_names[key] = saved.nodes[number].variable.name.removesuffix(":0")
                self.named_late.add(key)

    def variables_of(self, number: int) -> dict[str, str]:
        """The keys of an object's own variables, by the attribute's name."""
        return {name: self.keys[child] for name, child in self.children[number].items() if child in self.keys}

    def items_of(self, number: int | None) -> list[str]:
        """The keys of the variables in a list, in its order. Empty for no list."""
        if number is None:
            return []
        return [key for name, key in self.variables_of(number).items() if name.isdigit()]

    def has_only_scalars(self, number: int) -> bool:
        return not any(map(self._table.shape, self.variables_of(number).values()))

    def slot_lists(self, number: int) -> dict[str, list[str]]:
        """Sonnet's optimizers, and hand-written ones, keep a list for each kind of slot and no other record."""
        lists = {}
        for name, child in self.children[number].items():
            if _SLOT_LIST_NAME.fullmatch(name) and self.items_of(child):
                lists[name] = self.items_of(child)
        return lists

    def _find_optimizers(self) -> list[int]:
        named_like_one: set[int] = set()
        for children in self.children:
            named_like_one.update(child for name, child in children.items() if _OPTIMIZER_NAME.search(name))
        return [n for n in range(len(self.nodes)) if self._is_optimizer(n, is_named_like_one=n in named_like_one)]

    def _is_optimizer(self, number: int, *, is_named_like_one: bool) -> bool:
        attributes = self.children[number]
        if self.nodes[number].slot_variables:
            return True
        if not attributes:
            return False
        if "_variables" in attributes and ("_iterations" in attributes or "iterations" in attributes):
            return True
        if number != ROOT and has_optimizer_scalars(attributes):
            return self.has_only_scalars(number)
        return is_named_like_one and bool(self.slot_lists(number)) and self.has_only_scalars(number)

    def _find_model(self, optimizers: set[int]) -> set[int]:
        def children(number: int) -> Iterable[int]:
            return [] if number in optimizers else self.children[number].values()

        return reach([ROOT], children) - optimizers
