"""Counters, an optimizer's scalars and moving statistics, by the names that frameworks give them."""

import re
from collections.abc import Collection, Iterable

from ckptinspect.classify import optimizers
from ckptinspect.classify.ledger import Ledger
from ckptinspect.classify.weight_names import STATISTIC, pruning_state
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.patterns import lazy_pattern
from ckptinspect.model.roles import Role

_COUNTER = lazy_pattern(
    r"(?i)(?:(?:global|train|training|current|cur|last)_?)?(?:step|epoch|iter(?:ation)?)(?:_?(?:counter|count|num))?"
    r"|global_steps|(?:steps|epochs)_(?:done|trained|completed)|save_counter"
)
# These two only suggest what a tensor is. Alone, neither takes it out of the inference set.
_LIBRARY_COUNTER = lazy_pattern(r"(?i)(?:\w*_)?(?:step|iteration|episode)s?(?:_?count(?:er)?)?(?:_\d+)?")
_REPLAY_BUFFER = lazy_pattern(r"(?i).*?(?:replay|experience)_?(?:buffer|memory)[^/]*(?=/)|.+?(?=/_data_table/)")
_ALWAYS_OPTIMIZER = lazy_pattern(r"beta[12]_power|current_loss_scale|good_steps|bad_steps")
_LEARNING_RATE = lazy_pattern(r"(?i)learning_?rate|lr|loss_scale")
# tensor2tensor's running losses, and the averaged losses of TensorFlow's own tutorials.
_RUNNING_LOSS = lazy_pattern(
    r"^losses_avg/|^train_stats/\w+_steps$|(?:loss|entropy)\w*/(?:avg|ExponentialMovingAverage)$"
)
# A tensor that is not a scalar needs one of these in its name for a rule of `read_names` to apply.
_TELLING_WORDS = ("seed_generator_state", "biased", "local_step", "moving_", "running_", "renorm_", "mask", "threshold")


def read_names(ledger: Ledger) -> None:
    is_trained = ledger.has_slots() or bool(ledger.optimizers)
    names = _candidates(ledger)
    # Zero-debiased averages: TensorFlow's keep `biased` and `local_step`; Sonnet's `_hidden` and `_counter`.
    debiased = _scopes_with(names.values(), ("local_step",))
    sonnet_averages = _scopes_with(names.values(), ("_hidden", "hidden"))
    sonnet_averages &= _scopes_with(names.values(), ("_counter", "counter"))
    pruning = pruning_state({ledger.source.naming.tidy(name) for name in names.values() if _may_be_pruning(name)})
    for key, name in names.items():
        scope, _, leaf = name.rpartition("/")
        if leaf == "seed_generator_state" or (scope in debiased and leaf in ("biased", "local_step")):
            ledger.decide(key, Role.BOOKKEEPING, Evidence.NAME)
        elif (
            scope in sonnet_averages
            or STATISTIC.search(name)
            or (pruning and ledger.source.naming.tidy(name) in pruning)
        ):
            # A fallback with the same role has better evidence.
            if ledger.fallback_role(key) is not Role.STATE:
                ledger.decide(key, Role.STATE, Evidence.NAME)
        elif ledger.is_scalar(key):
            role = Role.BOOKKEEPING if name in debiased else _scalar_role(ledger, key, name, is_trained)
            if role is not None:
                ledger.decide(key, role, Evidence.NAME)


def _candidates(ledger: Ledger) -> dict[str, str]:
    """The plain names of the undecided tensors that a rule could apply to, by key. Most weights are not among them."""
    keys = ledger.undecided()
    names = ledger.plain_names(keys)
    text = "\n".join(names)
    if "hidden" in text and "counter" in text:
        # Sonnet's averages take in their whole scope.
        return dict(zip(keys, names, strict=True))
    chosen = ledger.entries.names_where(lambda tensor_type: not tensor_type.shape)
    for word in _TELLING_WORDS:
        if word in text:
            chosen.update([key for key, name in zip(keys, names, strict=True) if word in name])
    return {key: name for key, name in zip(keys, names, strict=True) if key in chosen} if chosen else {}


def _may_be_pruning(name: str) -> bool:
    return "mask" in name or "threshold" in name


def is_named_like_a_counter(name: str) -> bool:
    leaf = name.rpartition("/")[2]
    return bool(_COUNTER.fullmatch(leaf) or _LIBRARY_COUNTER.fullmatch(leaf))


def may_name_a_replay_buffer(names: Iterable[str]) -> bool:
    """A quick look at many names at once."""
    text = "\n".join(names).lower()
    return any(word in text for word in ("replay", "experience", "_data_table"))


def replay_buffer_path(name: str) -> str:
    """The start of the name that suggests a replay buffer: `agent/replay_buffer`. Empty if none does."""
    match = _REPLAY_BUFFER.match(name)
    return match[0] if match else ""


def _scopes_with(names: Iterable[str], leaves: Collection[str]) -> set[str]:
    """The scopes that hold a variable with one of these names."""
    scopes = set()
    for name in names:
        scope, _, leaf = name.rpartition("/")
        if leaf in leaves:
            scopes.add(scope)
    return scopes


def _scalar_role(ledger: Ledger, key: str, name: str, is_trained: bool) -> Role | None:
    """None for a scalar whose name does not indicate a role."""
    scope, _, numbered_leaf = name.rpartition("/")
    leaf = re.sub(r"_\d+$", "", numbered_leaf)
    if leaf == "global_step" or _RUNNING_LOSS.search(name):
        return Role.BOOKKEEPING
    if key in ledger.weights and ledger.can_train(key):
        return None
    in_optimizer = any(part == "optimizer" or optimizers.named(part) for part in scope.split("/"))
    if in_optimizer and (numbered_leaf in optimizers.SCALAR_NAMES or leaf in ("iteration", "iterations", "lr")):
        return Role.OPTIMIZER
    if _ALWAYS_OPTIMIZER.fullmatch(leaf):
        return Role.OPTIMIZER
    if _LEARNING_RATE.fullmatch(leaf):
        return Role.OPTIMIZER if is_trained else Role.UNKNOWN
    # A counter beside a layer's weights may be read by that layer.
    if _COUNTER.fullmatch(leaf) and ledger.is_integer(key) and key not in ledger.weights:
        return Role.BOOKKEEPING
    return None
