"""Evidence from one of our own listings, whose rows carry the roles that we found then."""

from ckptinspect.classify.ledger import Ledger
from ckptinspect.classify.optimizers import STYLES
from ckptinspect.model import Role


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
    if isinstance(header.get("optimizers"), list):
        ledger.optimizers += map(str, header["optimizers"])
    if str(header.get("style")) in STYLES:
        ledger.style = header["style"]
    elif any("vars/" in name or "/.ATTRIBUTES/" in name for name in rows):
        ledger.style = "keras3"
