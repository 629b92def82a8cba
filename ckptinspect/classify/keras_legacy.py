"""Evidence from legacy Keras HDF5 files, which list their layers' and their optimizer's weights by name."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from ckptinspect.classify import optimizers, positional
from ckptinspect.classify.keras_layers import (
    COMPOSITE,
    STATISTIC,
    class_of,
    configured_optimizer,
    inner_layers,
    settings,
    snake_case,
    weights_of,
)
from ckptinspect.classify.ledger import Ledger
from ckptinspect.classify.slot_paths import SlotPaths
from ckptinspect.model import Role, limits

OPTIMIZER_GROUP = "optimizer_weights"


def read(ledger: Ledger) -> None:
    record = ledger.source.keras
    if record is None or not record.legacy:
        return
    ledger.slots_are_known = True
    ledger.style = "keras3" if record.version.startswith("3") else "keras2"
    names = {}
    for group, keys in record.weight_names.items():
        for key in keys if group != OPTIMIZER_GROUP else ():
            names[key] = _variable_name(key, group)
            ledger.labels[key] = _label(group.removeprefix("model_weights/"), names[key])
    layers = [list(keys) for _, keys in groupby(names, lambda key: ledger.labels[key].rpartition("/")[0])]
    frozen, trainable = _read_config(ledger, record.model_config, layers)
    state = ledger.undecided(record.weight_names.get(OPTIMIZER_GROUP, []))
    if state:
        _read_optimizer(ledger, state, names, layers, frozen)
    positional.settle(ledger, [key for key in ledger.entries if key.startswith(f"{OPTIMIZER_GROUP}/")], False, "key")
    for role, keys in ((Role.STATE, list(frozen)), (Role.TRAINABLE, list(trainable))):
        for key in keys:
            ledger.decide(key, role, "config")
    if trainable and all(key in frozen or key in trainable for key in names):
        ledger.recorded_sets["trainable"] = trainable


def _variable_name(key: str, group: str) -> str:
    return key.removeprefix(f"{group}/").removesuffix(":0")


def _label(layer: str, variable: str) -> str:
    """The variable's name repeats its layer's, often with a number that made it unique in some graph."""
    if layer == "top_level_model_weights":
        return variable
    parts = variable.removeprefix(f"{layer}/").split("/")
    if not variable.startswith(f"{layer}/"):
        repeats = [n for n, part in enumerate(parts[:-1]) if re.fullmatch(rf"{re.escape(layer)}(_\d+)*", part)]
        same_kind = len(parts) == 2 and re.sub(r"(_\d+)+$", "", parts[0]) == re.sub(r"(_\d+)+$", "", layer)
        parts = parts[repeats[0] + 1 :] if repeats else parts[1:] if same_kind else parts
    return "/".join([layer, *parts])


def _described(layer: Any, path: tuple[str, ...], frozen: bool) -> Iterator[tuple[tuple[str, ...], Any, bool]]:
    frozen = frozen or settings(layer).get("trainable") is False
    yield path, layer, frozen
    for inner in inner_layers(layer) if len(path) < limits.NESTING else ():
        yield from _described(inner, (*path, str(settings(inner).get("name"))), frozen)


def _read_config(ledger: Ledger, model: Any, layers: list[list[str]]) -> tuple[set[str], set[str]]:
    """The weights that the config shows not to train, and to train."""
    by_scope = {}
    for path, layer, is_frozen in _described(model, (), False):
        # A nested model's variables are named after the innermost layer alone.
        by_scope["/".join(path)] = by_scope["/".join(path[:1] + path[1:][-1:])] = layer, is_frozen
    frozen, trainable = set(), set()
    for keys in layers:
        parts = ledger.labels[keys[0]].split("/")[:-1]
        scopes = ("/".join(parts[:end]) for end in range(len(parts), -1, -1))
        layer, is_frozen = next(by_scope[scope] for scope in scopes if scope in by_scope)
        kind = snake_case(class_of(layer))
        known = weights_of(kind, [ledger.entries[key] for key in keys], settings(layer))
        for place, key in enumerate(keys):
            if is_frozen or (known and not known[place].trains):
                frozen.add(key)
            elif known or COMPOSITE.fullmatch(kind):
                trainable.add(key)
    return frozen, trainable


def _read_optimizer(
    ledger: Ledger, state: list[str], names: dict[str, str], layers: list[list[str]], frozen: set[str]
) -> None:
    assert ledger.source.keras
    name, options = configured_optimizer(ledger, ledger.source.keras.training_config)
    slot_names = {key: _variable_name(key, OPTIMIZER_GROUP) for key in state}
    if not SlotPaths(ledger, names).attach_all(slot_names, "key"):
        for skipped in (frozen, set()):
            candidates = [
                [k for k in keys if k not in skipped and ledger.can_train(k) and not STATISTIC.search(names[k])]
                for keys in layers
            ]
            if positional.match(ledger, state, candidates, name, options, "order"):
                break
    positional.settle(ledger, state, positional.AVERAGE in (options or ()), "key")
    ledger.labels |= {key: slot_names[key] for key in state if ledger.verdicts[key][0] is Role.OPTIMIZER}
    if ledger.style == "keras2" and slot_names[state[0]] != "iteration":
        ledger.style = "keras2-legacy"
    if any(ledger.verdicts[key][0] is not Role.AVERAGE for key in state):
        ledger.add_optimizer(name or optimizers.UNKNOWN)
