"""What the optimizers' lists in a `.keras` or `.weights.h5` file show."""

from collections.abc import Container

from ckptinspect.classify import optimizers, positional
from ckptinspect.classify.optimizer_table import OPTIMIZERS
from ckptinspect.classify.slot_lists import AVERAGE
from ckptinspect.classify.slot_owners import Layer
from ckptinspect.formats.keras.config import Compiled, compiled_optimizer
from ckptinspect.formats.keras.groups import Groups
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role
from ckptinspect.model.style import Style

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
        compiled = compiled_optimizer(self.record.training_config) if path.startswith("optimizer") else Compiled()
        if compiled.wrapper is not None:
            ledger.add_optimizer(compiled.wrapper)
        inner_paths = [other for other in self.groups.optimizer_paths if other.startswith(f"{path}/")]
        if inner_paths:
            self._read_wrapper(keys, inner_paths)
            name = optimizers.named(own_name) or compiled.name
        else:
            name = optimizers.named(own_name) if own_name and compiled.name not in OPTIMIZERS else compiled.name
            self._find_owners(path, positional.OptimizerList(keys, self.record.style, name, compiled.options))
        ledger.add_optimizer(name or optimizers.UNKNOWN)
        positional.decide_unmatched(ledger, keys, Evidence.KEY, may_be_averages=AVERAGE in (compiled.options or ()))
        scalars = [key for key in keys if ledger.role(key) is Role.OPTIMIZER]
        for key, scalar in zip(scalars, _SCALAR_NAMES[self.record.style], strict=False):
            ledger.labels[key] = f"{own_name or path}/{scalar}"

    def _find_owners(self, path: str, optimizer: positional.OptimizerList) -> None:
        paths = self.groups.layer_paths
        # An inner model's optimizer trains that model alone.
        if path.endswith("/optimizer") and "layers/" in path:
            paths = [layer for layer in paths if layer.startswith(path.removesuffix("optimizer"))]
        meant = [layer for layer in paths if positional.meant_for(path, layer)]
        # The last try is for layers that were frozen after they had got their slots.
        for candidates, skipped in ((meant, self.groups.frozen), (paths, self.groups.frozen), (paths, set())):
            if positional.match(self.ledger, optimizer, self._layers(candidates, skipped)):
                return
        # Muon's slots depend on the names of the weights, so a part of its list cannot be read without them.
        if optimizer.name in OPTIMIZERS and optimizer.name != "muon":
            positional.match_in_part(self.ledger, optimizer, self._layers(paths, set()))

    def _layers(self, paths: list[str], skipped: Container[str]) -> list[Layer]:
        layers = []
        for path in paths:
            keys = [key for key in self.ledger.undecided(self.groups.keys[path]) if self.ledger.can_train(key)]
            keys = [key for key in keys if key not in skipped and key not in self.groups.slotless]
            layers.append(Layer(keys, is_unfamiliar=path in self.groups.unfamiliar_paths))
        return layers

    def _read_wrapper(self, keys: list[str], inner_paths: list[str]) -> None:
        """A wrapper's list ends in a second copy of its inner optimizer's."""
        ledger = self.ledger
        in_order = sorted(inner_paths, key=lambda path: self.record.order.get(path, 0))
        originals = [key for path in in_order for key in self.groups.keys[path]]
        copies = keys[-len(originals) :]
        if list(map(ledger.entries.tensor_type, copies)) != list(map(ledger.entries.tensor_type, originals)):
            return
        for copy, original in zip(copies, originals, strict=True):
            slot = ledger.slot_names.get(original, "")
            ledger.attach(copy, ledger.owners.get(original), Evidence.ORDER, slot, ledger.verdicts[original].role)
