"""Slots and averages by name and shape: the last resort, and all there is for an index alone."""

from collections.abc import Iterable, Mapping

from ckptinspect.classify import optimizers
from ckptinspect.classify.ledger import Ledger
from ckptinspect.classify.slot_patterns import (
    Groups,
    Pattern,
    find_groups,
    is_average,
    may_be_weight,
    optimizer_in_scope,
    optimizer_of_suffix,
)
from ckptinspect.classify.weight_names import STATISTIC
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.patterns import lazy_pattern
from ckptinspect.model.roles import Role
from ckptinspect.model.style import Style

# The share of the weights that an unfamiliar word must follow, to count as a slot on that ground alone.
_MOST = 0.9
# Things that layers keep beside a weight, and need.
_COMPANIONS = lazy_pattern(
    r"(?i)(?:\w*mask|threshold|scales?|zero|zero_point|bias|biases|b|g|sigma|rho|std|mu|min|max|\d+)"
)
_SLOT_LIKE = lazy_pattern(r"(?i)adam|acc|mom|vel|grad|slot|cache|sq|rms|^(?:m|v|ms|mg|buf)\d?$")


def read_slot_names(ledger: Ledger) -> None:
    rows = ledger.rows_by_plain_name()
    if not ledger.optimizers:
        # A graph shows a hand-written optimizer's slots, but only their names say which optimizer it is.
        slots = [key for key in ledger.owners if ledger.role(key) is Role.SLOT]
        words = {ledger.plain_name(key).rpartition("/")[2] for key in slots}
        _name_optimizers(ledger, map(Pattern, sorted(words)), rows)
    if ledger.optimizers and any(name.endswith("/iter") for name in rows):
        _note_keras_optimizer(ledger)
    groups = find_groups(ledger, rows)
    if ledger.slots_are_known:
        groups = {pattern: group for pattern, group in groups.items() if pattern.word.startswith("ExponentialMoving")}
    _attach(ledger, groups, rows)
    attached = [pattern for pattern, group in groups.items() if any(key in ledger.owners for key in group)]
    _name_optimizers(ledger, attached, rows)


def _attach(ledger: Ledger, groups: Groups, rows: Mapping[str, int]) -> None:
    # A tensor with slots of its own is a weight, whatever its name.
    owners: set[str] = set()
    for pattern, group in groups.items():
        if not is_average(pattern.word):
            owners.update(group.values())
    for group in groups.values():
        for key in owners.intersection(group):
            del group[key]

    # An optimizer's name on more than one tensor is enough. Only what is left needs weighing.
    has_several = sum(map(len, groups.values())) > 1
    certain = [pattern for pattern in groups if has_several and pattern.names_an_optimizer]
    doubtful = [pattern for pattern, group in groups.items() if group and pattern not in certain]
    weights = owners | _other_weights(ledger, groups, rows) if doubtful else set()
    del owners
    for pattern in certain:
        ledger.attach_many(groups[pattern], Evidence.NAME, Role.SLOT)
    if doubtful:
        _Weighing(ledger, groups, weights).attach(doubtful)


def _other_weights(ledger: Ledger, groups: Groups, rows: Mapping[str, int]) -> set[str]:
    """The weights that could have had slots, and follow no pattern themselves."""
    claimed = {key for group in groups.values() for key in group}
    weights = set()
    for name, row in rows.items():
        key = ledger.entries.names[row]
        if key in claimed or ledger.is_scalar(key) or STATISTIC.search(name):
            continue
        if may_be_weight(ledger, key):
            weights.add(key)
    return weights


