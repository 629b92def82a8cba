"""Rules about what loading the model would import, run or open."""

import builtins
import re
from collections.abc import Iterator
from typing import Any

from ckptinspect.checks.context import CannotRun, Context, check
from ckptinspect.checks.hits import Hit, Hits, Skip, listed
from ckptinspect.errors import DamagedError
from ckptinspect.rules import Caveat, Rule

_KERAS_MODULE = re.compile(r"(?:keras|tf_keras|tensorflow(?:\.python)?\.keras|keras_(?:hub|nlp|cv))(?:\.\w+)*")
# Keras's own modules can hold tools that download or write files.
_TOOL_MODULE = re.compile(r"\.(?:utils|saving|config|callbacks|datasets)\b")
_LAYERS_WITH_CODE = ("Lambda", "TorchModuleWrapper")


@check(Rule.LAMBDA_LAYER)
def lambda_layer(context: Context) -> Iterator[Hits | Skip]:
    yield from _config_skips(context)
    names = []
    has_lambda_function = False
    for found in _serialized_objects(context):
        class_name = found.get("class_name")
        config = found.get("config")
        if class_name in _LAYERS_WITH_CODE and isinstance(config, dict):
            names.append(str(config.get("name") or class_name))
        elif class_name == "__lambda__":
            has_lambda_function = True
    if has_lambda_function and not names:
        names.append("a lambda function")
    hits = [Hit(name, name) for name in dict.fromkeys(names)]
    yield listed(
        "Loading runs the Python code of {count}", "Lambda layer", hits, "Load it only if you trust its author."
    )


@check(Rule.OUTSIDE_REFERENCE)
def outside_module(context: Context) -> Iterator[Hits | Skip]:
    yield from _config_skips(context)
    hits = []
    for found in _serialized_objects(context):
        # Keras 3 writes null as the module of a registered class.
        module = found.get("module")
        name = found.get("config") if found.get("class_name") == "function" else found.get("class_name")
        if isinstance(module, str) and isinstance(name, str) and _is_outside_keras(module, name):
            hits.append(Hit(module, f"{module}.{name}"))
    sentence = "Loading imports {count} from outside Keras's layers"
    yield listed(sentence, "name", dict.fromkeys(hits), "Load it only if you trust those modules.")


@check(Rule.OUTSIDE_REFERENCE)
def outside_saved_model(context: Context) -> Iterator[Hits]:
    hits = []
    for found in _serialized_objects(context):
        config = found.get("config")
        if found.get("class_name") == "TFSMLayer" and isinstance(config, dict):
            name = str(config.get("name") or "TFSMLayer")
            hits.append(Hit(name, f"{name} ({config.get('filepath')})"))
    sentence = "Loading runs a SavedModel from outside the file for {count}"
    fix = "Distribute that SavedModel with this file, and load it only if you trust it."
    yield listed(sentence, "TFSMLayer", dict.fromkeys(hits), fix)


@check(Rule.OUTSIDE_REFERENCE)
def outside_link(context: Context) -> Iterator[Hits]:
    problems = [problem for problem in context.source.problems if problem.rule is Rule.OUTSIDE_REFERENCE]
    hits = [Hit(name, name) for problem in problems for name in problem.variables]
    yield listed(
        "Loading reads other files through {count}",
        "HDF5 link",
        hits,
        "Do not load this file. Keras never writes such links.",
    )


def _is_outside_keras(module: str, name: str) -> bool:
    if module == "builtins":
        # Keras 3 writes this for a function that it looks up among its own.
        return hasattr(builtins, name)
    is_tool = _TOOL_MODULE.search(module) is not None and name.islower()
    return is_tool or not _KERAS_MODULE.fullmatch(module)


def _config_skips(context: Context) -> list[Skip]:
    is_unreadable = any(problem.rule is Caveat.UNREADABLE_CONFIG for problem in context.source.problems)
    return [Skip("The Keras config cannot be read.")] if is_unreadable else []


def _serialized_objects(context: Context) -> Iterator[dict[str, Any]]:
    """Every JSON object in the configs, however deeply nested."""
    try:
        pending = context.source.model_configs()
    except DamagedError as error:
        raise CannotRun(str(error)) from None
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            yield value
            pending += reversed(value.values())
        elif isinstance(value, list):
            pending += reversed(value)
