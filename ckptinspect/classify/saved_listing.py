"""Evidence from one of our own listings, whose rows carry the roles that we found then."""

import re
from collections.abc import Iterable

from ckptinspect.classify import optimizers
from ckptinspect.classify.ledger import Ledger
from ckptinspect.formats.bundle import VALUE_SUFFIX
from ckptinspect.model import OPTIMIZER_ROLES, Role

_KERAS_KEYS = {"keras-weights-h5": r"(?:^|/)vars/\d+$", "keras-legacy-h5": r"^model_weights/|:0$"}


def in_keras_file(keys: Iterable[str]) -> str | None:
    """The format that a listing was made from, if its keys are those of a Keras file."""
    first = next(iter(keys), "")
    return next((name for name, pattern in _KERAS_KEYS.items() if re.search(pattern, first)), None)


def read(ledger: Ledger) -> None:
    rows = ledger.source.recorded
    for name, row in rows.items():
        ledger.decide(name, Role(row["role"]), str(row.get("evidence") or "listing"))
        if row.get("slot_of") in rows:
            ledger.owners[name] = row["slot_of"]
        for column, found in (("label", ledger.labels), ("scope", ledger.scopes), ("device", ledger.devices)):
            if row.get(column):
                found[name] = str(row[column])
    for set_name, roles in (("trainable", [Role.TRAINABLE]), ("model", [Role.TRAINABLE, Role.STATE])):
        members = {name for name, row in rows.items() if isinstance(s := row.get("sets"), list) and set_name in s}
        if members and members != {name for name, row in rows.items() if row["role"] in roles}:
            ledger.recorded_sets[set_name] = members
    header = getattr(ledger.source, "document", {})
    if isinstance(header.get("optimizers"), list) and str(header.get("style")) in optimizers.STYLES:
        ledger.optimizers += map(str, header["optimizers"])
        ledger.style = header["style"]
    elif in_keras_file(rows) or any(name.endswith(VALUE_SUFFIX) for name in rows):
        _guess_optimizer(ledger)


def _guess_optimizer(ledger: Ledger) -> None:
    """A CSV has no header to name the optimizer and its style, but its labels name the slots."""
    state = [(ledger.word(key), role) for key, (role, _) in ledger.verdicts.items() if role in OPTIMIZER_ROLES]
    slots = {word.removesuffix(":0").rpartition("/")[2] for word, role in state if role is Role.SLOT}
    scalars = [word.removesuffix(":0").split("/") for word, role in state if role is Role.OPTIMIZER]
    leaves = {parts[-1] for parts in scalars}
    styles = ["keras2-legacy"] if "iter" in leaves else ["keras3", "keras2"]
    fitting = {style: optimizers.identify(slots, leaves, style) for style in styles}
    ledger.style = next((style for style in styles if fitting[style] != optimizers.UNKNOWN), styles[0])
    named = [name for parts in scalars for part in parts[:-1] if (name := optimizers.named(part))]
    for name in named or [fitting[ledger.style]] * bool(slots):
        ledger.add_optimizer(name)