class _Weighing:
    """Judges each doubtful pattern by how many of the weights it follows."""

    def __init__(self, ledger: Ledger, groups: Groups, weights: set[str]) -> None:
        self.ledger = ledger
        self.groups = groups
        self.weights = weights
        self.trained = {owner for key, owner in ledger.owners.items() if ledger.role(key) is Role.SLOT}

    def attach(self, patterns: list[Pattern]) -> None:
        # Those with an optimizer's name go first, since they show which weights are trained.
        for pattern in sorted(patterns, key=lambda pattern: not optimizer_of_suffix(pattern.word)):
            group = self.groups[pattern]
            role = self._role_of(pattern, set(group.values()))
            if role is Role.UNKNOWN:
                for key in group:
                    if key not in self.ledger.fallbacks:
                        self.ledger.fall_back(key, Role.UNKNOWN, Evidence.NAME)
            elif role is not None:
                self.ledger.attach_many(group, Evidence.NAME, role)
            if role is Role.SLOT:
                self.trained.update(group.values())

    def _role_of(self, pattern: Pattern, owners: set[str]) -> Role | None:
        """None for tensors that are weights in their own right."""
        word = pattern.word
        if pattern.word_leads and self._is_second_network(owners):
            return Role.UNKNOWN if is_average(word) else None
        if is_average(word):
            return Role.AVERAGE if self._are_averages(word, owners) else Role.UNKNOWN
        if pattern.names_an_optimizer:
            # It is on one tensor alone, which is enough only in a model of one layer.
            return Role.UNKNOWN if len(self.weights) > 2 else Role.SLOT
        if word in optimizers.SLOT_WORDS and optimizer_in_scope(pattern.scope):
            return Role.SLOT
        if _COMPANIONS.fullmatch(word):
            return None
        if self._has_another_meaning(pattern, owners):
            return Role.UNKNOWN
        if self._are_slots(pattern, owners):
            return Role.SLOT
        # `w_noise` and `w_init` are weights.
        if pattern.is_joined and word not in optimizers.SLOT_WORDS and not self._covers_most(owners):
            return None
        return Role.UNKNOWN

    def _is_second_network(self, owners: set[str]) -> bool:
        """An optimizer keeps nothing for batch norm's statistics, but a copy of the network does."""
        return not owners <= self.weights or any(STATISTIC.search(self.ledger.plain_name(key)) for key in owners)

    def _covers_most(self, owners: set[str]) -> bool:
        return len(owners) > 1 and len(owners) >= _MOST * len(self.weights)

    def _are_averages(self, word: str, owners: set[str]) -> bool:
        covers_the_trained = len(owners) > 1 and bool(self.trained) and owners >= self.trained
        return word.startswith("Exp") or self._covers_most(owners) or covers_the_trained

    def _has_another_meaning(self, pattern: Pattern, owners: set[str]) -> bool:
        # Attention has its `_v` too.
        if pattern == Pattern("v", is_joined=True):
            return Pattern("m", is_joined=True) not in self.groups
        # Beside an optimizer's own slots, this is a momentum encoder.
        return pattern.word_leads and pattern.word.lower() == "momentum" and owners <= self.trained

    def _are_slots(self, pattern: Pattern, owners: set[str]) -> bool:
        if len(owners) < 2:
            return False
        if pattern.is_usual and self._has_numbered_twin(pattern, owners):
            return True
        sounds_like_a_slot = len(owners) > 3 and _SLOT_LIKE.search(pattern.word) is not None
        is_familiar = pattern.is_usual or pattern.word in optimizers.SLOT_WORDS or sounds_like_a_slot
        return is_familiar and (self._covers_most(owners) or owners == self.trained)

    def _has_numbered_twin(self, pattern: Pattern, owners: set[str]) -> bool:
        """TensorFlow makes a second slot's name unique by numbering it."""
        word = pattern.word
        twin = word.removesuffix("_1") if word.endswith("_1") else f"{word}_1"
        return set(self.groups.get(pattern._replace(word=twin), {}).values()) == owners


def _name_optimizers(ledger: Ledger, patterns: Iterable[Pattern], rows: Mapping[str, int]) -> None:
    unnamed = set()
    for pattern in patterns:
        name = optimizer_of_suffix(pattern.word) or optimizer_in_scope(pattern.scope)
        if name:
            ledger.add_optimizer(name)
            if pattern.word in optimizers.SLOT_WORDS:
                _note_keras_optimizer(ledger)
        elif not is_average(pattern.word):
            unnamed.add(pattern.word)
    if unnamed and not ledger.optimizers:
        has_powers = any(name.endswith("beta2_power") for name in rows)
        ledger.add_optimizer("adam" if has_powers else optimizers.identify(unnamed))


def _note_keras_optimizer(ledger: Ledger) -> None:
    """A graph can be trained with a Keras optimizer. In a file of no known framework, names prove nothing."""
    if ledger.style is Style.TF1:
        ledger.decide_style(Style.KERAS2_LEGACY)
