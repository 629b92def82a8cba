"""The groups of variables in a `.keras` or `.weights.h5` file, and what its layers and metrics show."""

import re
from collections import defaultdict

from ckptinspect.classify import optimizers
from ckptinspect.classify.ledger import Ledger
from ckptinspect.classify.weight_names import FLOAT8_STATE
from ckptinspect.formats.keras.config import kind_of, settings
from ckptinspect.formats.keras.layers import COMPOSITE, Weight, weights_of
from ckptinspect.formats.keras.model_tree import ModelTree, last_part
from ckptinspect.formats.keras.record import KerasRecord
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role
from ckptinspect.model.style import Style
from ckptinspect.text import natural_key

_KEY = re.compile(r"(?:(?P<path>.*)/)?vars/[^/]+", re.DOTALL)
_METRIC_PATH = re.compile(r"(?:^|/)_?(?:metrics|compile_metrics|compiled_\w+)/")
_METRIC_NAME = re.compile(r"tracker|metric|accuracy")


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
        self.optimizer_paths = [path for path in self.keys if self._is_optimizer(path)]
        self.layer_paths: list[str] = []
        self.unfamiliar_paths: set[str] = set()
        # Keys that the config shows to train, that it shows not to, and that train without slots.
        self.trainable: set[str] = set()
        self.frozen: set[str] = set()
        self.slotless: set[str] = set()

    def read_layers(self) -> None:
        for path in self.keys:
            if path in self.optimizer_paths:
                continue
            if self._is_metric(path):
                self._read_metric(path)
            else:
                self.layer_paths.append(path)
        self.layer_paths.sort(key=self.tree.place_in_model)
        for path in self.layer_paths:
            self._read_layer(path)

    def decide_from_config(self) -> None:
        """After the optimizers: a layer that was frozen after it had got its slots still counts as trained."""
        ledger = self.ledger
        for key in self.frozen:
            ledger.decide(key, Role.STATE, Evidence.CONFIG)
        for key in self.trainable:
            ledger.decide(key, Role.TRAINABLE, Evidence.CONFIG)
        weights = {key for path in self.layer_paths for key in self.keys[path] if ledger.can_train(key)}
        if weights and weights <= self.trainable | self.frozen:
            ledger.recorded_sets["trainable"] = self.trainable

    # Metrics

    def _is_metric(self, path: str) -> bool:
        if _METRIC_PATH.search(f"{path}/"):
            return True
        keys = self.keys[path]
        has_total_and_count = len(keys) == 2 and all(map(self.ledger.is_scalar, keys))
        return has_total_and_count and "layers/" not in path and _METRIC_NAME.search(path) is not None

    def _read_metric(self, path: str) -> None:
        for key in self.keys[path]:
            self.ledger.decide(key, Role.BOOKKEEPING, Evidence.KEY)
            self.ledger.scopes[key] = path

    # Layers

    def _read_layer(self, path: str) -> None:
        ledger = self.ledger
        keys = self.keys[path]
        scope = self.tree.scope(path)
        if self._is_frozen(path):
            self.frozen.update(keys)
        weights = self._known_weights(path)
        if weights is None:
            self.unfamiliar_paths.add(path)
            for key in keys:
                ledger.labels[key] = f"{scope}/{last_part(key)}".lstrip("/")
            return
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

    def _known_weights(self, path: str) -> list[Weight] | None:
        keys = self.keys[path]
        config = self.tree.configs.get(path)
        if config:
            kinds = [kind_of(config)]
        else:
            kinds = [last_part(path), self.tree.name(path)]
            if self._is_kernel_and_bias(keys):
                kinds.append("dense")
        stored = [self.ledger.entries.dtype(key) for key in keys]
        for kind in kinds:
            weights = weights_of(re.sub(r"_\d+$", "", kind).lstrip("_"), stored, settings(config))
            if weights:
                return weights
        return None

    def _is_kernel_and_bias(self, keys: list[str]) -> bool:
        if len(keys) != 2:
            return False
        kernel, bias = map(self.ledger.shape, keys)
        return len(kernel) > 1 and bias == kernel[-1:]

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

    # Optimizers

    def _is_optimizer(self, path: str) -> bool:
        if path == "optimizer":
            return True
        first = self.keys[path][0]
        if not self.ledger.is_scalar(first) or not self.ledger.is_integer(first):
            return False  # a list starts with the step counter
        return "optimizer" in path or optimizers.first_named([self.tree.name(path), last_part(path)]) is not None
