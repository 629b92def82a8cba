"""Counters, an optimizer's scalars and moving statistics, by the names that frameworks give them."""

import re

from ckptinspect.classify import optimizers
from ckptinspect.classify.keras_layers import STATISTIC
from ckptinspect.classify.ledger import Ledger
from ckptinspect.model import Role

EVIDENCE = "name"
_COUNTER = re.compile(
    r"(?i)(?:(?:global|train|training|current|cur|last)_?)?(?:step|epoch|iter(?:ation)?)(?:_?(?:counter|count|num))?"
    r"|global_steps|(?:steps|epochs)_(?:done|trained|completed)|save_counter"
)
_ALWAYS_OPTIMIZER = re.compile(r"beta[12]_power|current_loss_scale|good_steps|bad_steps")
_LEARNING_RATE = re.compile(r"(?i)learning_?rate|lr|loss_scale")
_OPTIMIZER_SCALARS = {s for row in optimizers.OPTIMIZERS.values() for style in row.styles for s in row.scalars(style)}
# tensor2tensor's running losses, and the averaged losses of TensorFlow's own tutorials.
_RUNNING_LOSS = re.compile(
    r"^losses_avg/|^train_stats/\w+_steps$|(?:loss|entropy)\w*/(?:avg|ExponentialMovingAverage)$"
)


def read(ledger: Ledger) -> None:
    has_slots = any(role is Role.SLOT for role, _ in ledger.verdicts.values())
    words = {name: ledger.word(name) for name in ledger.undecided()}
    leaves = {name: word.rpartition("/") for name, word in words.items()}
    # Zero-debiased averages: TensorFlow's keep `biased` and `local_step`; Sonnet's `_hidden` and `_counter`.
    debiased = {scope for scope, _, leaf in leaves.values() if leaf == "local_step"}
    sonnet = {scope for scope, _, leaf in leaves.values() if leaf in ("_hidden", "hidden")}
    sonnet &= {scope for scope, _, leaf in leaves.values() if leaf in ("_counter", "counter")}
    for name, word in words.items():
        scope, _, leaf = leaves[name]
        if (scope in debiased and leaf in ("biased", "local_step")) or leaf == "seed_generator_state":
            role: Role | None = Role.BOOKKEEPING
        elif scope in sonnet or STATISTIC.search(word):
            role = Role.STATE
        elif not ledger.entries[name].shape:
            role = Role.BOOKKEEPING if word in debiased else _scalar_role(ledger, name, word, has_slots)
        else:
            continue
        if role and not (role is Role.STATE and ledger.fallbacks.get(name, (None,))[0] is Role.STATE):
            ledger.decide(name, role, EVIDENCE)


def _scalar_role(ledger: Ledger, name: str, word: str, has_slots: bool) -> Role | None:
    scope, _, leaf = word.rpartition("/")
    leaf, floating = re.sub(r"_\d+$", "", leaf), ledger.can_train(name)
    in_optimizer = any(optimizers.named(part) or part == "optimizer" for part in scope.split("/"))
    if leaf == "global_step" or _RUNNING_LOSS.search(word):
        return Role.BOOKKEEPING
    if name in ledger.weights and floating:
        return None
    if in_optimizer and (word.rpartition("/")[2] in _OPTIMIZER_SCALARS or leaf in ("iteration", "iterations", "lr")):
        return Role.OPTIMIZER
    if _ALWAYS_OPTIMIZER.fullmatch(leaf):
        return Role.OPTIMIZER
    if _LEARNING_RATE.fullmatch(leaf):
        return Role.OPTIMIZER if has_slots or ledger.optimizers else Role.UNKNOWN
    return (
        Role.BOOKKEEPING if not floating and _COUNTER.fullmatch(leaf) and "int" in ledger.entries[name].dtype else None
    )
