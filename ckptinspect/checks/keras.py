"""Rules about what Keras would import or run when it loads the model."""

import builtins
import json
import re
from collections.abc import Iterator
from typing import Any

from ckptinspect.checks.subject import CannotRun, Check, Hit, Hits, Subject, listed
from ckptinspect.errors import DamagedError
from ckptinspect.formats import protos

_OWN_MODULE = re.compile(r"(?:keras|tf_keras|tensorflow(?:\.python)?\.keras|keras_(?:hub|nlp|cv))(?:\.\w+)*")
# Keras's own modules can hold tools that download or write files.
_TOOL_MODULE = re.compile(r"\.(?:utils|saving|config|callbacks|datasets)\b")


def _configs(subject: Subject) -> list[Any]:
    if any(problem.rule == "unreadable-config" for problem in subject.source.problems):
        subject.incomplete = "The config cannot be read."
    if record := subject.source.keras:
        return [record.model_config, record.training_config]
    files = [file.location for file in subject.source.files if file.part == "Keras metadata"]
    try:
        nodes = [node for file in files for node in protos.parse("SavedMetadata", file.read()).nodes]
        return [json.loads(node.metadata) for node in nodes if node.metadata]
    except (DamagedError, ValueError, RecursionError):
        raise CannotRun("keras_metadata.pb cannot be read.") from None


def _objects(subject: Subject) -> Iterator[dict[str, Any]]:
    """Every table in the configs, however deeply nested."""
    pending = _configs(subject)
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            yield value
            pending += reversed(value.values())
        elif isinstance(value, list):
            pending += reversed(value)


def lambda_layer(subject: Subject) -> Iterator[Hits]:
    names, loose = [], False
    for found in _objects(subject):
        config = found.get("config")
        if found.get("class_name") in ("Lambda", "TorchModuleWrapper") and isinstance(config, dict):
            names.append(str(config.get("name") or found["class_name"]))
        loose = loose or found.get("class_name") == "__lambda__"
    hits = [Hit(name, name) for name in dict.fromkeys(names or ["a lambda function"] * loose)]
    yield listed("Lambda layer", "Loading runs the Python code of", hits, "Load it only if you trust its author.")


def outside_reference(subject: Subject) -> Iterator[Hits]:
    hits = []
    for found in _objects(subject):
        module, name = found.get("module"), found.get("class_name")
        name = found.get("config") if name == "function" else name
        # Keras 3 writes `builtins` for a function that it looks up among its own, and null for a registered class.
        if not isinstance(module, str) or not isinstance(name, str):
            continue
        foreign = not _OWN_MODULE.fullmatch(module) or (_TOOL_MODULE.search(module) and name.islower())
        if foreign and (module != "builtins" or hasattr(builtins, name)):
            hits.append(Hit(module, f"{module}.{name}"))
    yield listed(
        "name",
        "Loading imports from outside Keras's layers",
        dict.fromkeys(hits),
        "Load it only if you trust those modules.",
    )
    links = [Hit(n, n) for p in subject.source.problems if p.rule == "outside-reference" for n in p.variables]
    yield listed("HDF5 link", "Other files are read through", links, "Do not load it: Keras writes no such links.")


def missing_variable(subject: Subject) -> Iterator[Hits]:
    hits = [Hit(key, key) for key in (subject.source.keras.absent if subject.source.keras else ())]
    yield listed("weight", "The file lists, and lacks,", hits, "Save the model again.")


CHECKS: dict[str, Check] = {
    "lambda-layer": lambda_layer,
    "outside-reference": outside_reference,
    "missing-variable": missing_variable,
}
