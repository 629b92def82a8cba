"""Slots and averages by name and shape: the last resort, and all there is for an index alone."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache

from ckptinspect.classify import optimizers
from ckptinspect.classify.keras_layers import STATISTIC
from ckptinspect.classify.ledger import Ledger
from ckptinspect.formats.bundle import OBJECT_GRAPH_KEY
from ckptinspect.formats.dtypes import DIFFERENTIABLE
from ckptinspect.model import WEIGHT_ROLES, Entry, Role

EVIDENCE = "name"
# Share of the weights that an unfamiliar suffix must follow to count as a slot on that ground alone.
_MOST = 0.9
# Things that layers keep beside a weight, and need.
_COMPANIONS = re.compile(
    r"(?i)(?:\w*mask|threshold|scales?|zero|zero_point|bias|biases|b|g|sigma|rho|std|mu|min|max|\d+)"
)
_SLOT_LIKE = re.compile(r"(?i)adam|acc|mom|vel|grad|slot|cache|sq|rms|^(?:m|v|ms|mg|buf)\d?$")
_PREFIXES = re.compile(r"(?i)(?:velocity|momentum|accum(?:ulator)?|grad_accum|slots?)(?:_\d+)?")

# The text before the weight's name, and the word after it.
Pattern = tuple[str, str]
# For each pattern, the tensors that follow it, each with its weight.
Groups = dict[Pattern, dict[str, str]]


@cache
def _named_optimizer(suffix: str) -> str | None:
    return optimizers.BY_SUFFIX.get(suffix) or optimizers.BY_SUFFIX.get(re.sub(r"_\d+$", "", suffix))


@cache
def _is_average(word: str) -> bool:
    return bool(optimizers.AVERAGE_WORD.fullmatch(word))


@cache
def _optimizer_in(prefix: str) -> str | None:
    return next(filter(None, map(optimizers.named, prefix.split("/"))), None)


@cache
def _may_lead_a_slot(first: str) -> bool:
    return bool(_PREFIXES.fullmatch(first) or _is_average(first) or optimizers.named(first))


def read(ledger: Ledger) -> None:
    as_stored = not ledger.labels and OBJECT_GRAPH_KEY not in ledger.entries and not ledger.source.recorded
    words = ledger.entries if as_stored else {ledger.word(name): entry for name, entry in ledger.entries.items()}
    if not ledger.optimizers:  # a graph shows a hand-written optimizer's slots, and only their names say which it is
        slots = [key for key in ledger.owners if ledger.verdicts[key][0] is Role.SLOT]
        _name_optimizers(ledger, sorted({("", ledger.word(key).rpartition("/")[2]) for key in slots}), words)
    if ledger.style == "tf1" and ledger.optimizers and any(word.endswith("/iter") for word in words):
        ledger.style = "keras2-legacy"  # a Keras optimizer in a graph
    groups = _candidates(ledger, words)
    if ledger.slots_are_known:
        groups = {pattern: group for pattern, group in groups.items() if pattern[1].startswith("ExponentialMoving")}
    if not groups:
        return
    # A tensor with slots of its own is a weight, whatever its name.
    owners = {owner for (_, suffix), group in groups.items() if not _is_average(suffix) for owner in group.values()}
    for group in groups.values():
        for key in group.keys() & owners:
            del group[key]
    # An optimizer's name on more than one tensor settles it. Only what is left needs weighing.
    several = sum(map(len, groups.values())) > 1
    doubtful = [pattern for pattern, group in groups.items() if group and not (several and _is_named(pattern))]
    weights = owners | _other_weights(ledger, words, groups) if doubtful else owners
    for pattern in filter(_is_named, groups) if several else ():
        ledger.attach_many(groups[pattern], EVIDENCE, Role.SLOT)
    if doubtful:
        _weigh(ledger, doubtful, groups, weights)
    _name_optimizers(ledger, [p for p, group in groups.items() if any(k in ledger.owners for k in group)], words)


def _is_named(pattern: Pattern) -> bool:
    return bool(_named_optimizer(pattern[1])) and pattern[0] != "/"


def _other_weights(ledger: Ledger, words: Mapping[str, Entry], groups: Groups) -> set[str]:
    claimed = {key for group in groups.values() for key in group}
    return {
        entry.name
        for word, entry in words.items()
        if entry.name not in claimed
        and entry.shape
        and _may_be_weight(ledger, entry.name)
        and not STATISTIC.search(word)
    }


def _weigh(ledger: Ledger, patterns: list[Pattern], groups: Groups, weights: set[str]) -> None:
    trained = {owner for key, owner in ledger.owners.items() if ledger.verdicts[key][0] is Role.SLOT}
    for pattern in sorted(patterns, key=lambda pattern: not _named_optimizer(pattern[1])):
        group, role = groups[pattern], _role_of(pattern, groups, weights, trained)
        if role is Role.UNKNOWN:
            for key in group:
                ledger.fallbacks.setdefault(key, (role, EVIDENCE))
        elif role:
            ledger.attach_many(group, EVIDENCE, role)
        if role is Role.SLOT:
            trained.update(group.values())


def _may_be_weight(ledger: Ledger, key: str) -> bool:
    return ledger.can_train(key) and (key not in ledger.verdicts or ledger.verdicts[key][0] in WEIGHT_ROLES)


def _candidates(ledger: Ledger, words: Mapping[str, Entry]) -> Groups:
    """Tensors whose name holds that of a weight which they fit."""
    rest, owners = [], set()
    groups: Groups = defaultdict(dict)
    for word, entry in words.items():
        if entry.name in ledger.verdicts or entry.name in ledger.weights or entry.dtype not in DIFFERENTIABLE:
            continue
        stem, _, suffix = word.rpartition("/")
        if (owner := words.get(stem)) and owner.shape == entry.shape:
            groups["", suffix][entry.name] = owner.name
            owners.add(owner.name)
        else:
            rest.append((word, entry))
    for word, entry in rest:
        for name, pattern in _readings(word) if entry.name not in owners else ():
            if (owner := words.get(name)) and _may_be_weight(ledger, owner.name):
                factored = "adafactor" in (_named_optimizer(pattern[1]), _optimizer_in(pattern[0]))
                if entry.shape == owner.shape or (factored and optimizers.fits(entry.shape, owner.shape)):
                    groups[pattern][entry.name] = owner.name
                    break
    return groups


def _readings(word: str) -> Iterator[tuple[str, Pattern]]:
    """The weights' names that this name could be built on."""
    stem, _, suffix = word.rpartition("/")
    yield stem, ("", suffix)
    cut = stem.find("/")
    while cut >= 0:  # training/w/Adam, or an optimizer built inside the model's scope
        yield stem[cut + 1 :], (stem[:cut], suffix)
        cut = stem.find("/", cut + 1)
    if _named_optimizer(suffix) or _is_average(suffix):
        while stem := stem.rpartition("/")[0]:  # w/part_0/Adam, and what Estimators make of that
            yield stem, ("", suffix)
    cut = suffix.rfind("_")
    while cut > 0:  # w_slot_v
        if not suffix[cut + 1 :].isdigit():
            yield word[: len(word) - len(suffix) + cut], ("_", suffix[cut + 1 :])
        cut = suffix.rfind("_", 0, cut)
    first, _, rest = word.partition("/")
    if _may_lead_a_slot(first):  # velocity/w, Adam/m/w
        yield rest, ("/", first)
        second, _, rest = rest.partition("/")
        yield rest, (first, second)


