"""What the sources of evidence have found so far. The first verdict on a tensor stands."""

from collections.abc import Iterable, Mapping
from itertools import count, filterfalse
from typing import NamedTuple

from ckptinspect.model.adapters import Adapter
from ckptinspect.model.dtypes import Kind, Shape
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.problem import Problem
from ckptinspect.model.roles import Role
from ckptinspect.model.source import Source
from ckptinspect.model.style import Style


class Verdict(NamedTuple):
    """A tensor's role, and the evidence for it."""

    role: Role
    evidence: Evidence


class Ledger:
    """Each source of evidence writes here, the strongest first. Tensors are named by their stored keys."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.entries = source.entries
        self.verdicts: dict[str, Verdict] = {}
        # Verdicts that hold only if no later source has one.
        self.fallbacks: dict[str, Verdict] = {}
        # Tensors that the model itself reads. They cannot be slots, whatever their names.
        self.weights: set[str] = set()
        self.owners: dict[str, str] = {}
        self.slot_names: dict[str, str] = {}
        self.labels: dict[str, str] = {}
        # The label that an earlier release gave, where that differs: the key itself, if it gave none.
        # A slot's follows from its owner's, and `#2` is added as it is to labels.
        self.former_labels: dict[str, str] = {}
        self.scopes: dict[str, str] = {}
        self.devices: dict[str, str] = {}
        # How many parameters a packed tensor stands for. None if it is packed, and the files do not say how.
        self.parameters: dict[str, int | None] = {}
        self.recorded_sets: dict[str, set[str]] = {}
        self.optimizers: list[str] = []
        self.adapters: list[Adapter] = []
        # Set where the evidence disagrees on what trains, or leaves a part of it open.
        self.trained_is_uncertain = False
        # Set by a source that would have seen every slot, so that names need not be guessed at.
        self.slots_are_known = False
        self._style: Style | None = None

    # Recording

    def decide(self, name: str, role: Role, evidence: Evidence) -> None:
        if name not in self.verdicts:
            self.verdicts[name] = Verdict(role, evidence)

    def fall_back(self, name: str, role: Role, evidence: Evidence) -> None:
        """Record a verdict that any other outranks. It replaces an earlier fallback."""
        self.fallbacks[name] = Verdict(role, evidence)

    def attach(self, name: str, owner: str | None, evidence: Evidence, slot: str = "", role: Role = Role.SLOT) -> None:
        """Record a slot or an average. A slot shows that its owner trains."""
        if name in self.verdicts or name == owner:
            return
        self.verdicts[name] = Verdict(role, evidence)
        if slot:
            self.slot_names[name] = slot
        if owner is not None:
            self.owners[name] = owner
            if role is Role.SLOT:
                self.decide(owner, Role.TRAINABLE, evidence)

    def attach_many(self, owners: Mapping[str, str], evidence: Evidence, role: Role) -> None:
        """`attach` in bulk, for a checkpoint of a million tensors."""
        verdict = Verdict(role, evidence)
        owner_verdict = Verdict(Role.TRAINABLE, evidence)
        for name, owner in owners.items():
            if name not in self.verdicts:
                self.verdicts[name] = verdict
                self.owners[name] = owner
                if role is Role.SLOT:
                    self.verdicts.setdefault(owner, owner_verdict)

    def add_adapter(self, adapter: Adapter) -> None:
        self.adapters.append(adapter)
        if adapter.kernel is not None:
            self.decide(adapter.kernel, Role.STATE, Evidence.LORA)

    def add_optimizer(self, name: str) -> None:
        if name not in self.optimizers:
            self.optimizers.append(name)

    def decide_style(self, style: Style) -> None:
        """As with roles, the first verdict stands."""
        if self._style is None:
            self._style = style

    def warn(self, problem: Problem) -> None:
        self.source.problems.append(problem)

    # Looking up

    @property
    def style(self) -> Style:
        """What the evidence showed, or else what the format alone tells."""
        return self._style or self.source.style

    def undecided(self, names: Iterable[str] | None = None) -> list[str]:
        """Among these names, or among all."""
        if names is None:
            names = self.entries.names
        return list(filterfalse(self.verdicts.__contains__, names))

    def role(self, name: str) -> Role | None:
        verdict = self.verdicts.get(name)
        return verdict.role if verdict else None

    def fallback_role(self, name: str) -> Role | None:
        verdict = self.fallbacks.get(name)
        return verdict.role if verdict else None

    def has_slots(self) -> bool:
        return any(verdict.role is Role.SLOT for verdict in self.verdicts.values())

    def shape(self, name: str) -> Shape:
        return self.entries.shape(name)

    def is_scalar(self, name: str) -> bool:
        return not self.entries.shape(name)

    def is_integer(self, name: str) -> bool:
        return self.entries.dtype(name).kind is Kind.INTEGER

    def can_train(self, name: str) -> bool:
        return self.entries.dtype(name).is_real_or_complex

    def plain_name(self, name: str) -> str:
        """What its author called it, as near as we know, with slashes between its parts."""
        return self.source.naming.with_slashes(self.labels.get(name) or name)

    def plain_names(self, names: list[str]) -> list[str]:
        """`plain_name` in bulk."""
        if self.labels:
            names = [self.labels.get(name) or name for name in names]
        return self.source.naming.all_with_slashes(names)

    def rows_by_plain_name(self) -> Mapping[str, int]:
        if not self.labels and self.source.naming.is_plain:
            return self.entries.row_of
        return dict(zip(self.plain_names(self.entries.names), count()))
