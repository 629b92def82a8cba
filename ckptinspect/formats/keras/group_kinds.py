"""Whether a group of variables is a layer's, a metric's or an optimizer's. The file records no classes."""

import re
from collections.abc import Mapping, Sequence

from ckptinspect.classify import optimizers
from ckptinspect.classify.ledger import Ledger
from ckptinspect.errors import CkptError
from ckptinspect.formats.keras.config import compiled_optimizer
from ckptinspect.formats.keras.model_tree import ModelTree, last_part, lineage
from ckptinspect.formats.keras.record import KerasRecord

# Attributes that Keras itself gives to a model or a layer.
_METRIC_HOLDER = re.compile(r"_?(?:metrics|compile_metrics|compiled_metrics|compiled_loss)")
_METRIC_ATTRIBUTE = re.compile(r"(?:^|[/_])(?:trackers?|metrics?|accuracy)(?:$|[/_\d])")
_METRIC_NAME = re.compile(r"(?:\w*_)?(?:loss|acc|accuracy|mean|error|mae|mse|\w*entropy|metric|tracker)(?:_\d+)?")
_OPTIMIZER_ATTRIBUTE = re.compile(r"\w*optimizer(?:_?\d+)?")


class GroupKinds:
    """An author can call an attribute anything, so a name counts only where what is stored confirms it."""

    def __init__(self, ledger: Ledger, record: KerasRecord, tree: ModelTree, keys: Mapping[str, Sequence[str]]) -> None:
        self._ledger = ledger
        self._record = record
        self._tree = tree
        self._keys = keys

    def is_metric(self, path: str) -> bool:
        if any(map(self._holds_metrics, lineage(path)[1:])):
            return True
        name = self._tree.name(path) or last_part(path)
        return _METRIC_NAME.fullmatch(name) is not None and self.may_be_metric(path)

    def _holds_metrics(self, path: str) -> bool:
        attribute = last_part(path)
        if not _METRIC_HOLDER.fullmatch(attribute) or self._tree.is_layer(path):
            return False
        # These two are lists, and a list has no variables and no name.
        is_object = path in self._keys or bool(self._tree.name(path))
        return attribute.lstrip("_") != "metrics" or not is_object

    def may_be_metric(self, path: str) -> bool:
        """Whether it is in an attribute named like a metric, and holds a total and a count."""
        keys = self._keys[path]
        if len(keys) != 2 or not all(map(self._ledger.is_scalar, keys)) or not all(map(self._ledger.can_train, keys)):
            return False
        if self._tree.is_layer(path) or not _METRIC_ATTRIBUTE.search(path.rpartition("layers/")[2]):
            return False
        try:
            total, count = (float(self._ledger.source.get_tensor(key).real) for key in keys)
        except CkptError:
            return False
        if count == 0:
            return total == 0
        return count > 0 and count.is_integer()

    def is_optimizer(self, path: str) -> bool:
        if path == "optimizer" and compiled_optimizer(self._record.training_config).name:
            return True
        first = self._keys[path][0]
        if not self._ledger.is_scalar(first) or not self._ledger.is_integer(first):
            return False  # a list starts with the step counter
        if self._tree.is_layer(path):
            return False
        if path.partition("/")[0] == "optimizer" or optimizers.named(self._tree.name(path)):
            return True
        if f"{path}/inner_optimizer" in self._keys:
            return True
        attribute = last_part(path)
        if "optimizer" not in path and not optimizers.named(attribute):
            return False
        fits = self._which_fit_a_weight(path)
        if _OPTIMIZER_ATTRIBUTE.fullmatch(attribute) or optimizers.named(attribute):
            return not fits or any(fits)
        return bool(fits) and all(fits)

    def may_be_optimizer(self, path: str) -> bool:
        """Whether it holds a counter and what could be slots. A layer can hold those too."""
        first = self._keys[path][0]
        if not self._ledger.is_scalar(first) or not self._ledger.is_integer(first) or self._tree.is_layer(path):
            return False
        fits = self._which_fit_a_weight(path)
        return bool(fits) and all(fits)

    def _which_fit_a_weight(self, path: str) -> list[bool]:
        """For each shape in the group but a scalar's, whether a slot for another group's weight could have it."""
        shape_of = self._ledger.shape
        weights = {shape_of(key) for other, keys in self._keys.items() if other != path for key in keys}
        shapes = set(map(shape_of, self._keys[path])) - {()}
        return [any(optimizers.fits(shape, weight) for weight in weights) for shape in shapes]