def _role_of(pattern: Pattern, groups: Groups, weights: set[str], trained: set[str]) -> Role | None:
    """None for what is a weight in its own right."""
    prefix, suffix = pattern
    owners = set(groups[pattern].values())
    repeats = len(owners) > 1
    covers_most = repeats and len(owners) >= _MOST * len(weights)
    if prefix == "/" and (not owners <= weights or any(map(STATISTIC.search, owners))):
        # Batch-norm statistics under the same prefix make it a second network.
        return Role.UNKNOWN if _is_average(suffix) else None
    if _is_average(suffix):
        return (
            Role.AVERAGE
            if covers_most or suffix.startswith("Exp") or (repeats and owners >= trained > set())
            else Role.UNKNOWN
        )
    if _is_named(pattern):  # on one tensor alone
        return Role.UNKNOWN if len(weights) > 2 else Role.SLOT
    if suffix in optimizers.SLOT_WORDS and _optimizer_in(prefix):
        return Role.SLOT
    if _COMPANIONS.fullmatch(suffix):
        return None
    # TensorFlow makes a second slot's name unique by numbering it.
    twin = suffix.removesuffix("_1") if suffix.endswith("_1") else f"{suffix}_1"
    paired = prefix not in ("/", "_") and set(groups.get((prefix, twin), {}).values()) == owners
    # `w_noise` and `w_init` are weights, so only a word that optimizers use makes `w_<word>` more than unknown.
    familiar = (
        suffix in optimizers.SLOT_WORDS or prefix not in ("/", "_") or (len(owners) > 3 and _SLOT_LIKE.search(suffix))
    )
    if prefix == "_" and suffix == "v" and ("_", "m") not in groups:
        return Role.UNKNOWN  # attention has its `_v` too
    if prefix == "/" and owners <= trained and suffix.lower() == "momentum":
        return Role.UNKNOWN  # beside an optimizer's own slots, a momentum encoder
    if (repeats and paired) or (familiar and (covers_most or (repeats and owners == trained))):
        return Role.SLOT
    return None if prefix == "_" and suffix not in optimizers.SLOT_WORDS and not covers_most else Role.UNKNOWN


def _name_optimizers(ledger: Ledger, patterns: list[Pattern], words: Mapping[str, Entry]) -> None:
    unnamed = set()
    for prefix, suffix in patterns:
        if name := _named_optimizer(suffix) or _optimizer_in(prefix):
            ledger.add_optimizer(name)
            if suffix in optimizers.SLOT_WORDS:
                ledger.style = "keras2-legacy"
        elif not _is_average(suffix):
            unnamed.add(suffix)
    if unnamed and not ledger.optimizers:
        powers = any(word.endswith("beta2_power") for word in words)
        ledger.add_optimizer("adam" if powers else optimizers.identify(unnamed))
