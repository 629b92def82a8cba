"""The groups of variables in a `.keras` or `.weights.h5` file, and what its layers and metrics show."""

import re
from collections import defaultdict

from ckptinspect.classify.ledger import Ledger
from ckptinspect.classify.weight_names import BATCH_NORM_NAME, FLOAT8_STATE
from ckptinspect.errors import CkptError
from ckptinspect.formats.keras.config import kind_of, settings
from ckptinspect.formats.keras.group_kinds import GroupKinds
from ckptinspect.formats.keras.layers import COMPOSITE, Weight, weights_by_shapes, weights_of
from ckptinspect.formats.keras.model_tree import ModelTree, last_part
from ckptinspect.formats.keras.quantized import real_counts
from ckptinspect.formats.keras.record import KerasRecord
from ckptinspect.formats.keras.released_labels import released_names, was_metric
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role
from ckptinspect.model.style import Style
from ckptinspect.model.table import TensorType
from ckptinspect.text import natural_key

_KEY = re.compile(r"(?:(?P<path>.*)/)?vars/[^/]+", re.DOTALL)
# The variables of a batch norm with its default settings, and with `renorm`.
_BATCH_NORM_COUNTS = (4, 7)


class Groups:
    """Each group of variables is a layer's, a metric's or an optimizer's, and is named by its path."""

    def __init__(self, ledger: Ledger, record: KerasRecord) -> None:
        self.ledger = ledger
        self.record = record
        self.keys: dict[str, list[str]] = defaultdict(list)
        for key in sorted(ledger.undecided(), key=natural_key):
            match = _KEY.fullmatch(key.replace("\\", "/"))  # Keras 2 on Windows joined with backslashes
            if match:
                self.keys[match["path"] or ""].append(key)
        self.tree = ModelTree(record, self.keys)
        self._kinds = GroupKinds(ledger, record, self.tree, self.keys)
        self.optimizer_paths = [path for path in self.keys if self._kinds.is_optimizer(path)]
        self.layer_paths: list[str] = []
        self.unfamiliar_paths: set[str] = set()
        # Keys that the config shows to train, that it shows not to, and that train without slots.
        self.trainable: set[str] = set()
        self.frozen: set[str] = set()
        self.slotless: set[str] = set()
        # Keras 3 trains the sublayers that a frozen layer makes later, as it is built. No config shows those.
        # The first set has those of custom layers, and the second those of Keras's own, such as attention.
        self.frozen_from_above: set[str] = set()
        self.frozen_parts: set[str] = set()

    def read_layers(self) -> None:
        for path in self.keys:
            if path in self.optimizer_paths:
                continue
            if self._kinds.is_metric(path):
                self._read_metric(path)
            else:
                self.layer_paths.append(path)
        self.layer_paths.sort(key=self.tree.place_in_model)
        for path in self.layer_paths:
            self._read_layer(path)
        self._doubt_unpacked_embeddings()

    def _doubt_unpacked_embeddings(self) -> None:
        """With one scale for each row, int4 looks just like int8. Beside packed weights it is as likely."""
        ledger = self.ledger
        as_stored = {key for key, count in ledger.parameters.items() if count == ledger.entries[key].elements}
        if len(as_stored) == len(ledger.parameters):
            return
        for path in self.layer_paths:
            if path not in self.tree.configs:
                for key in as_stored.intersection(self.keys[path]):
                    if ledger.labels[key].endswith("embeddings"):
                        ledger.parameters[key] = None

    def decide_from_config(self) -> None:
        """After the optimizers: a layer that was frozen after it had got its slots still counts as trained."""
        ledger = self.ledger
        for path in self.layer_paths:
            if path in self.unfamiliar_paths:
                self._guess_at(path)
            self._note_released_labels(path)
            self._follow_the_kernel(path)
        for key in self.frozen:
            ledger.decide(key, Role.STATE, Evidence.CONFIG)
        for key in self.trainable:
            ledger.decide(key, Role.TRAINABLE, Evidence.CONFIG)
        weights = {key for path in self.layer_paths for key in self.keys[path] if ledger.can_train(key)}
        if weights and weights <= self.trainable | self.frozen:
            ledger.recorded_sets["trainable"] = self.trainable

    def _follow_the_kernel(self, path: str) -> None:
        """Without a config, a float8 layer's scales train only if its kernel does."""
        keys = self.keys[path]
        if self.slotless.isdisjoint(keys) or self._is_described(path):
            return
        if self.ledger.has_slots() and self.ledger.role(keys[0]) is not Role.TRAINABLE:
            self.trainable.difference_update(keys)

    # Metrics

    def _read_metric(self, path: str) -> None:
        for key in self.keys[path]:
            self.ledger.decide(key, Role.BOOKKEEPING, Evidence.KEY)
            self.ledger.scopes[key] = path
        self._note_released_labels(path)

    # Layers

    def _read_layer(self, path: str) -> None:
        ledger = self.ledger
        keys = self.keys[path]
        scope = self.tree.scope(path)
        ledger.weights.update(keys)
        if self._is_frozen(path):
            self.frozen.update(keys)
            if self.record.style is Style.KERAS3 and path not in self.tree.configs:
                (self.frozen_parts if self._is_described(path) else self.frozen_from_above).update(keys)
        weights = self._known_weights(path)
        if weights is None:
            self.unfamiliar_paths.add(path)
            for key in keys:
                ledger.labels[key] = f"{scope}/{last_part(key)}".lstrip("/")
            return
        key_of = {weight.name: key for weight, key in zip(weights, keys, strict=True)}
        stored = dict(zip(key_of, self._stored(path), strict=True))
        for name, count in real_counts(stored, self.tree.configs.get(path)).items():
            ledger.parameters[key_of[name]] = count
        is_described = self._is_described(path)
        for key, weight in zip(keys, weights, strict=True):
            ledger.labels[key] = f"{scope}/{weight.name}"
            if not weight.trains:
                ledger.decide(key, Role.STATE, Evidence.LAYER)
                self.frozen.add(key)
            elif weight.name in FLOAT8_STATE:
                self.slotless.add(key)
            if key not in self.frozen and (is_described or key in self.slotless):
                self.trainable.add(key)

    def _stored(self, path: str) -> list[TensorType]:
        return list(map(self.ledger.entries.tensor_type, self.keys[path]))

    def _known_weights(self, path: str) -> list[Weight] | None:
        stored = self._stored(path)
        config = self.tree.configs.get(path)
        if config:
            return weights_of(_as_kind(kind_of(config)), stored, settings(config))
        # A layer that its author did not name is called after its class.
        own_name = _as_kind(self.tree.name(path))
        group = _as_kind(last_part(path))
        if self.tree.is_named_by_class(path):
            return weights_of(group, stored, {}) or weights_of(own_name, stored, {}) or weights_by_shapes(stored)
        weights = weights_of(own_name, stored, {}) or weights_by_shapes(stored)
        # An attribute's name needs shapes to confirm it, which one variable cannot do.
        # Keras's own layers keep their projections in attributes such as `query_dense`.
        if weights is None and (len(stored) > 1 or group.endswith("_dense")):
            return weights_of(group, stored, {})
        return weights

    def _guess_at(self, path: str) -> None:
        """What an unfamiliar layer may be, once its slots are known. No guess takes it out of the inference set."""
        ledger = self.ledger
        keys = self.keys[path]
        if self._kinds.may_be_optimizer(path):
            ledger.trained_is_uncertain = True
            for key in keys:
                ledger.fall_back(key, Role.UNKNOWN, Evidence.ORDER)
        if self._kinds.may_be_metric(path):
            for key in keys:
                ledger.fall_back(key, Role.UNKNOWN, Evidence.NAME)
        weights = weights_of("batch_normalization", self._stored(path), {})
        if weights is not None and self._is_like_batch_norm(path, weights):
            for key, weight in zip(keys, weights, strict=True):
                ledger.labels[key] = f"{self.tree.scope(path)}/{weight.name}".lstrip("/")

    def _is_like_batch_norm(self, path: str, weights: list[Weight]) -> bool:
        ledger = self.ledger
        keys = self.keys[path]
        if len(keys) not in _BATCH_NORM_COUNTS or len(ledger.shape(keys[0])) != 1:
            return False
        statistics = {weight.name: key for weight, key in zip(weights, keys, strict=True) if not weight.trains}
        if any(ledger.role(key) is Role.TRAINABLE or not ledger.can_train(key) for key in statistics.values()):
            return False
        if BATCH_NORM_NAME.search(f"{last_part(path)}/{self.tree.name(path)}"):
            return True
        if self.tree.is_named_by_class(path) or path in self.tree.configs:
            return False
        try:
            return bool((ledger.source.get_tensor(statistics["moving_variance"]) > 0).all())
        except CkptError:
            return False

    def _note_released_labels(self, path: str) -> None:
        keys = self.keys[path]
        stored = self._stored(path)
        labels = keys
        if not was_metric(path, stored):
            config = self.tree.configs.get(path)
            kinds = [kind_of(config)] if config else [last_part(path), self.tree.name(path)]
            names = released_names(list(map(_as_kind, kinds)), stored, settings(config)) or map(last_part, keys)
            scope = self.tree.scope(path)
            labels = [f"{scope}/{name}".lstrip("/") for name in names]
        for key, label in zip(keys, labels, strict=True):
            if label != self.ledger.labels.get(key, key):
                self.ledger.former_labels[key] = label

    def _is_frozen(self, path: str) -> bool:
        configs = [settings(layer) for layer in self.tree.configs_above(path)]
        flags = [config["trainable"] for config in configs if "trainable" in config]
        # Keras 3 trains a layer that is unfrozen inside a frozen one. Keras 2 does not.
        if self.record.style is Style.KERAS3:
            flags = flags[-1:]
        return False in flags

    def _is_described(self, path: str) -> bool:
        """Whether the config says if it trains: its own, or that of the standard layer that it is a part of."""
        if path in self.tree.configs:
            return True
        above = self.tree.configs_above(path)
        return bool(above) and COMPOSITE.fullmatch(kind_of(above[-1])) is not None


def _as_kind(name: str) -> str:
    return re.sub(r"_\d+$", "", name).lstrip("_")
