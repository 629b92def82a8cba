"""Roles in a tree of JAX arrays, by the conventions of Flax's linen and NNX."""

import re
from collections import defaultdict
from collections.abc import Mapping

from ckptinspect.classify.ledger import Ledger
from ckptinspect.formats.key_paths import shared_start
from ckptinspect.formats.orbax.mirrors import PARAMS, Weights
from ckptinspect.formats.orbax.optax_evidence import optimizer_tensors, read_optimizers
from ckptinspect.formats.orbax.records import LeafKind, TreePath
from ckptinspect.formats.orbax.source import OrbaxSource
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import WEIGHT_ROLES, Role

_STATISTICS = "batch_stats"
_COLLECTIONS = {PARAMS, _STATISTICS}
_AVERAGE_KEY = re.compile(r"(?i)(?:\w+_)?(?:ema|swa|avg|averaged?|polyak)(?:_\w+)?")
_RANDOM_KEY = re.compile(r"(?i)(?:\w+_)?(?:p?rngs?|key|seed)(?:_\w+)?")
_SCORE_KEY = re.compile(r"(?i)(?:\w+_)?(?:loss|metrics?|accuracy|score)(?:_\w+)?")
_WRAPPER_KEY = re.compile(r"(?:train_|model_)?state|model|variables|weights")


def read_flax_tree(source: OrbaxSource, ledger: Ledger) -> None:
    paths = {name: _without_box(leaf.path) for name, leaf in source.leaves.items()}
    starts = optimizer_tensors(paths)
    others = {name: path for name, path in paths.items() if name not in starts}
    copies = _averaged_copies(others)
    averaged = {name for endings in copies.values() for name in endings}
    weights = Weights({name: path for name, path in others.items() if name not in averaged})
    for place, endings in copies.items():
        owners = weights.owners(place, endings, lambda name, owner: ledger.shape(name) == ledger.shape(owner))
        for name, owner in owners.items():
            ledger.attach(name, owner, Evidence.NAME, "average", Role.AVERAGE)
    # A subtree that mirrors nothing is a part of the model, whatever its name.
    weights = Weights({name: others[name] for name in ledger.undecided(others)})
    _note_optimizer_steps(ledger, paths, starts)
    read_optimizers(ledger, paths, starts, weights, source.empty_paths)
    for name in ledger.undecided(others):
        _read_name(ledger, name, others[name], source.leaves[name].kind)
    model = {name: path for name, path in others.items() if ledger.role(name) in (None, *WEIGHT_ROLES)}
    _label_weights(ledger, model, has_items=bool(source.items))


def _without_box(path: TreePath) -> TreePath:
    """NNX, and linen for a partitioned weight, keep each array in a box."""
    return path[:-1] if len(path) > 1 and path[-1] in ("value", "raw_value") else path


def _note_optimizer_steps(ledger: Ledger, paths: Mapping[str, TreePath], starts: Mapping[str, int]) -> None:
    """NNX's optimizer counts its steps beside Optax's state."""
    for name, start in starts.items():
        if paths[name][start:] == ("step",):
            ledger.decide(name, Role.OPTIMIZER, Evidence.NAME)


def _averaged_copies(paths: Mapping[str, TreePath]) -> dict[TreePath, dict[str, TreePath]]:
    """The subtrees that are named like an average, each with its tensors and their paths below it."""
    copies: dict[TreePath, dict[str, TreePath]] = defaultdict(dict)
    for name, path in paths.items():
        for depth, key in enumerate(path[:-1], 1):
            if key in _COLLECTIONS:
                break
            if _AVERAGE_KEY.fullmatch(key):
                copies[path[:depth]][name] = path[depth:]
                break
    return copies


def _read_name(ledger: Ledger, name: str, path: TreePath, kind: LeafKind) -> None:
    if _STATISTICS in path:
        ledger.decide(name, Role.STATE, Evidence.KEY)
    elif _is_random_state(ledger, name, path):
        ledger.decide(name, Role.BOOKKEEPING, Evidence.NAME)
    elif path[-1:] in (("mean",), ("var",)) and not ledger.is_scalar(name) and PARAMS not in path:
        ledger.decide(name, Role.STATE, Evidence.NAME)
    elif PARAMS in path:
        ledger.weights.add(name)
        ledger.fall_back(name, Role.TRAINABLE, Evidence.KEY)
    elif kind is LeafKind.NUMBER:
        ledger.decide(name, Role.BOOKKEEPING, Evidence.DTYPE)
    elif ledger.is_scalar(name) and _is_counter_or_score(ledger, name, path):
        ledger.decide(name, Role.BOOKKEEPING, Evidence.NAME)


def _is_random_state(ledger: Ledger, name: str, path: TreePath) -> bool:
    return ledger.entries.dtype(name).name == "uint32" and any(map(_RANDOM_KEY.fullmatch, path[-3:]))


def _is_counter_or_score(ledger: Ledger, name: str, path: TreePath) -> bool:
    is_counter = ledger.is_integer(name) and path[-1:] in (("step",), ("epoch",))
    return is_counter or any(map(_SCORE_KEY.fullmatch, path))


def _label_weights(ledger: Ledger, paths: Mapping[str, TreePath], has_items: bool) -> None:
    """Call each weight what the model calls it, without the keys of the item and the train state around it."""
    shared = shared_start(path[:-1] for path in paths.values())
    if all(not _COLLECTIONS.isdisjoint(path) for path in paths.values()):
        depth = next((depth for depth, key in enumerate(shared) if key in _COLLECTIONS), len(shared))
    else:
        depth = 1 if has_items and shared else 0
        is_named_item = depth and shared[0] == "model"
        if not is_named_item and depth < len(shared) and _WRAPPER_KEY.fullmatch(shared[depth]):
            depth += 1
    for name, path in paths.items():
        inner = path[depth:]
        # A train state is often given all of a model's variables as its `params`.
        if len(inner) > 2 and inner[0] == PARAMS and inner[1] in _COLLECTIONS:
            inner = inner[1:]
        label = "/".join(inner)
        if label != name:
            ledger.labels[name] = label
