"""Evidence from the object graph of a TF2 checkpoint or SavedModel: labels, metrics and what trains."""

import re
from collections import Counter

from ckptinspect.classify.ledger import Ledger
from ckptinspect.formats.tensorflow.object_optimizers import read_optimizers
from ckptinspect.formats.tensorflow.object_paths import is_positional
from ckptinspect.formats.tensorflow.object_tree import ROOT, Objects
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role
from ckptinspect.protos.tensorflow_pb2 import SavedObjectGraph, TrackableObjectGraph

_DEFAULT_NAME = re.compile(r"[Vv]ariable(_\d+)?")
_METRIC_LISTS = ("metrics", "_metrics", "layer_metrics")
_MEAN_METRIC = {"total", "count"}
_CONFUSION_METRICS = ({"true_positives", "false_positives"}, {"true_positives", "false_negatives"})


def read_object_graph(ledger: Ledger, message: TrackableObjectGraph, saved: SavedObjectGraph | None) -> None:
    """`saved` is a SavedModel's own record of the same objects."""
    if not message.nodes:
        return
    ledger.slots_are_known = True
    objects = Objects(message, ledger.entries)
    # A scalar beside a module's matrices is a weight too, whatever its name. The root can hold anything.
    for number in objects.in_model - {ROOT}:
        if not objects.has_only_scalars(number):
            ledger.weights.update(objects.variables_of(number).values())
    _read_labels(ledger, objects)
    _read_metrics(ledger, objects)
    read_optimizers(ledger, objects)
    _read_trainable_list(ledger, objects)
    if saved is not None:
        _read_saved_variables(ledger, objects, saved)


def _read_labels(ledger: Ledger, objects: Objects) -> None:
    uses = Counter(objects.own_names.values())
    for key, name in objects.own_names.items():
        if not name or _DEFAULT_NAME.fullmatch(name) or not is_positional(key):
            continue
        # Sonnet and Keras 3 repeat names across layers. There the path says more, unless it is a place in a list.
        if uses[name] == 1 or "_variables/" in key or key.startswith("variables/"):
            ledger.labels[key] = name
    if not ledger.labels:
        return
    # If some scopes come from the variables' own names, so do the others.
    for key in objects.layer_keys:
        name = objects.own_names[key]
        if uses[name] == 1 and "/" in name:
            ledger.scopes[key] = name.rpartition("/")[0]


def _read_metrics(ledger: Ledger, objects: Objects) -> None:
    metrics = {number for number in objects.in_model if _looks_like_a_metric(objects, number)}
    for number in objects.in_model:
        for name, child in objects.children[number].items():
            if name in _METRIC_LISTS:
                metrics.update(objects.children[child].values())
    for number in metrics:
        for key in objects.variables_of(number).values():
            ledger.decide(key, Role.BOOKKEEPING, Evidence.OBJECT_GRAPH)


def _looks_like_a_metric(objects: Objects, number: int) -> bool:
    variables = objects.variables_of(number)
    if variables.keys() == _MEAN_METRIC:
        # A layer that normalizes by a running mean has a total and a count too.
        return objects.has_only_scalars(number) and not is_positional(variables["total"])
    return any(marks <= variables.keys() for marks in _CONFUSION_METRICS)


def _read_trainable_list(ledger: Ledger, objects: Objects) -> None:
    """A frozen layer's variables still say `trainable`, so the model's own list outranks their flags."""
    root = objects.children[ROOT]
    everything = objects.items_of(root.get("variables"))
    if not everything or "trainable_variables" not in root:
        return
    trainable = set(objects.items_of(root["trainable_variables"]))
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
