"""Which variables the functions of a SavedModel read, and what that shows of the others."""

from collections import defaultdict

from ckptinspect.classify.ledger import Ledger
from ckptinspect.classify.names import is_named_like_a_counter, replay_buffer_path
from ckptinspect.formats.tensorflow.object_tree import Objects
from ckptinspect.formats.tensorflow.store import Store
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role
from ckptinspect.protos.tensorflow_pb2 import SavedObjectGraph


class VariableUse:
    """A function can read only the variables that are bound to it, and the SavedModel records those.

    Attributes:
        read: The keys that some function reads.
        twins: Groups of keys with one name and the same values, of which at most one is an object's attribute.
        originals: For each second copy that no function reads, the key of the copy that one does read.
    """

    def __init__(self, objects: Objects, saved: SavedObjectGraph, store: Store) -> None:
        self._objects = objects
        self._saved = saved
        self._bound = {
            name: {objects.keys[number] for number in function.bound_inputs if number in objects.keys}
            for name, function in saved.concrete_functions.items()
        }
        self.read = {key for keys in self._bound.values() for key in keys}
        self.twins = self._find_twins(store)
        self.originals: dict[str, str] = {}
        for keys in self.twins:
            in_use = [key for key in keys if key in self.read]
            unused = [key for key in keys if key not in self.read and key not in objects.layer_keys]
            self.originals.update(zip(unused, in_use, strict=False))

    def _find_twins(self, store: Store) -> list[list[str]]:
        objects = self._objects
        by_name = defaultdict(list)
        for key in objects.model_keys:
            if objects.own_names[key]:
                by_name[objects.own_names[key], store.entries.tensor_type(key)].append(key)
        twins = []
        for namesakes in by_name.values():
            if len(namesakes) < 2:
                continue
            by_checksums = defaultdict(list)
            for key in namesakes:
                by_checksums[store.checksums_of(key)].append(key)
            # Two layers can start with the same values, and a target network can have just been updated.
            for checksums, keys in by_checksums.items():
                if checksums and len(keys) > 1 and len(objects.layer_keys.intersection(keys)) < 2:
                    twins.append(keys)
        return twins

    def read_copies(self, ledger: Ledger) -> None:
        for key in self.originals:
            ledger.decide(key, Role.BOOKKEEPING, Evidence.DUPLICATE)
            # Of two equal labels, the later one gets a number.
            if key in ledger.labels:
                ledger.labels[key] = ledger.labels.pop(key)

    def read_training_data(self, ledger: Ledger) -> None:
        """A name suggests a replay buffer or a counter, and the functions show whether inference needs it."""
        # Without functions that read variables, it is a store of weights for other code to use.
        if not self.read:
            return
        served = self._read_by_signatures()
        for number, node in enumerate(self._saved.nodes):
            key = self._objects.keys.get(number)
            if key is None or not node.HasField("variable"):
                continue
            if node.variable.trainable and ledger.can_train(key):
                continue
            names = (ledger.source.naming.tidy(key), self._objects.own_names[key])
            is_counter = ledger.is_scalar(key) and ledger.is_integer(key) and any(map(is_named_like_a_counter, names))
            if is_counter and key in served:
                ledger.decide(key, Role.STATE, Evidence.OBJECT_GRAPH)
            elif key not in self.read and (is_counter or any(map(replay_buffer_path, names))):
                ledger.decide(key, Role.BOOKKEEPING, Evidence.OBJECT_GRAPH)

    def _read_by_signatures(self) -> set[str]:
        """Apart from a signature that only reports one variable, and those that run an optimizer."""
        in_model = set(self._objects.model_keys)
        served = set()
        for name, keys in self._bound.items():
            if "signature_wrapper" in name and len(keys) > 1 and keys <= in_model:
                served |= keys
        return served
