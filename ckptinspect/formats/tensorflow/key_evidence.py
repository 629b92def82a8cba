"""Evidence from the keys of an object-based checkpoint, which is all there is when its data is absent."""

import re
from collections import defaultdict

from ckptinspect.classify import optimizers, positional
from ckptinspect.classify.ledger import Ledger
from ckptinspect.classify.slot_lists import AVERAGE
from ckptinspect.classify.slot_owners import Layer
from ckptinspect.formats.tensorflow.file_names import OBJECT_GRAPH_KEY
from ckptinspect.formats.tensorflow.object_paths import group_into_layers, has_optimizer_scalars
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.naming import VALUE_SUFFIX
from ckptinspect.model.roles import Role
from ckptinspect.model.style import Style
from ckptinspect.text import natural_key

_SLOT_MARK = "/.OPTIMIZER_SLOT/"
_KEYS_BY_ROLE = {
    Role.METADATA: re.compile(r"/\.ATTRIBUTES/OBJECT_CONFIG_JSON$"),
    Role.BOOKKEEPING: re.compile(r"/\.ATTRIBUTES/ITERATOR(?:_STATE)?$|(?:^|/)keras_api/metrics/|/_state_var/\."),
    Role.STATE: re.compile(r"/\.ATTRIBUTES/[^/]*-(?:keys|values)$|(?:^|/)keras_api/states/"),
}
_KERAS2_MARK = "layer_with_"
_KERAS3_MARKS = ("_kernel/", "/_operations/", "_all_variables")


def read_object_keys(ledger: Ledger) -> None:
    ledger.decide(OBJECT_GRAPH_KEY, Role.METADATA, Evidence.KEY)
    for key in ledger.undecided():
        for role, pattern in _KEYS_BY_ROLE.items():
            if pattern.search(key):
                ledger.decide(key, role, Evidence.KEY)
    if not ledger.slots_are_known:
        _KeyTree(ledger).read_optimizers()
        ledger.slots_are_known = True
    if not ledger.optimizers:
        is_keras2 = _any_key_has(ledger, _KERAS2_MARK) and not any(_any_key_has(ledger, m) for m in _KERAS3_MARKS)
        ledger.decide_style(Style.KERAS2 if is_keras2 else Style.KERAS3)


def _any_key_has(ledger: Ledger, text: str) -> bool:
    return any(text in key for key in ledger.entries)


class _KeyTree:
    """The objects that the keys spell out, each named by its path."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        # For each object, the key of each of its variables by the attribute's name.
        self.variables: dict[str, dict[str, str]] = defaultdict(dict)
        self.slot_names: dict[str, set[str]] = defaultdict(set)
        for key in ledger.undecided():
            path = key.removesuffix(VALUE_SUFFIX)
            weight_path, is_slot, slot_path = path.partition(_SLOT_MARK)
            if is_slot:
                optimizer, _, slot = slot_path.rpartition("/")
                owner = weight_path + VALUE_SUFFIX
                role = optimizers.role_of_slot(slot)
                ledger.attach(key, owner if owner in ledger.entries else None, Evidence.KEY, slot, role)
                self.slot_names[optimizer].add(slot)
            else:
                parent, _, attribute = path.rpartition("/")
                self.variables[parent][attribute] = key

    def read_optimizers(self) -> None:
        # The longest path first, so that an inner optimizer comes before its wrapper.
        paths = sorted({*self.slot_names, *self.variables}, key=lambda path: (-len(path), path))
        styles = [self._read_optimizer(path) for path in paths if self._is_optimizer(path)]
        if styles:
            self.ledger.decide_style(styles[-1])

    def _is_optimizer(self, path: str) -> bool:
        own = self.variables[path]
        if path in self.slot_names or "_iterations" in own:
            return True
        return bool(path) and has_optimizer_scalars(own) and all(map(self.ledger.is_scalar, own.values()))

    def _read_optimizer(self, path: str) -> Style:
        ledger = self.ledger
        own = self.variables[path]
        loss_scale = self.variables.get(f"{path}/loss_scale", {})
        if loss_scale:
            ledger.add_optimizer(optimizers.LOSS_SCALE)
        for key in (*own.values(), *loss_scale.values()):
            if ledger.is_scalar(key):
                ledger.decide(key, Role.OPTIMIZER, Evidence.KEY)
        if "_iterations" in own:
            return self._read_numbered_slots(path)
        ledger.add_optimizer(optimizers.identify(self.slot_names[path] - {AVERAGE}, own))
        return Style.KERAS2_LEGACY if "iter" in own else Style.TF1

    def _list_at(self, path: str) -> list[str]:
        return sorted(self.variables.get(path, {}).values(), key=natural_key)

    def _read_numbered_slots(self, path: str) -> Style:
        ledger = self.ledger
        state = self._list_at(f"{path}/_variables")
        weights = self._list_at(f"{path}/_trainable_variables")
        style = Style.KERAS2 if not weights and _any_key_has(ledger, _KERAS2_MARK) else Style.KERAS3
        for key in weights:
            ledger.decide(key, Role.TRAINABLE, Evidence.KEY)
        layers = [Layer([key]) for key in weights]
        if not layers:
            others = [key for key in ledger.undecided() if not key.startswith(f"{path}/")]
            layers = group_into_layers(ledger, sorted(others, key=natural_key))
        counter = self.variables[path]["_iterations"]
        positional.match(ledger, positional.OptimizerList([counter, *state], style), layers)
        positional.decide_unmatched(ledger, state, Evidence.KEY)
        # Adafactor keeps the stubs for its vectors outside the list.
        for key in self._list_at(f"{path}/_r") + self._list_at(f"{path}/_c"):
            ledger.decide(key, Role.SLOT, Evidence.KEY)
        ledger.add_optimizer("adafactor" if "r" in ledger.slot_names.values() else optimizers.UNKNOWN)
        return style
