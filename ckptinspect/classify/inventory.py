"""Collects the evidence, strongest first, and turns the verdicts into a `Checkpoint`."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat

from ckptinspect.classify.ledger import Ledger, Verdict
from ckptinspect.classify.names import read_names
from ckptinspect.classify.slot_names import read_slot_names
from ckptinspect.model.checkpoint import Checkpoint, Classification
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role
from ckptinspect.model.source import Source

# The optimizer's own scalars and a format's own records belong to no part of the model.
_UNSCOPED_ROLES = (Role.OPTIMIZER, Role.METADATA)


def classify(source: Source, read_evidence: Callable[[Ledger], None]) -> Checkpoint:
    """`read_evidence` records what the format's files say. Names decide only what it leaves open."""
    ledger = Ledger(source)
    read_evidence(ledger)
    read_slot_names(ledger)
    read_names(ledger)
    _decide_the_rest(ledger)
    released_labels = _released_labels(ledger)
    _label_slots(ledger, ledger.labels)
    _make_labels_unique(ledger.labels, _tidy_keys(ledger))
    return Checkpoint(source, _columns(ledger, released_labels))


def _decide_the_rest(ledger: Ledger) -> None:
    # Where an optimizer keeps slots, a weight without one is not trained.
    keeps_slots = any(ledger.verdicts[key].role is Role.SLOT for key in ledger.owners)
    if ledger.adapters:
        keeps_slots = ledger.has_slots()
    default = Verdict(Role.STATE, Evidence.NO_SLOT) if keeps_slots else Verdict(Role.TRAINABLE, Evidence.ASSUMED)
    by_dtype = Verdict(Role.STATE, Evidence.DTYPE)
    verdicts = ledger.verdicts
    for name, verdict in ledger.fallbacks.items():
        if name in verdicts or name not in ledger.entries:
            continue
        if verdict.role is not Role.BOOKKEEPING and not ledger.can_train(name):
            verdicts[name] = by_dtype
        else:
            verdicts[name] = default if verdict.role is Role.TRAINABLE and keeps_slots else verdict
    rest = ledger.undecided()
    verdicts.update(zip(rest, repeat(default)))
    if rest:
        cannot_train = ledger.entries.names_where(lambda tensor_type: not tensor_type.dtype.is_real_or_complex)
        verdicts.update(dict.fromkeys(cannot_train.intersection(rest) if cannot_train else (), by_dtype))


def _released_labels(ledger: Ledger) -> dict[str, str] | None:
    """The labels as an earlier release finished them, or None if they are today's. It left other keys whole."""
    if not ledger.former_labels and not ledger.source.naming.key_suffix:
        return None
    given = {name: label for name, label in ledger.former_labels.items() if label != name}
    labels = {name: label for name, label in (ledger.labels | ledger.former_labels).items() if label != name}
    _label_slots(ledger, labels)
    labels.update(given)
    _make_labels_unique(labels, (name for name in ledger.entries if name not in labels))
    return labels


def _former_labels(ledger: Ledger, released: dict[str, str] | None) -> dict[str, str]:
    """Those that differ from today's by more than the ending that most keys have."""
    if released is None:
        return {}
    tidy = ledger.source.naming.tidy
    former = {}
    for name in ledger.labels | released:
        label = tidy(released.get(name, name))
        if label != tidy(ledger.labels.get(name, name)):
            former[name] = label
    return former


def _label_slots(ledger: Ledger, labels: dict[str, str]) -> None:
    """A slot is called after its owner, where either has a label."""
    naming = ledger.source.naming
    for name, slot in ledger.slot_names.items():
        owner = ledger.owners.get(name)
        if owner and (owner in labels or name in labels):
            labels[name] = naming.join([naming.tidy(labels.get(owner) or owner), slot])


def _tidy_keys(ledger: Ledger) -> Iterator[str]:
    """What the tensors without a label are called."""
    return (_tidy_key(ledger, name) for name in ledger.entries if name not in ledger.labels)


def _tidy_key(ledger: Ledger, name: str) -> str:
    """The key without the ending that most keys have, unless that is a key too."""
    tidy = ledger.source.naming.tidy(name)
    return name if tidy in ledger.entries.row_of else tidy


def _label_column(ledger: Ledger) -> list[str]:
    names = ledger.entries.names
    if ledger.source.naming.key_suffix:
        return [ledger.labels.get(name) or _tidy_key(ledger, name) for name in names]
    return [ledger.labels.get(name, name) for name in names] if ledger.labels else names


def _make_labels_unique(labels: dict[str, str], other_names: Iterable[str]) -> None:
    if not labels:
        return
    taken = set(other_names)
    repeats: Counter[str] = Counter()
    for name, label in labels.items():
        while labels[name] in taken:
            repeats[label] += 1
            labels[name] = f"{label}#{repeats[label] + 1}"
        taken.add(labels[name])


def _columns(ledger: Ledger, released_labels: dict[str, str] | None) -> Classification:
    names = ledger.entries.names
    verdicts = list(map(ledger.verdicts.__getitem__, names))
    # Freeing each mapping once it is a column lowers the peak memory of a large listing.
    ledger.verdicts.clear()
    owners = list(map(ledger.owners.get, names))
    ledger.owners.clear()
    roles = [verdict.role for verdict in verdicts]
    evidence = [verdict.evidence for verdict in verdicts]
    del verdicts
    return Classification(
        roles=roles,
        evidence=evidence,
        labels=_label_column(ledger),
        scopes=_scopes(ledger, roles, owners),
        owners=owners,
        devices=ledger.devices,
        recorded_sets=ledger.recorded_sets,
        optimizers=tuple(ledger.optimizers),
        style=ledger.style,
        former_labels=_former_labels(ledger, released_labels),
        parameters=ledger.parameters,
        adapters=ledger.adapters,
        trained_is_uncertain=ledger.trained_is_uncertain,
    )


def _scopes(ledger: Ledger, roles: list[Role], owners: list[str | None]) -> list[str]:
    """A slot or an average has its owner's scope."""
    scope_of = ledger.source.naming.scope_of
    scopes = []
    last_weight = None
    scope = ""
    for name, role, owner in zip(ledger.entries.names, roles, owners, strict=True):
        weight = owner or name
        # A slot mostly follows its owner, whose scope need not be worked out again.
        if weight != last_weight:
            last_weight = weight
            if weight in ledger.scopes:
                scope = ledger.scopes[weight]
            elif role in _UNSCOPED_ROLES:
                scope = ""
            else:
                scope = scope_of(ledger.labels.get(weight) or weight)
        scopes.append(scope)
    return scopes
