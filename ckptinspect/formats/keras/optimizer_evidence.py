"""What the optimizers' lists in a `.keras` or `.weights.h5` file show."""

import re
from collections.abc import Container

from ckptinspect.classify import optimizers, positional
from ckptinspect.classify.optimizer_table import OPTIMIZERS
from ckptinspect.classify.slot_lists import ACCUMULATOR, AVERAGE
from ckptinspect.classify.slot_owners import Layer
from ckptinspect.formats.keras.config import Compiled, compiled_optimizer
from ckptinspect.formats.keras.groups import Groups
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role
from ckptinspect.model.style import Style
from ckptinspect.model.table import TensorType

_COMPILED_PATH = re.compile(r"optimizer(/_?(inner_)?optimizer)?(/optimizers/[^/]+)?")
# The scalars that lead an optimizer's list.
_SCALAR_NAMES = {Style.KERAS2: ["iteration"], Style.KERAS3: ["iteration", "learning_rate"]}


class OptimizerGroups:
    """Ties each optimizer's variables to the layers' weights."""

    def __init__(self, groups: Groups) -> None:
        self.groups = groups
        self.ledger = groups.ledger
        self.record = groups.record

    def read(self) -> None:
        for path in sorted(self.groups.optimizer_paths, key=self._turn_to_choose):
            self._read_optimizer(path)

    def _turn_to_choose(self, path: str) -> tuple[int, int]:
        """An inner optimizer comes before its wrapper.

        Where shapes leave a choice an optimizer takes the last layers that fit, so in a list the last goes first.
        """
        depth = path.count("/")
        is_in_a_list = depth > 1
        return -depth, -self.record.order.get(path, 0) if is_in_a_list else 0

    def _read_optimizer(self, path: str) -> None:
        ledger = self.ledger
        keys = self.groups.keys[path]
        own_name = self.groups.tree.name(path)
        compiled = self._compiled(path)
        if compiled.wrapper is not None:
            ledger.add_optimizer(compiled.wrapper)
        inner_paths = [other for other in self.groups.optimizer_paths if other.startswith(f"{path}/")]
        if inner_paths:
            self._read_wrapper(keys, inner_paths)
            name = optimizers.named(own_name) or compiled.name
        else:
            name = optimizers.named(own_name) if own_name and compiled.name not in OPTIMIZERS else compiled.name
            listed = self._without_float8_accumulators(keys)
            self._find_owners(path, positional.OptimizerList(listed, self.record.style, name, compiled.options))
        ledger.add_optimizer(name or optimizers.UNKNOWN)
        positional.decide_unmatched(ledger, keys, Evidence.KEY, may_be_averages=AVERAGE in (compiled.options or ()))
        scalars = [key for key in keys if ledger.role(key) is Role.OPTIMIZER]
        for key, scalar in zip(scalars, _SCALAR_NAMES[self.record.style], strict=False):
            ledger.labels[key] = f"{own_name or path}/{scalar}"

    def _compiled(self, path: str) -> Compiled:
        """The config describes the optimizer that was given to `compile()`, and none in any other attribute."""
        compiled = compiled_optimizer(self.record.training_config)
        if not _COMPILED_PATH.fullmatch(path):
            return Compiled()
        if "/optimizers/" not in path:
            return compiled
        name = self.groups.tree.name(path)
        parts = [part for part in compiled.parts if part.own_name == name]
        # Two of one class can have the same name.
        return parts[0] if parts and all(part == parts[0] for part in parts) else Compiled()

    def _without_float8_accumulators(self, keys: list[str]) -> list[str]:
        """The scales of a float8 layer get gradient accumulators, and no other slots. This attaches those."""
        ledger = self.ledger
        rest = list(keys)
        start = 0
        for path in self.groups.layer_paths:
            scales = [key for key in self.groups.keys[path] if key in self.groups.slotless]
            if not scales:
                continue
            wanted = list(map(ledger.shape, scales))
            shapes = list(map(ledger.shape, rest))
            places = (place for place in range(start, len(rest)) if shapes[place : place + len(scales)] == wanted)
            start = next(places, len(rest))
            for key, scale in zip(rest[start:], scales, strict=False):
                ledger.attach(key, scale, Evidence.ORDER, ACCUMULATOR)
            del rest[start : start + len(scales)]
        return rest

    def _find_owners(self, path: str, optimizer: positional.OptimizerList) -> None:
        paths = self.groups.layer_paths
        # An inner model's optimizer trains that model alone.
        if path.endswith("/optimizer") and "layers/" in path:
            paths = [layer for layer in paths if layer.startswith(path.removesuffix("optimizer"))]
        meant = [layer for layer in paths if positional.meant_for(path, layer)]
        frozen = self.groups.frozen
        tries = [(meant, frozen), (paths, frozen)]
        if self.groups.frozen_from_above:
            tries.append((paths, frozen - self.groups.frozen_from_above))
        # The last try is for layers that were frozen after they had got their slots.
        for candidates, skipped in [*tries, (paths, set())]:
            if positional.match(self.ledger, optimizer, self._layers(candidates, skipped)):
                return
        if optimizer.options is None:
            positional.keep_possible_averages(self.ledger, optimizer)
        # Muon's slots depend on the names of the weights, so a part of its list cannot be read without them.
        if optimizer.name in OPTIMIZERS and optimizer.name != "muon":
            positional.match_in_part(self.ledger, optimizer, self._layers(paths, set()))

    def _layers(self, paths: list[str], skipped: Container[str]) -> list[Layer]:
        layers = []
        for path in paths:
            keys = [key for key in self.ledger.undecided(self.groups.keys[path]) if self.ledger.can_train(key)]
            keys = [key for key in keys if key not in skipped and key not in self.groups.slotless]
            first = self.groups.keys[path][0]
            is_adaptable = len(self.ledger.shape(first)) > 1 and self.ledger.role(first) is not Role.TRAINABLE
            layers.append(Layer(keys, path in self.groups.unfamiliar_paths, first if is_adaptable else None))
        return layers

    def _read_wrapper(self, keys: list[str], inner_paths: list[str]) -> None:
        """A wrapper's list ends in a second copy of its inner optimizer's."""
        ledger = self.ledger
        direct = [path for path in inner_paths if not any(path.startswith(f"{other}/") for other in inner_paths)]
        left = [self.groups.keys[path] for path in sorted(direct, key=lambda path: self.record.order.get(path, 0))]
        end = len(keys)
        while left:
            # The last list that fits: several need not lie in the file in the wrapper's order.
            fitting = [inner for inner in left if self._types(inner) == self._types(keys[:end][-len(inner) :])]
            if not fitting:
                return
            originals = fitting[-1]
            for copy, original in zip(keys[end - len(originals) : end], originals, strict=True):
                slot = ledger.slot_names.get(original, "")
                ledger.attach(copy, ledger.owners.get(original), Evidence.ORDER, slot, ledger.verdicts[original].role)
            left.remove(originals)
            end -= len(originals)

    def _types(self, keys: list[str]) -> list[TensorType]:
        return list(map(self.ledger.entries.tensor_type, keys))
