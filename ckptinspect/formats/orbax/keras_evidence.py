"""Roles in a tree that Keras's `OrbaxCheckpoint` wrote, which keeps each kind of variable under its own key."""

from collections import defaultdict
from typing import Any

from ckptinspect.classify import optimizers
from ckptinspect.classify.ledger import Ledger
from ckptinspect.classify.slot_paths import attach_by_names
from ckptinspect.errors import DamagedError
from ckptinspect.formats.orbax.source import OrbaxSource
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.problem import Problem
from ckptinspect.model.roles import Role
from ckptinspect.model.style import Style
from ckptinspect.rules import Caveat

_OPTIMIZER = "optimizer_variables"
_TRAINABLE = "trainable_variables"
_ROLES = {_TRAINABLE: Role.TRAINABLE, "non_trainable_variables": Role.STATE, "metrics_variables": Role.BOOKKEEPING}


def is_keras_tree(source: OrbaxSource) -> bool:
    return bool(source.leaves) and _groups(source).keys() <= {*_ROLES, _OPTIMIZER}


def _groups(source: OrbaxSource) -> dict[str, dict[str, str]]:
    """Under each top key, the tensors with the paths that Keras gives their variables."""
    depth = 1 if source.items else 0
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for name, leaf in source.leaves.items():
        top = "".join(leaf.path[depth : depth + 1])
        groups[top][name] = "/".join(leaf.path[depth + 1 :])
    return groups


def read_keras_tree(source: OrbaxSource, ledger: Ledger) -> None:
    ledger.decide_style(Style.KERAS3)
    groups = _groups(source)
    for top, role in _ROLES.items():
        for name, path in groups[top].items():
            is_seed = path.endswith("seed_generator_state")
            ledger.decide(name, Role.BOOKKEEPING if is_seed else role, Evidence.KEY)
            if path and role is not Role.BOOKKEEPING:
                ledger.labels[name] = path
    variables = groups[_OPTIMIZER]
    attach_by_names(ledger, groups[_TRAINABLE], variables, Evidence.KEY)
    for name in variables:
        ledger.decide(name, Role.OPTIMIZER if ledger.is_scalar(name) else Role.SLOT, Evidence.KEY)
    if variables:
        own_names = dict.fromkeys(path.partition("/")[0] for path in variables.values())
        found = [optimizers.named(word) for word in (_compiled_class(source, ledger), *own_names)]
        inner = [name for name in found if name and name != optimizers.LOSS_SCALE]
        ledger.add_optimizer(inner[0] if inner else optimizers.UNKNOWN)
        if optimizers.LOSS_SCALE in found:
            ledger.add_optimizer(optimizers.LOSS_SCALE)


def _compiled_class(source: OrbaxSource, ledger: Ledger) -> str:
    try:
        value: Any = next(iter(source.model_configs()), None)
    except DamagedError as error:
        ledger.warn(Problem(Caveat.UNREADABLE_CONFIG, str(error)))
        return ""
    for key in ("compile_config", "optimizer", "class_name"):
        value = value.get(key) if isinstance(value, dict) else None
    return str(value or "")
