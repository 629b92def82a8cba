"""Finding the tensors whose name is built on that of a weight, such as `w/Adam` or `velocity/w`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from typing import NamedTuple

from ckptinspect.classify import optimizers
from ckptinspect.classify.ledger import Ledger
from ckptinspect.model.patterns import lazy_pattern
from ckptinspect.model.roles import WEIGHT_ROLES

_SLOT_SCOPE = lazy_pattern(r"(?i)(?:velocity|momentum|accum(?:ulator)?|grad_accum|slots?)(?:_\d+)?")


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


def find_groups(ledger: Ledger, rows: Mapping[str, int]) -> Groups:
    """The undecided tensors whose name holds that of a weight which they fit. `rows` has each row by its name."""
    keys = ledger.entries.names
    types = ledger.entries.types
    cannot_train = ledger.entries.names_where(lambda tensor_type: not tensor_type.dtype.is_real_or_complex)
    excluded = ledger.weights.union(ledger.verdicts, cannot_train)
    # Nearly every slot is `<weight>/word`, so that form has a quick loop of its own.
    by_word: dict[str, dict[str, str]] = defaultdict(dict)
    last_words = set()
    others = []
    is_owner = bytearray(len(keys))
    for name, row in rows.items():
        stem, _, word = name.rpartition("/")
        last_words.add(word)
        if excluded and keys[row] in excluded:
            continue
        owner = rows.get(stem)
        if owner is None or types[owner].shape != types[row].shape:
            others.append(name)
        else:
            by_word[word][keys[row]] = keys[owner]
            is_owner[owner] = True
    groups: Groups = {Pattern(word): group for word, group in by_word.items()}
    if groups:
        others = [name for name in others if not is_owner[rows[name]]]
    for row, owner, pattern in _readings(others, rows, last_words):
        shape, owners_shape = types[row].shape, types[owner].shape
        if shape != owners_shape and not (_is_adafactors(pattern) and optimizers.fits(shape, owners_shape)):
            continue
        if keys[row] not in excluded and may_be_weight(ledger, keys[owner]):
            groups.setdefault(pattern, {})[keys[row]] = keys[owner]
            excluded.add(keys[row])
    return groups


@lru_cache(4096)
def _is_adafactors(pattern: Pattern) -> bool:
    return "adafactor" in (optimizer_of_suffix(pattern.word), optimizer_in_scope(pattern.scope))


def _readings(names: list[str], rows: Mapping[str, int], last_words: set[str]) -> Iterator[tuple[int, int, Pattern]]:
    """Each name's row with the rows that it could be built on, the likeliest first.

    `last_words` are the last parts of all names. A weight's name ends in one, which rules out most readings at once.
    """
    endings_of = lru_cache(4096)(partial(_joined_endings, last_words))
    is_known_word = lru_cache(4096)(lambda word: bool(optimizer_of_suffix(word) or is_average(word)))
    for name in names:
        stem, _, word = name.rpartition("/")
        if stem.rpartition("/")[2] in last_words:
            if stem in rows:
                yield rows[name], rows[stem], Pattern(word)

            # training/w/Adam, or an optimizer that was built inside the model's scope
            cut = stem.find("/")
            while cut >= 0:
                if stem[cut + 1 :] in rows:
                    yield rows[name], rows[stem[cut + 1 :]], Pattern(word, scope=stem[:cut])
                cut = stem.find("/", cut + 1)

        # w/part_0/Adam, and what Estimators make of that
        if is_known_word(word):
            shorter = stem.rpartition("/")[0]
            while shorter:
                if shorter in rows:
                    yield rows[name], rows[shorter], Pattern(word)
                shorter = shorter.rpartition("/")[0]

        # w_slot_v
        for ending, pattern in endings_of(word):
            owner = rows.get(name.removesuffix(ending))
            if owner is not None:
                yield rows[name], owner, pattern

        # velocity/w, and Adam/m/w
        first, _, rest = name.partition("/")
        if _may_lead_a_slot(first):
            if rest in rows:
                yield rows[name], rows[rest], Pattern(first, word_leads=True)
            second, _, rest = rest.partition("/")
            if rest in rows:
                yield rows[name], rows[rest], Pattern(second, scope=first)


def _joined_endings(last_words: set[str], word: str) -> list[tuple[str, Pattern]]:
    """The endings, such as `_v`, without which this word is the last part of another name. The shortest first."""
    found = []
    cut = word.rfind("_")
    while cut > 0:
        if word[:cut] in last_words and not word[cut + 1 :].isdigit():
            found.append((word[cut:], Pattern(word[cut + 1 :], is_joined=True)))
        cut = word.rfind("_", 0, cut)
    return found
