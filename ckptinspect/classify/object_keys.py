"""Evidence from the keys of an object-based checkpoint, which is all there is when its data is absent."""

import re
from collections import defaultdict

from ckptinspect.classify import optimizers, positional
from ckptinspect.classify.keras_layers import group_into_layers
from ckptinspect.classify.ledger import Ledger
from ckptinspect.classify.slot_paths import role_of_slot
from ckptinspect.formats.bundle import OBJECT_GRAPH_KEY, VALUE_SUFFIX
from ckptinspect.model import Role
from ckptinspect.text import natural_key

EVIDENCE = "key"
# Children that together mark an optimizer, even one without slots.
OPTIMIZER_SCALARS = ({"iter", "decay"}, {"beta1_power", "beta2_power"})
_SLOT_MARK = "/.OPTIMIZER_SLOT/"
_POSITION = re.compile(r"(?:^|/)(?:layer_with_weights-|layer-)?[0-9]+/")
_BY_PATTERN = (
    (re.compile(r"/\.ATTRIBUTES/OBJECT_CONFIG_JSON$"), Role.METADATA),
    (re.compile(r"/\.ATTRIBUTES/ITERATOR(?:_STATE)?$|(?:^|/)keras_api/metrics/|/_state_var/\."), Role.BOOKKEEPING),
    (re.compile(r"/\.ATTRIBUTES/[^/]*-(?:keys|values)$|(?:^|/)keras_api/states/"), Role.STATE),
)


def is_positional(key: str) -> bool:
    return bool(_POSITION.search(key))


def read(ledger: Ledger) -> None:
    if OBJECT_GRAPH_KEY not in ledger.entries:
        return
    ledger.decide(OBJECT_GRAPH_KEY, Role.METADATA, EVIDENCE)
    for key in ledger.undecided():
        for pattern, role in _BY_PATTERN:
            if pattern.search(key):
                ledger.decide(key, role, EVIDENCE)
    if not ledger.slots_are_known:
        _read_optimizers(ledger)
        ledger.slots_are_known = True
    if not ledger.optimizers and not ledger.source.recorded:
        from_keras3 = any(
            "_kernel/" in key or "/_operations/" in key or "_all_variables" in key for key in ledger.entries
        )
        ledger.style = "keras2" if not from_keras3 and any("layer_with_" in k for k in ledger.entries) else "keras3"


def _read_optimizers(ledger: Ledger) -> None:
    slots = defaultdict(set)
    members: dict[str, dict[str, str]] = defaultdict(dict)
    for key in ledger.undecided():
        path = key.removesuffix(VALUE_SUFFIX)
        weight, is_slot, rest = path.partition(_SLOT_MARK)
        parent, _, leaf = (rest if is_slot else path).rpartition("/")
        if is_slot:
            owner = weight + VALUE_SUFFIX
            ledger.attach(key, owner if owner in ledger.entries else None, EVIDENCE, leaf, role_of_slot(leaf))
            slots[parent].add(leaf)
        else:
            members[parent][leaf] = key
    for path in sorted({*slots, *members}, key=lambda path: -len(path)):
        own = members[path]
        listed = "_iterations" in own
        only_scalars = bool(path) and not any(ledger.entries[key].shape for key in own.values())
        if path in slots or listed or (only_scalars and any(marks <= own.keys() for marks in OPTIMIZER_SCALARS)):
            if scale := members.get(f"{path}/loss_scale"):
                ledger.add_optimizer(optimizers.LOSS_SCALE)
            for key in (*own.values(), *(scale or {}).values()):
                if not ledger.entries[key].shape:
                    ledger.decide(key, Role.OPTIMIZER, EVIDENCE)
            if listed:
                _read_numbered(ledger, path, members)
            else:
                ledger.style = "keras2-legacy" if "iter" in own else "tf1"
                ledger.add_optimizer(optimizers.identify(slots[path] - {"average"}, own))


def _read_numbered(ledger: Ledger, path: str, members: dict[str, dict[str, str]]) -> None:
    def listed(name: str) -> list[str]:
        return sorted(members.get(f"{path}/{name}", {}).values(), key=natural_key)

    state, weights = listed("_variables"), listed("_trainable_variables")
    ledger.style = "keras3" if weights or not any("layer_with_" in key for key in ledger.entries) else "keras2"
    for key in weights:
        ledger.decide(key, Role.TRAINABLE, EVIDENCE)
    others = sorted((key for key in ledger.undecided() if not key.startswith(f"{path}/")), key=natural_key)
    layers = [[key] for key in weights] or group_into_layers(ledger, others)
    counter = members[path]["_iterations"]
    positional.match(ledger, [counter, *state], layers, None, None, "order")
    positional.settle(ledger, state, False, EVIDENCE)
    stubs = listed("_r") + listed("_c")
    for key in stubs:
        ledger.decide(key, Role.SLOT, EVIDENCE)
    ledger.add_optimizer("adafactor" if "r" in ledger.slot_names.values() else optimizers.UNKNOWN)
