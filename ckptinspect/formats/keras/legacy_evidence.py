"""Evidence from legacy Keras HDF5 files, which list their layers' and their optimizer's weights by name."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

from ckptinspect.classify import optimizers, positional
from ckptinspect.classify.ledger import Ledger
from ckptinspect.classify.slot_lists import AVERAGE
from ckptinspect.classify.slot_owners import Layer
from ckptinspect.classify.slot_paths import attach_by_names
from ckptinspect.classify.weight_names import STATISTIC, pruning_state
from ckptinspect.formats.keras.config import compiled_optimizer, inner_layers, kind_of, settings
from ckptinspect.formats.keras.layers import COMPOSITE, weights_of
from ckptinspect.formats.keras.names import OPTIMIZER_GROUP, TOP_LEVEL_GROUP
from ckptinspect.formats.keras.quantized import real_counts
from ckptinspect.formats.keras.record import KerasRecord
from ckptinspect.model import limits
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.naming import SLASHES
from ckptinspect.model.roles import Role
from ckptinspect.model.style import Style


class _Described(NamedTuple):
    """A layer in the config. `names` lead to it from the model."""

    names: tuple[str, ...]
    config: Any
    is_frozen: bool


def read_legacy(ledger: Ledger, record: KerasRecord) -> None:
    _LegacyFile(ledger, record).read()


class _LegacyFile:
    """`names` has each weight's own name by its key, and `layers` the keys of each layer."""

    def __init__(self, ledger: Ledger, record: KerasRecord) -> None:
        self.ledger = ledger
        self.record = record
        self.names: dict[str, str] = {}
        for group, keys in record.weight_names.items():
            if group == OPTIMIZER_GROUP:
                continue
            for key in keys:
                self.names[key] = _variable_name(key, group)
                ledger.labels[key] = _label(group.removeprefix("model_weights/"), self.names[key])
        # A nested model lists all its trained weights first, so a layer's keys need not be neighbours.
        by_scope: dict[str, list[str]] = defaultdict(list)
        for key in self.names:
            by_scope[self._scope_of(key)].append(key)
        self.layers = list(by_scope.values())
        self._configs: dict[str, Any] = {}
        self.frozen: set[str] = set()
        self.trainable: set[str] = set()
        # Keras 3 trains the sublayers that a frozen custom layer makes later, as it is built.
        self._has_inherited_flags = False

    def _scope_of(self, key: str) -> str:
        return SLASHES.scope_of(self.ledger.labels[key])

    def read(self) -> None:
        ledger = self.ledger
        ledger.weights.update(self.names)
        self._read_config()
        self._count_packed_weights()
        state = ledger.undecided(self.record.weight_names.get(OPTIMIZER_GROUP, []))
        if state:
            self._read_optimizer(state)
        # Keras 2's optimizers since 2.11 call their step counter `iteration`.
        is_old_optimizer = bool(state) and _variable_name(state[0], OPTIMIZER_GROUP) != "iteration"
        is_keras2 = self.record.style is Style.KERAS2
        ledger.decide_style(Style.KERAS2_LEGACY if is_keras2 and is_old_optimizer else self.record.style)
        unlisted = [key for key in ledger.entries if key.startswith(f"{OPTIMIZER_GROUP}/")]
        positional.decide_unmatched(ledger, unlisted, Evidence.KEY)
        unfrozen = [key for layer in self._candidates(self.frozen) for key in layer.keys]
        if ledger.has_slots() and ledger.undecided(set(unfrozen) - self.trainable):
            # The file holds only the optimizer of `compile()`. A second one may train these.
            ledger.trained_is_uncertain = True
        for key in self.frozen:
            ledger.decide(key, Role.STATE, Evidence.CONFIG)
        for key in self.trainable:
            ledger.decide(key, Role.TRAINABLE, Evidence.CONFIG)
        if self._has_inherited_flags:
            ledger.trained_is_uncertain = True
        elif self.trainable and self.names.keys() <= self.frozen | self.trainable:
            ledger.recorded_sets["trainable"] = self.trainable

    def _read_config(self) -> None:
        """Find the weights that the config shows to train, and not to."""
        by_scope = {}
        for layer in _described_layers(self.record.model_config, (), is_frozen=False):
            by_scope["/".join(layer.names)] = layer
            # A nested model's variables are named after the innermost layer alone.
            if len(layer.names) > 2:
                by_scope[f"{layer.names[0]}/{layer.names[-1]}"] = layer
        for keys in self.layers:
            scope = self._scope_of(keys[0])
            while scope not in by_scope:
                scope = SLASHES.scope_of(scope)
            layer = by_scope[scope]
            kind = kind_of(layer.config)
            known = weights_of(kind, list(map(self.ledger.entries.tensor_type, keys)), settings(layer.config))
            self._configs.update(dict.fromkeys(keys, layer.config))
            is_sublayer = scope != self._scope_of(keys[0]) and not COMPOSITE.fullmatch(kind)
            if layer.is_frozen and is_sublayer and self.record.style is Style.KERAS3:
                self._has_inherited_flags = True
            for place, key in enumerate(keys):
                if layer.is_frozen or (known and not known[place].trains):
                    self.frozen.add(key)
                elif known or COMPOSITE.fullmatch(kind):
                    self.trainable.add(key)

    def _count_packed_weights(self) -> None:
        """The variables of a quantized layer have their own names here, and only its bias trains."""
        ledger = self.ledger
        for keys in self.layers:
            key_of = {SLASHES.leaf_of(self.names[key]): key for key in keys}
            stored = {name: ledger.entries.tensor_type(key) for name, key in key_of.items()}
            counts = real_counts(stored, self._configs[keys[0]])
            for name, count in counts.items():
                ledger.parameters[key_of[name]] = count
            if counts:
                fixed = {key for name, key in key_of.items() if name != "bias"}
                self.frozen |= fixed
                self.trainable -= fixed

    def _read_optimizer(self, keys: list[str]) -> None:
        ledger = self.ledger
        compiled = compiled_optimizer(self.record.training_config)
        if compiled.wrapper is not None:
            ledger.add_optimizer(compiled.wrapper)
        slot_names = {key: _variable_name(key, OPTIMIZER_GROUP) for key in keys}
        if not attach_by_names(ledger, self.names, slot_names, Evidence.KEY):
            optimizer = positional.OptimizerList(keys, self.record.style, compiled.name, compiled.options)
            # Layers can be frozen after they have got their slots.
            if not positional.match(ledger, optimizer, self._candidates(self.frozen)):
                positional.match(ledger, optimizer, self._candidates(set()))
        positional.decide_unmatched(ledger, keys, Evidence.KEY, may_be_averages=AVERAGE in (compiled.options or ()))
        for key in keys:
            if ledger.role(key) is Role.OPTIMIZER:
                ledger.labels[key] = slot_names[key]
        if any(ledger.role(key) is not Role.AVERAGE for key in keys):
            ledger.add_optimizer(compiled.name or optimizers.UNKNOWN)

    def _candidates(self, skipped: Container[str]) -> list[Layer]:
        pruning = pruning_state(set(self.names.values()))

        def could_train(key: str) -> bool:
            if self.names[key] in pruning:
                return False
            return key not in skipped and self.ledger.can_train(key) and not STATISTIC.search(self.names[key])

        return [Layer(list(filter(could_train, keys))) for keys in self.layers]


