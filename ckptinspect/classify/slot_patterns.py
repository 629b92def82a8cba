"""Finding the tensors whose name is built on that of a weight, such as `w/Adam` or `velocity/w`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from ckptinspect.classify import optimizers
from ckptinspect.classify.ledger import Ledger
from ckptinspect.model.roles import WEIGHT_ROLES

_SLOT_SCOPE = re.compile(r"(?i)(?:velocity|momentum|accum(?:ulator)?|grad_accum|slots?)(?:_\d+)?")


class Pattern(NamedTuple):
    """How a name is built on a weight's. The usual form is `scope/<weight>/word`, where the scope may be empty."""

    word: str
    scope: str = ""
    # The form is `word/<weight>`.
    word_leads: bool = False
    # The form is `<weight>_word`.
    is_joined: bool = False

    @property
    def is_usual(self) -> bool:
        return not self.word_leads and not self.is_joined

    @property
    def names_an_optimizer(self) -> bool:
        return not self.word_leads and optimizer_of_suffix(self.word) is not None


# For each pattern, the tensors that follow it, each with its weight.
Groups = dict[Pattern, dict[str, str]]


@lru_cache(4096)
def optimizer_of_suffix(word: str) -> str | None:
    return optimizers.BY_SUFFIX.get(word) or optimizers.BY_SUFFIX.get(re.sub(r"_\d+$", "", word))


@lru_cache(4096)
def optimizer_in_scope(scope: str) -> str | None:
    return optimizers.first_named(scope.split("/"))


@lru_cache(4096)
def is_average(word: str) -> bool:
    return bool(optimizers.AVERAGE_WORD.fullmatch(word))


@lru_cache(4096)
def _may_lead_a_slot(word: str) -> bool:
    return bool(_SLOT_SCOPE.fullmatch(word) or is_average(word) or optimizers.named(word))


def may_be_weight(ledger: Ledger, key: str) -> bool:
    return ledger.can_train(key) and (key not in ledger.verdicts or ledger.role(key) in WEIGHT_ROLES)


def find_groups(ledger: Ledger, keys: Mapping[str, str]) -> Groups:
    """The undecided tensors whose name holds that of a weight which they fit. `keys` has each key by its name."""
    types = ledger.entries.types
    row_of = ledger.entries.row_of
    # Nearly every slot is `<weight>/word`, so that form has a quick loop of its own.
    by_word: dict[str, dict[str, str]] = defaultdict(dict)
    others = []
    for name, key in keys.items():
        tensor_type = types[row_of[key]]
        if key in ledger.verdicts or key in ledger.weights or not tensor_type.dtype.is_real_or_complex:
            continue
        stem, _, word = name.rpartition("/")
        owner = keys.get(stem)
        if owner is not None and types[row_of[owner]].shape == tensor_type.shape:
            by_word[word][key] = owner
        else:
            others.append(name)
    groups: Groups = {Pattern(word): group for word, group in by_word.items()}
    owners = {owner for group in by_word.values() for owner in group.values()}
    for name in others:
        key = keys[name]
        if key in owners:
            continue
        for weight_name, pattern in _readings(name, keys):
            if _can_own(ledger, keys[weight_name], key, pattern):
                groups.setdefault(pattern, {})[key] = keys[weight_name]
                break
    return groups


def _can_own(ledger: Ledger, owner: str, key: str, pattern: Pattern) -> bool:
    if not may_be_weight(ledger, owner):
        return False
    if "adafactor" in (optimizer_of_suffix(pattern.word), optimizer_in_scope(pattern.scope)):
        return optimizers.fits(ledger.shape(key), ledger.shape(owner))
    return ledger.shape(key) == ledger.shape(owner)


def _readings(name: str, known: Mapping[str, str]) -> Iterator[tuple[str, Pattern]]:
    """The `known` names that this name could be built on, the likeliest first."""
    stem, _, word = name.rpartition("/")
    if stem in known:
        yield stem, Pattern(word)

    # training/w/Adam, or an optimizer that was built inside the model's scope
    cut = stem.find("/")
    while cut >= 0:
        if stem[cut + 1 :] in known:
            yield stem[cut + 1 :], Pattern(word, scope=stem[:cut])
        cut = stem.find("/", cut + 1)

    # w/part_0/Adam, and what Estimators make of that
    if optimizer_of_suffix(word) or is_average(word):
        shorter = stem.rpartition("/")[0]
        while shorter:
            if shorter in known:
                yield shorter, Pattern(word)
            shorter = shorter.rpartition("/")[0]

    # w_slot_v
    word_start = len(name) - len(word)
    cut = name.rfind("_")
    while cut > word_start:
        ending = name[cut + 1 :]
        if name[:cut] in known and not ending.isdigit():
            yield name[:cut], Pattern(ending, is_joined=True)
        cut = name.rfind("_", 0, cut)

    # velocity/w, and Adam/m/w
    first, _, rest = name.partition("/")
    if _may_lead_a_slot(first):
        if rest in known:
            yield rest, Pattern(first, word_leads=True)
        second, _, rest = rest.partition("/")
        if rest in known:
            yield rest, Pattern(second, scope=first)
