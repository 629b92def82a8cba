"""Evidence from the object graph of a TF2 checkpoint or SavedModel: labels, metrics and what trains."""

import re
from collections import Counter
from collections.abc import Mapping

from ckptinspect.classify.ledger import Ledger
from ckptinspect.classify.weight_names import is_standard_weight
from ckptinspect.formats.tensorflow.checkpoint import TensorFlowSource
from ckptinspect.formats.tensorflow.object_optimizers import read_optimizers
from ckptinspect.formats.tensorflow.object_paths import is_positional
from ckptinspect.formats.tensorflow.object_tree import ROOT, Objects
from ckptinspect.formats.tensorflow.object_use import VariableUse
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role
from ckptinspect.protos.tensorflow_pb2 import SavedObjectGraph

_DEFAULT_NAME = re.compile(r"[Vv]ariable(_\d+)?")
# A list of all the variables of a model, which says nothing of where one belongs.
_FLAT_LIST = re.compile(r"^(?:_all_|(?:non_)?trainable_)?variables/\d+/|/_trainable_variables/\d+/")
_METRIC_LISTS = ("metrics", "_metrics", "layer_metrics")
_KERAS_MARKS = {"layer_metrics", "keras_api", "_inbound_nodes", "_layers", "layer-0", "layer_with_weights-0"}
_METRIC_VARIABLES = {
    "total",
    "count",
    "total_cm",
    "true_positives",
    "false_positives",
    "true_negatives",
    "false_negatives",
}
_MEAN_METRIC = {"total", "count"}
_CONFUSION_METRICS = ({"true_positives", "false_positives"}, {"true_positives", "false_negatives"})


def read_object_graph(ledger: Ledger, source: TensorFlowSource) -> None:
    message = source.object_graph
    if message is None or not message.nodes:
        return
    saved = source.saved_objects()
    ledger.slots_are_known = True
    objects = Objects(message, ledger.entries, saved)
    use = None if saved is None else VariableUse(objects, saved, source.store)
    # A scalar beside a module's matrices is a weight too, whatever its name. The root can hold anything.
    for number in objects.in_model - {ROOT}:
        if not objects.has_only_scalars(number):
            ledger.weights.update(objects.variables_of(number).values())
    originals = {} if use is None else use.originals
    _read_labels(ledger, objects, originals)
    if use is not None:
        use.read_copies(ledger)
    _read_metrics(ledger, objects)
    read_optimizers(ledger, objects)
    if use is not None:
        use.read_training_data(ledger)
    _read_trainable_list(ledger, objects, originals)
    if saved is not None:
        _read_saved_variables(ledger, objects, saved)
    _scope_by_paths(ledger, objects)


def _read_labels(ledger: Ledger, objects: Objects, originals: Mapping[str, str]) -> None:
    uses = Counter(name for key, name in objects.own_names.items() if key not in originals)
    for key, name in objects.own_names.items():
        if not name or _DEFAULT_NAME.fullmatch(name) or not is_positional(key):
            continue
        # Sonnet and Keras 3 repeat names across layers. There the path says more, unless it is a place in a list.
        if uses[name] == 1 or "_variables/" in key or key.startswith("variables/"):
            ledger.labels[key] = name
            if key in objects.named_late:
                ledger.former_labels[key] = key
    if not ledger.labels:
        return
    # If some scopes come from the variables' own names, so do the others.
    for key in objects.layer_keys:
        name = objects.own_names[key]
        if uses[name] == 1 and "/" in name:
            ledger.scopes[key] = name.rpartition("/")[0]


def _scope_by_paths(ledger: Ledger, objects: Objects) -> None:
    """Where a variable's name has no scope, its place among the objects says where it belongs."""
    scope_of = ledger.source.naming.scope_of
    for key in objects.model_keys:
        label = ledger.labels.get(key)
        if label and not scope_of(label) and not _FLAT_LIST.search(key):
            ledger.scopes.setdefault(key, scope_of(key))


def _read_metrics(ledger: Ledger, objects: Objects) -> None:
    metrics = {number for number in objects.in_model if _looks_like_a_metric(objects, number)}
    for number in objects.in_model:
        for name, child in objects.children[number].items():
            if name in _METRIC_LISTS:
                # Keras makes these lists itself. Any other object can keep layers in an attribute of that name.
                is_of_keras = name == "layer_metrics" or not _KERAS_MARKS.isdisjoint(objects.children[number])
                for item in objects.children[child].values():
                    if is_of_keras or objects.variables_of(item).keys() <= _METRIC_VARIABLES:
                        metrics.add(item)
    trained = {slot.original_variable_node_id for node in objects.nodes for slot in node.slot_variables}
    for number in metrics:
        variables = objects.variables_of(number)
        if any(map(is_standard_weight, variables)) or not trained.isdisjoint(objects.children[number].values()):
            continue
        for key in variables.values():
            ledger.decide(key, Role.BOOKKEEPING, Evidence.OBJECT_GRAPH)


def _looks_like_a_metric(objects: Objects, number: int) -> bool:
    variables = objects.variables_of(number)
    if variables.keys() == _MEAN_METRIC:
        # A layer that normalizes by a running mean has a total and a count too.
        return objects.has_only_scalars(number) and not is_positional(variables["total"])
    return any(marks <= variables.keys() for marks in _CONFUSION_METRICS)


def _read_trainable_list(ledger: Ledger, objects: Objects, originals: Mapping[str, str]) -> None:
    """A frozen layer's variables still say `trainable`, so the model's own list outranks their flags."""
    root = objects.children[ROOT]
    everything = [originals.get(key, key) for key in objects.items_of(root.get("variables"))]
    if not everything or "trainable_variables" not in root:
        return
    trainable = {originals.get(key, key) for key in objects.items_of(root["trainable_variables"])}
    ledger.recorded_sets["trainable"] = trainable
    for key in everything:
        if key in trainable and ledger.can_train(key):
            ledger.decide(key, Role.TRAINABLE, Evidence.OBJECT_GRAPH)
        ledger.fall_back(key, Role.STATE, Evidence.OBJECT_GRAPH)


def _read_saved_variables(ledger: Ledger, objects: Objects, saved: SavedObjectGraph) -> None:
    for number, node in enumerate(saved.nodes):
        if number not in objects.keys or not node.HasField("variable"):
            continue
        key = objects.keys[number]
        if node.variable.device:
            ledger.devices[key] = node.variable.device
        if not node.variable.trainable:
            ledger.fall_back(key, Role.STATE, Evidence.OBJECT_GRAPH)