def _described_layers(layer: Any, names: tuple[str, ...], *, is_frozen: bool) -> Iterator[_Described]:
    is_frozen = is_frozen or settings(layer).get("trainable") is False
    yield _Described(names, layer, is_frozen)
    if len(names) < limits.NESTING:
        for inner in inner_layers(layer):
            yield from _described_layers(inner, (*names, str(settings(inner).get("name"))), is_frozen=is_frozen)


def _variable_name(key: str, group: str) -> str:
    return key.removeprefix(f"{group}/").removesuffix(":0")


def _label(layer: str, variable: str) -> str:
    """The variable's name repeats its layer's, often with a number that made it unique in some graph."""
    if layer == TOP_LEVEL_GROUP or variable.startswith(f"{layer}/"):
        return variable
    *scopes, leaf = variable.split("/")
    for place, scope in enumerate(scopes):
        if re.fullmatch(rf"{re.escape(layer)}(_\d+)*", scope):
            return "/".join([layer, *scopes[place + 1 :], leaf])
    if len(scopes) == 1 and _without_numbers(scopes[0]) == _without_numbers(layer):
        return f"{layer}/{leaf}"
    return f"{layer}/{variable}"


def _without_numbers(name: str) -> str:
    return re.sub(r"(_\d+)+$", "", name)
