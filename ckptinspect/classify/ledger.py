"""What the sources of evidence have found so far. The first verdict on a tensor stands."""

from collections.abc import Iterable, Mapping

from ckptinspect.formats.bundle import VALUE_SUFFIX
from ckptinspect.formats.dtypes import DIFFERENTIABLE
from ckptinspect.model import Role
from ckptinspect.readers.source import Source

Verdict = tuple[Role, str]


class Ledger:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.entries = source.entries
        self.verdicts: dict[str, Verdict] = {}
        # Verdicts that hold only if no later source has one.
        self.fallbacks: dict[str, Verdict] = {}
        # Tensors that the model itself reads, and that so cannot be slots whatever their names.
        self.weights: set[str] = set()
        self.owners: dict[str, str] = {}
        self.slot_names: dict[str, str] = {}
        self.labels: dict[str, str] = {}
        self.scopes: dict[str, str] = {}
        self.devices: dict[str, str] = {}
        self.recorded_sets: dict[str, set[str]] = {}
        self.optimizers: list[str] = []
        self.style = "tf1"
        # Set by a source that would have seen every slot, so that names need not be guessed at.
        self.slots_are_known = False

    def decide(self, name: str, role: Role, evidence: str) -> None:
        self.verdicts.setdefault(name, (role, evidence))

    def attach(self, name: str, owner: str | None, evidence: str, slot: str = "", role: Role = Role.SLOT) -> None:
        """Record a slot or an average. A slot shows that its owner trains."""
        if name in self.verdicts or name == owner:
            return
        self.verdicts[name] = role, evidence
        if slot:
            self.slot_names[name] = slot
        if owner is not None:
            self.owners[name] = owner
            if role is Role.SLOT:
                self.decide(owner, Role.TRAINABLE, evidence)

    def add_optimizer(self, name: str) -> None:
        if name not in self.optimizers:
            self.optimizers.append(name)

    def attach_many(self, owners: Mapping[str, str], evidence: str, role: Role) -> None:
        """`attach` in bulk, for a checkpoint of a million tensors."""
        decide, verdict, trains = self.verdicts.setdefault, (role, evidence), (Role.TRAINABLE, evidence)
        for name, owner in owners.items():
            if decide(name, verdict) is verdict:
                self.owners[name] = owner
                if role is Role.SLOT:
                    decide(owner, trains)

    def undecided(self, names: Iterable[str] | None = None) -> list[str]:
        return [name for name in (self.entries if names is None else names) if name not in self.verdicts]

    def can_train(self, name: str) -> bool:
        return self.entries[name].dtype in DIFFERENTIABLE

    def word(self, name: str) -> str:
        """What its author called it, as near as we know."""
        return self.labels.get(name) or name.removesuffix(VALUE_SUFFIX)
