"""Evidence from `.keras` and `.weights.h5` files, whose keys are positions: `layers/dense/vars/0`."""

import re
from collections import Counter, defaultdict
from typing import Any

from ckptinspect.classify import optimizers, positional
from ckptinspect.classify.keras_layers import (
    COMPOSITE,
    class_of,
    configured_optimizer,
    creation_rank,
    inner_layers,
    settings,
    snake_case,
    takes_slots,
    weights_of,
)
from ckptinspect.classify.ledger import Ledger
from ckptinspect.model import Problem, Role, limits
from ckptinspect.readers.hdf5 import KerasRecord
from ckptinspect.rules import Caveat
from ckptinspect.text import natural_key

_KEY = re.compile(r"(?:(.*)/)?vars/([^/]+)", re.DOTALL)
_LISTS = ("layers", "_layers", "_layer_checkpoint_dependencies", "_operations")
_METRIC_PATH = re.compile(r"(?:^|/)_?(?:metrics|compile_metrics|compiled_\w+)/")
_METRIC_NAME = re.compile(r"tracker|metric|accuracy")


def read(ledger: Ledger) -> None:
    if (record := ledger.source.keras) is not None and not record.legacy:
        _Groups(ledger, record).read()


class _Groups:
    def __init__(self, ledger: Ledger, record: KerasRecord) -> None:
        self.ledger, self.record = ledger, record
        self.groups: dict[str, list[str]] = defaultdict(list)
        for key in sorted(ledger.undecided(), key=natural_key):
            if match := _KEY.fullmatch(key.replace("\\", "/")):  # Keras 2 on Windows joined with backslashes
                self.groups[match[1] or ""].append(key)
        self.names = {path.removesuffix("vars").rstrip("/"): name for path, name in record.group_names.items()}
        # A list has no name of its own, and sorts by that of its first item.
        self.first_names = dict(self.names)
        for path in sorted(self.names, key=lambda path: natural_key(self.names[path])):
            self.first_names.setdefault(path.rpartition("/")[0], self.names[path])
        # HDF5 puts a new object in an earlier gap if one fits, so the last address below a group dates it best.
        self.written: dict[str, int] = {}
        for key, number in record.order.items():
            self.written |= dict.fromkeys(self._lineage(key), number)
        self.configs: dict[str, Any] = {}
        self.listed: dict[str, int] = {}
        self.frozen: set[str] = set()
        self.slotless: set[str] = set()
        self.unfamiliar: set[str] = set()

    def read(self) -> None:
        ledger = self.ledger
        ledger.slots_are_known = True
        ledger.style = "keras3" if self.record.version.startswith("3") else "keras2"
        self._walk_config()
        found = [path for path in self.groups if self._is_optimizer(path)]
        layers = [path for path in self.groups if path not in found and not self._read_metric(path)]
        layers.sort(key=self._place_in_model)
        trainable = [key for path in layers for key in self._read_layer(path)]
        # Where shapes leave a choice an optimizer takes the last layers that fit, so in a list the last chooses first.
        for path in sorted(found, key=lambda p: (-p.count("/"), -self.record.order.get(p, 0) * (p.count("/") > 1))):
            self._read_optimizer(path, layers, found)
        for key in self.frozen:
            ledger.decide(key, Role.STATE, "config")
        for key in trainable:
            ledger.decide(key, Role.TRAINABLE, "config")
        weights = {key for path in layers for key in self.groups[path] if ledger.can_train(key)}
        if weights and weights <= {*trainable, *self.frozen}:
            ledger.recorded_sets["trainable"] = set(trainable)

    def _walk_config(self) -> None:
        model = self.record.model_config
        if model is not None and not (class_of(model) and isinstance(model.get("config"), dict | list)):
            message = f"{self.ledger.source.location}: its config describes no model, so names and shapes must serve."
            self.ledger.source.problems.append(Problem(Caveat.UNREADABLE_CONFIG, message))
        container = next((name for name in _LISTS if any(p.startswith(f"{name}/") for p in self.groups)), "layers")
        pending = [("", model)] if class_of(model) else []
        while pending:
            path, layer = pending.pop()
            self.configs[path] = layer
            used: Counter[str] = Counter()
            for inner in inner_layers(layer) if path.count("/") < limits.NESTING else ():
                kind = snake_case(class_of(inner))
                name = f"{kind}_{used[kind]}" if used[kind] else kind
                pending.append((f"{path}/{container}/{name}".lstrip("/"), inner))
                used[kind] += 1
                self.listed[pending[-1][0]] = len(self.listed)
            for attribute, value in settings(layer).items():
                if "trainable" in settings(value) and path.count("/") < limits.NESTING:
                    wrapped = attribute == "layer" and class_of(layer) == "Bidirectional"
                    pending.append((f"{path}/{'forward_layer' if wrapped else attribute}".lstrip("/"), value))

    def _lineage(self, path: str) -> list[str]:
        parts = path.split("/") if path else []
        return ["/".join(parts[:end]) for end in range(len(parts) + 1)]

    def _name(self, path: str) -> str:
        return self.names.get(path) or str(settings(self.configs.get(path)).get("name") or "")

    def _is_optimizer(self, path: str) -> bool:
        first = self.ledger.entries[self.groups[path][0]]
        counts_steps = not first.shape and "int" in first.dtype
        known = optimizers.named(self._name(path)) or optimizers.named(path.rpartition("/")[2])
        return path == "optimizer" or (counts_steps and bool(known or "optimizer" in path))

    def _read_metric(self, path: str) -> bool:
        keys = self.groups[path]
        scalars = not any(self.ledger.entries[key].shape for key in keys) and len(keys) == 2
        found = bool(
            _METRIC_PATH.search(f"{path}/") or (scalars and "layers/" not in path and _METRIC_NAME.search(path))
        )
        for key in keys if found else ():
            self.ledger.decide(key, Role.BOOKKEEPING, "key")
            self.ledger.scopes[key] = path
        return found

    def _place_in_model(self, path: str) -> list[tuple[int, str, int]]:
        """List items lie in the config and the file in the model's order. Attributes do not, but their names count."""
        place = []
        for step in self._lineage(path)[1:]:
            parent, _, attribute = step.rpartition("/")
            in_list = parent.rpartition("/")[2] in _LISTS or (bool(self.names) and parent not in self.names)
            name = "" if in_list else natural_key(self.first_names.get(step, attribute))
            if step in self.listed:
                place.append((0, "", self.listed[step]))
            else:
                place.append((0 if in_list else creation_rank(attribute), name, self.written.get(step, 0)))
        return place

    def _scope(self, path: str) -> str:
        words = []
        for step in self._lineage(path)[1:]:
            attribute = step.rpartition("/")[2]
            if self._name(step) or (attribute not in _LISTS and not self.names):
                words.append(self._name(step) or attribute.lstrip("_"))
        return "/".join(words) or self._name(path) or path

    def _read_layer(self, path: str) -> list[str]:
        """Label a layer's variables, and return those that its config shows to train."""
        ledger, keys, config = self.ledger, self.groups[path], self.configs.get(path)
        kinds = [snake_case(class_of(config))] if config else [path.rpartition("/")[2], self._name(path)]
        stored = [ledger.entries[key] for key in keys]
        if not config and len(stored) == 2 and stored[0].shape[1:] and stored[0].shape[-1:] == stored[1].shape:
            kinds.append("dense")
        named = (weights_of(re.sub(r"_\d+$", "", kind).lstrip("_"), stored, settings(config)) for kind in kinds)
        weights, scope = next(filter(None, named), None), self._scope(path)
        described = [self.configs[step] for step in self._lineage(path) if step in self.configs]
        # Keras 3 trains a layer that is thawed inside a frozen one; Keras 2 does not.
        flags = [settings(layer)["trainable"] for layer in described if "trainable" in settings(layer)]
        if False in (flags[-1:] if ledger.style == "keras3" else flags):
            self.frozen.update(keys)
        if weights is None:
            self.unfamiliar.add(path)
            ledger.labels |= {key: f"{scope}/{key.rpartition('/')[2]}".lstrip("/") for key in keys}
            return []
        for key, weight in zip(keys, weights, strict=True):
            ledger.labels[key] = f"{scope}/{weight.name}"
            if not weight.trains:
                ledger.decide(key, Role.STATE, "layer")
                self.frozen.add(key)
            if not takes_slots(weight.name) and weight.trains:
                self.slotless.add(key)
        speaks = config or (described and COMPOSITE.fullmatch(snake_case(class_of(described[-1]))))
        return [key for key in keys if key not in self.frozen and (speaks or key in self.slotless)]

    def _read_optimizer(self, path: str, layers: list[str], everyone: list[str]) -> None:
        ledger, state = self.ledger, self.groups[path]
        name, options = None, None
        if path.startswith("optimizer"):
            name, options = configured_optimizer(ledger, self.record.training_config)
        wrapped = sorted((p for p in everyone if p.startswith(f"{path}/")), key=lambda p: self.record.order.get(p, 0))
        if inner := [key for other in wrapped for key in self.groups[other]]:
            self._read_wrapper(state, inner)
            ledger.add_optimizer(optimizers.named(self._name(path)) or name or optimizers.UNKNOWN)
        else:
            name = (
                optimizers.named(self._name(path)) if name not in optimizers.OPTIMIZERS and self._name(path) else name
            )
            model = path.rpartition("optimizer")[0] if path.endswith("/optimizer") and "layers/" in path else ""
            layers = [layer for layer in layers if layer.startswith(model)]
            meant = [layer for layer in layers if positional.meant_for(path, layer)]
            # Layers can be frozen after they have got their slots.
            tries = ((meant, self.frozen), (layers, self.frozen), (layers, set[str]()))
            found = any(positional.match(ledger, state, self._candidates(*t), name, options, "order") for t in tries)
            if not found and name in optimizers.OPTIMIZERS and name != "muon":
                positional.match_in_part(ledger, state, self._candidates(layers, set()), name, options or ())
            ledger.add_optimizer(name or optimizers.UNKNOWN)
        positional.settle(ledger, state, positional.AVERAGE in (options or ()), "key")
        scalars = [key for key in state if ledger.verdicts[key][0] is Role.OPTIMIZER]
        known = ["iteration", "learning_rate"][: 2 if ledger.style == "keras3" else 1]
        for key, scalar in zip(scalars, known, strict=False):
            ledger.labels[key] = f"{self._name(path) or path}/{scalar}"

    def _candidates(self, layers: list[str], skipped: set[str]) -> list[list[str]]:
        ledger, found = self.ledger, []
        for path in layers:
            keys = [k for k in ledger.undecided(self.groups[path]) if ledger.can_train(k)]
            keys = [key for key in keys if key not in skipped and key not in self.slotless]
            found.append(positional.Unfamiliar(keys) if path in self.unfamiliar else keys)
        return found

    def _read_wrapper(self, state: list[str], inner: list[str]) -> None:
        """A wrapper's list ends in a second copy of its inner optimizer's."""
        ledger, copies = self.ledger, state[-len(inner) :]
        if [ledger.entries[key][1:3] for key in copies] == [ledger.entries[key][1:3] for key in inner]:
            for copy, original in zip(copies, inner, strict=True):
                slot, role = ledger.slot_names.get(original, ""), ledger.verdicts[original][0]
                ledger.attach(copy, ledger.owners.get(original), "order", slot, role)
