"""Ties the weights that PyTorch's optimizers number to the weights of the models in the same file."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import NamedTuple

from ckptinspect.classify.alignment import align
from ckptinspect.classify.ledger import Ledger
from ckptinspect.formats.torch.objects import Node
from ckptinspect.formats.torch.optimizer_state import OptimizerState, Param
from ckptinspect.formats.torch.state_dicts import names_an_average, own_words, unwrapped, words_of
from ckptinspect.model.dtypes import Shape
from ckptinspect.model.evidence import Evidence

# What authors call a copy of a model that no optimizer updates.
_COPY_WORDS = {"teacher", "target", "targ", "best", "ref", "reference", "old", "init", "initial", "frozen"}
_MOST_CHAINED_MODELS = 4
# Each optimizer is tried on each model.
_MOST_COMPARISONS = 2_000_000


class Model(NamedTuple):
    """`weights` has the rows that could train, in order and each once. `rows` has them by every key."""

    path: str
    weights: list[str]
    rows: Mapping[str, str]

    @property
    def is_named_copy(self) -> bool:
        return names_an_average(self.path) or not _COPY_WORDS.isdisjoint(words_of(self.path))


@dataclass
class Match:
    """What one optimizer trains.

    Attributes:
        choices: By `Param.key`, the rows that each weight with slots could be.
        likely: One set of rows that would explain the slots. Empty if we know of none.
    """

    choices: dict[Node, set[str]] = field(default_factory=dict)
    likely: set[str] = field(default_factory=set)
    evidence: Evidence = Evidence.ORDER

    @property
    def owners(self) -> dict[Node, str]:
        single = {key: next(iter(rows)) for key, rows in self.choices.items() if len(rows) == 1}
        claims = Counter(single.values())
        return {key: row for key, row in single.items() if claims[row] == 1}


def match_optimizers(ledger: Ledger, optimizers: Sequence[OptimizerState], models: Sequence[Model]) -> list[Match]:
    """A match for each optimizer. It is empty where the slots fit no weights."""
    size = sum(len(model.weights) for model in models)
    members = sum(len(optimizer.params) for optimizer in optimizers)
    if len(optimizers) * size + members * len(models) > _MOST_COMPARISONS:
        return [Match() for _ in optimizers]
    matcher = _Matcher(ledger, models)
    matches = [matcher.match(optimizer) for optimizer in optimizers]
    for model in models:
        # The optimizers of one model mostly share its weights out, which can settle what each alone leaves open.
        sharing = [at for at, home in matcher.homes.items() if home is model]
        if len(sharing) > 1:
            together = matcher.by_order([optimizers[at] for at in sharing], model.weights)
            for at, match in zip(sharing, together, strict=False):
                matches[at] = match
    return matches


class _Matcher:
    def __init__(self, ledger: Ledger, models: Sequence[Model]) -> None:
        self._ledger = ledger
        self._models = [model for model in models if model.weights]
        self._taken: set[str] = set()
        self._count = 0
        # By the optimizer's number, the one model that its order fits.
        self.homes: dict[int, Model] = {}

    def match(self, optimizer: OptimizerState) -> Match:
        match = Match()
        if any(param.shape is not None for param in optimizer.params):
            match = self._in_one_model(optimizer) or self._in_several_models(optimizer)
        self._taken |= match.likely
        self._count += 1
        return match

    def _in_one_model(self, optimizer: OptimizerState) -> Match | None:
        fits = [(model, match) for model in self._models if (match := self._by_name(optimizer, model))]
        if not fits:
            fits = [(model, match) for model in self._models for match in self.by_order([optimizer], model.weights)]
        if not fits:
            return None
        tests: list[Callable[[Model], bool]] = [
            lambda model: _is_named_after(optimizer, model),
            lambda model: not model.is_named_copy,
        ]
        for test in tests:
            fits = [(model, match) for model, match in fits if test(model)] or fits
        if len(fits) == 1 and fits[0][1].evidence is Evidence.ORDER:
            self.homes[self._count] = fits[0][0]
        return self._any_of([match for _, match in fits])

    def _in_several_models(self, optimizer: OptimizerState) -> Match:
        models = [model for model in self._models if not model.is_named_copy]
        if 1 < len(models) <= _MOST_CHAINED_MODELS:
            chains = (_chained(order) for order in permutations(models))
            matches = [match for chain in chains for match in self.by_order([optimizer], chain)]
            if matches:
                return self._any_of(matches)
        return (
            self._by_shape(optimizer, _chained(models)) or self._by_shape(optimizer, _chained(self._models)) or Match()
        )

    def _any_of(self, matches: list[Match]) -> Match:
        choices: dict[Node, set[str]] = defaultdict(set)
        for match in matches:
            for key, rows in match.choices.items():
                choices[key] |= rows
        best = min(matches, key=lambda match: len(match.likely & self._taken))
        return Match(choices, best.likely, best.evidence)

    def _by_name(self, optimizer: OptimizerState, model: Model) -> Match | None:
        if any(param.name is None for param in optimizer.params):
            return None
        bare = {unwrapped(key): row for key, row in model.rows.items()}
        rows = {}
        for param in _with_slots(optimizer):
            row = model.rows.get(param.name or "") or bare.get(unwrapped(param.name or ""))
            if row is None or self._ledger.shape(row) != param.shape:
                return None
            rows[param.key] = row
        if len(set(rows.values())) < len(rows):
            return None
        return Match({key: {row} for key, row in rows.items()}, set(rows.values()), Evidence.SLOT_RECORD)

    def by_order(self, optimizers: Sequence[OptimizerState], weights: list[str]) -> list[Match]:
        """One for each optimizer, or none if they do not fit together."""
        groups = [(at, group) for at, optimizer in enumerate(optimizers) for group in optimizer.groups]
        shapes = [[param.shape for param in group] for _, group in groups]
        alignment = align(list(map(self._ledger.shape, weights)), shapes)
        if alignment is None:
            return []
        matches = [Match() for _ in optimizers]
        for (number, position), indexes in alignment.choices.items():
            at, group = groups[number]
            if group[position].shape is not None:
                matches[at].choices[group[position].key] = {weights[index] for index in indexes}
                if alignment.example is not None:
                    matches[at].likely.add(weights[alignment.example[number, position]])
        if alignment.example is None:
            if len(optimizers) > 1:
                return []
            possible = set().union(*matches[0].choices.values())
            by_shape = self._by_shape(optimizers[0], [row for row in weights if row in possible])
            return [Match(matches[0].choices, by_shape.likely)] if by_shape else []
        return matches

    def _by_shape(self, optimizer: OptimizerState, weights: list[str]) -> Match | None:
        """For groups that are not in the model's order."""
        rows: dict[Shape | None, list[str]] = defaultdict(list)
        last_first = weights[::-1]
        for row in sorted(last_first, key=lambda row: row in self._taken):
            rows[self._ledger.shape(row)].append(row)
        needed = Counter(param.shape for param in _with_slots(optimizer))
        if any(len(rows[shape]) < count for shape, count in needed.items()):
            return None
        choices = {shape: set(rows[shape]) for shape in needed}
        likely = {row for shape, count in needed.items() for row in rows[shape][:count]}
        return Match({param.key: choices[param.shape] for param in _with_slots(optimizer)}, likely)


def _with_slots(optimizer: OptimizerState) -> list[Param]:
    return [param for param in optimizer.params if param.shape is not None]


def _chained(models: Sequence[Model]) -> list[str]:
    return list(dict.fromkeys(row for model in models for row in model.weights))


def _is_named_after(optimizer: OptimizerState, model: Model) -> bool:
    """As `optimizerG` is after `netG`, and `disc_opt` after `discriminator`. A place in a list is no name."""
    own = own_words(" ".join(key for key in optimizer.keys if isinstance(key, str)))
    words = own_words(model.path)
    return bool(own) and all(any(_abbreviates(part, word) for word in words) for part in own)


def _abbreviates(one: str, other: str) -> bool:
    return one == other or (one.isalpha() and (other.startswith(one) or one.startswith(other)))
