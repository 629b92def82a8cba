"""Hears each source of evidence, the strongest first, and turns the verdicts into a `Checkpoint`."""

from collections.abc import Callable
from importlib import import_module
from math import prod

from ckptinspect.classify.ledger import Ledger, Verdict
from ckptinspect.formats.bundle import OBJECT_GRAPH_KEY
from ckptinspect.model import SET_ROLES, Checkpoint, Role, Variable
from ckptinspect.readers.source import Source

# Each module has `read(ledger)`, and is imported only for files that can hold its kind of evidence.
EVIDENCE: dict[str, Callable[[Source], object]] = {
    "saved_listing": lambda source: source.recorded,
    "graph": lambda source: source.graph_file,
    "object_graph": lambda source: OBJECT_GRAPH_KEY in source.entries,
    "object_keys": lambda source: OBJECT_GRAPH_KEY in source.entries,
    "kept_averages": lambda source: source.keras and source.keras.averages,
    "keras_groups": lambda source: source.keras,
    "keras_legacy": lambda source: source.keras,
    "slot_names": lambda source: True,
    "names": lambda source: True,
}


def classify(source: Source) -> Checkpoint:
    ledger = Ledger(source)
    for module, applies in EVIDENCE.items():
        if applies(source):
            import_module(f"ckptinspect.classify.{module}").read(ledger)
    _decide_the_rest(ledger)
    _label_slots(ledger)
    set_sources = {name: "recorded" if name in ledger.recorded_sets else "derived" for name in SET_ROLES}
    return Checkpoint(source, _variables(ledger), tuple(ledger.optimizers), ledger.style, set_sources)


def _decide_the_rest(ledger: Ledger) -> None:
    keeps_slots = any(ledger.verdicts[key][0] is Role.SLOT for key in ledger.owners)
    by_default: Verdict = (Role.STATE, "no-slot") if keeps_slots else (Role.TRAINABLE, "assumed")
    for name in ledger.undecided():
        verdict = ledger.fallbacks.get(name, by_default)
        if not ledger.can_train(name) and verdict[0] is not Role.BOOKKEEPING:
            verdict = Role.STATE, "dtype"
        ledger.verdicts[name] = by_default if keeps_slots and verdict[0] is Role.TRAINABLE else verdict


def _label_slots(ledger: Ledger) -> None:
    labels = ledger.labels
    for name, slot in ledger.slot_names.items():
        owner = ledger.owners.get(name)
        if owner and (owner in labels or name in labels):
            labels[name] = f"{ledger.word(owner)}/{slot}"
    taken = {name for name in ledger.entries if name not in labels} if labels else set()
    copies: dict[str, int] = {}
    for name, label in labels.items():
        while labels[name] in taken:
            copies[label] = copies.get(label, 1) + 1
            labels[name] = f"{label}#{copies[label]}"
        taken.add(labels[name])


def _variables(ledger: Ledger) -> list[Variable]:
    labels, owners, verdicts, scopes, devices = (
        ledger.labels,
        ledger.owners,
        ledger.verdicts,
        ledger.scopes,
        ledger.devices,
    )
    recorded = ledger.recorded_sets
    derived = {role: tuple(name for name, roles in SET_ROLES.items() if role in roles) for role in Role}
    variables, make, unscoped = [], tuple.__new__, (Role.OPTIMIZER, Role.METADATA)
    anchor = scope = None
    for name, dtype, shape, size, stored, shard in ledger.entries.values():
        role, evidence = verdicts[name]
        sets, owner = derived[role], owners.get(name)
        if recorded:
            sets = tuple(s for s in SET_ROLES if (name in recorded[s] if s in recorded else s in sets))
        if (owner or name) != anchor:  # a slot mostly follows its owner, and shares its scope
            anchor = owner or name
            if (scope := scopes.get(anchor)) is None:
                path = (labels.get(anchor) or anchor).partition("/.ATTRIBUTES/")[0]
                scope = "" if role in unscoped else path.rpartition("/")[0]
        label, device = labels.get(name, name), devices.get(name)
        row = (name, label, dtype, shape, prod(shape), size, stored, role, sets, scope, owner, evidence, device, shard)
        variables.append(make(Variable, row))
    return variables
