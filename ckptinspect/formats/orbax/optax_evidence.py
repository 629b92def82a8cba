"""Optax's state: its slots, their owners, and the optimizer that their fields point to."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from ckptinspect.classify import optimizers
from ckptinspect.classify.ledger import Ledger
from ckptinspect.formats.orbax.mirrors import PARAMS, Weights
from ckptinspect.formats.orbax.records import TreePath
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role
from ckptinspect.model.style import Style

_COUNT = "count"
_OPTIMIZER_KEY = re.compile(r"(?i)(?:\w+_)?(?:opt|optim|optimi[sz]er)(?:_?states?)?(?:_\w+)?")
_PLAIN_OPTIMIZER_KEY = re.compile(r"(?i)opt(?:im)?_?state|optimi[sz]er")
# Keyed by the fields of one transformation's state. Other optimizers with the same fields look identical.
_BY_FIELDS = {
    frozenset({"mu", "nu", _COUNT}): "adam",
    frozenset({"mu", "nu", "nu_max", _COUNT}): "adam",
    frozenset({"mu", _COUNT}): "lion",
    frozenset({"mu", "ns_coeffs", _COUNT}): "muon",
    frozenset({"nu"}): "rmsprop",
    frozenset({"nu", _COUNT}): "rmsprop",
    frozenset({"mu", "nu"}): "rmsprop",
    frozenset({"sum_of_squares"}): "adagrad",
    frozenset({"e_g", "e_x"}): "adadelta",
    frozenset({"v", "v_row", "v_col", _COUNT}): "adafactor",
    frozenset({"trace"}): "sgd",
}
# These belong to a wrapper, and say nothing of the optimizer inside.
_WRAPPER_FIELDS = {"acc_grads", "ema"}
_SLOT_FIELDS = (set().union(*_BY_FIELDS) - {_COUNT, "ns_coeffs"}) | _WRAPPER_FIELDS
_SETTINGS = {"hyperparams", "hyperparams_states", "ns_coeffs"}
# By the number of empty states between Adam's and the learning rate's: weight decay, and then the trust ratio.
_ADAM_CHAINS = {1: "adamw", 2: "lamb"}


def optimizer_tensors(paths: Mapping[str, TreePath]) -> dict[str, int]:
    """The tensors of optimizers, each with the length of the path at which its optimizer's state starts."""
    counted = {path[:-1] for path in paths.values() if path[-1:] == (_COUNT,)}
    # Under a key of the user's own, a chain shows by a numbered state with a count and a slot.
    chains = set()
    for path in paths.values():
        for depth in range(1, len(path)):
            if path[depth] in _SLOT_FIELDS and path[depth - 1].isdigit() and path[:depth] in counted:
                chains.add(path[: depth - 1])
    found = {}
    for name, path in paths.items():
        for depth, key in enumerate(path[:-1]):
            if key == PARAMS or (key == "model" and "opt_state" not in path):
                break
            if _OPTIMIZER_KEY.fullmatch(key) and not _is_wrapped_model(key, path[depth + 1]):
                found[name] = depth + 1
                break
            if key.isdigit() and path[:depth] in chains:
                found[name] = depth
                break
    return found


def _is_wrapped_model(optimizer_key: str, key: str) -> bool:
    """Some optimizers hold the weights too: NNX's did as `model`, and `flax.optim`'s as `target`."""
    return optimizer_key != "opt_state" and key in ("model", "target", PARAMS)


def _ownerless_role(path: TreePath, start: int) -> Role:
    """A key such as `opt` alone does not take a tensor out of the inference set, since it may name a model."""
    is_in_a_chain = path[start].isdigit()
    is_plainly_named = any(_PLAIN_OPTIMIZER_KEY.search(key) for key in path[:-1])
    return Role.SLOT if is_in_a_chain or is_plainly_named else Role.UNKNOWN


def read_optimizers(
    ledger: Ledger, paths: Mapping[str, TreePath], starts: Mapping[str, int], weights: Weights, empty: list[TreePath]
) -> None:
    def fits(slot: str, weight: str) -> bool:
        # Adafactor keeps one number in place of each slot that it does not use.
        return ledger.shape(slot) in ((1,), ()) or optimizers.fits(ledger.shape(slot), ledger.shape(weight))

    subtrees: dict[TreePath, dict[str, TreePath]] = defaultdict(dict)
    fields: dict[TreePath, set[str]] = defaultdict(set)
    for name, start in starts.items():
        path = paths[name]
        depth = _slot_depth(path, start, weights, ledger.is_scalar(name))
        if depth is None:
            is_small = ledger.is_scalar(name) or not ledger.can_train(name) or not _SETTINGS.isdisjoint(path)
            ledger.decide(name, Role.OPTIMIZER if is_small else _ownerless_role(path, start), Evidence.NAME)
            depth = len(path)
        else:
            subtrees[path[:depth]][name] = path[depth:]
        fields[path[: depth - 1]].add(path[depth - 1])
    for place, endings in subtrees.items():
        owners = weights.owners(place, endings, fits)
        for name in endings:
            if owners:
                ledger.attach(name, owners[name], Evidence.KEY, place[-1])
            else:
                ledger.decide(name, _ownerless_role(paths[name], starts[name]), Evidence.NAME)
                ledger.trained_is_uncertain = True
    _name_optimizers(ledger, fields, [place[:-1] for place in subtrees if place[-1] not in _WRAPPER_FIELDS], set(empty))
    if starts:
        ledger.decide_style(Style.OPTAX)


def _slot_depth(path: TreePath, start: int, weights: Weights, is_scalar: bool) -> int | None:
    """Where the owner's path starts within a slot's. None if the tensor is not seen to be a slot."""
    if not _SETTINGS.isdisjoint(path):
        return None
    after_fields = [depth + 1 for depth in range(start, len(path)) if path[depth] in _SLOT_FIELDS]
    if after_fields:
        return next((depth for depth in after_fields if weights.has_ending(path[depth:])), after_fields[0])
    if is_scalar and path[-1] in (_COUNT, "step"):
        return None
    return next((depth for depth in range(start + 1, len(path)) if weights.has_ending(path[depth:])), None)


def _name_optimizers(
    ledger: Ledger, fields: Mapping[TreePath, set[str]], states: Iterable[TreePath], empty: set[TreePath]
) -> None:
    names = {state: _BY_FIELDS.get(frozenset(fields[state]), optimizers.UNKNOWN) for state in states}
    scaled_chains = {state[:-1] for state, name in names.items() if name != "sgd"}
    for state, name in names.items():
        if name == "adam":
            ledger.add_optimizer(_kind_of_adam(state, fields, empty))
        # After another transformation, a trace is that one's momentum.
        elif name != "sgd" or state[:-1] not in scaled_chains:
            ledger.add_optimizer(name)


def _kind_of_adam(state: TreePath, fields: Mapping[TreePath, set[str]], empty: set[TreePath]) -> str:
    """Optax's own optimizers are chains that start with Adam's state and end with the learning rate's."""
    if state[-1:] != ("0",):
        return "adam"
    chain = state[:-1]
    length = 1
    while _is_empty((*chain, str(length)), empty):
        length += 1
    ends_in_a_schedule = (*chain, str(length)) in fields
    return _ADAM_CHAINS.get(length - 1 if ends_in_a_schedule else length - 2, "adam")


def _is_empty(state: TreePath, empty: set[TreePath]) -> bool:
    # Weight decay with a mask wraps its empty state.
    return state in empty or (*state, "inner_state") in empty
