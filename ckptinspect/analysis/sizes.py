"""What a checkpoint weighs, and why."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ckptinspect.analysis.groups import Group, combined, group, tally
from ckptinspect.classify import optimizers
from ckptinspect.errors import CkptError
from ckptinspect.model import INFERENCE_ROLES, OPTIMIZER_ROLES, SET_ROLES, Checkpoint, DiskPart, Role, Variable
from ckptinspect.rules import Rule
from ckptinspect.scanner import scanned
from ckptinspect.storage.location import PathLike
from ckptinspect.text import format_bytes, plural, some_of


class SetSize(NamedTuple):
    variables: int
    elements: int
    bytes: int
    source: str


class Sizes(NamedTuple):
    checkpoint: str
    format: str
    warnings: list[str]
    disk_bytes: int | None
    disk: list[DiskPart]
    sets: dict[str, SetSize]
    overhead: float | None
    overhead_by_role: dict[str, float]
    optimizers: list[str]
    resumable: bool | None
    summary: list[str]
    groups: list[Group]


def size(
    checkpoint: Checkpoint | PathLike = ".",
    *,
    by: str | None = None,
    depth: int | None = None,
    top: int | None = None,
    sets: Sequence[str] = (),
    roles: Sequence[str] = (),
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
) -> Sizes:
    """The sets, the optimizer's cost and the files; with `by`, also groups that sum to the `global` set.

    The filters narrow the sets and the groups. The files and the summary describe the whole checkpoint.
    """
    if (depth is not None and depth < 1) or (top is not None and top < 1):
        raise CkptError("depth and top must be 1 or more.")
    checkpoint = scanned(checkpoint)
    saved = [v for v in checkpoint.select(sets, roles, include, exclude) if "global" in v.sets]
    by_sets = tally(saved, lambda variable: " ".join(variable.sets))
    totals = {name: combined(name, [g for g in by_sets if name in g.key.split()]) for name in SET_ROLES}
    needed, by_role = totals["inference"].bytes, totals["global"].bytes_by_role
    disk, story = checkpoint.source.disk(), _Story(checkpoint)
    resumable, resuming = story.resuming()
    return Sizes(
        checkpoint=checkpoint.path,
        format=checkpoint.format,
        warnings=checkpoint.warnings,
        disk_bytes=sum(part.bytes for part in disk) if checkpoint.source.has_values else None,
        disk=disk,
        sets={n: SetSize(t.variables, t.elements, t.bytes, checkpoint.set_sources[n]) for n, t in totals.items()},
        overhead=totals["global"].bytes / needed if needed else None,
        overhead_by_role={role: by_role[role] / needed for role in Role if needed and role in by_role},
        optimizers=list(checkpoint.optimizers),
        resumable=resumable,
        summary=[sentence for sentence in (*story.cost(), resuming, *story.caveats()) if sentence],
        groups=group(saved, by, depth, top) if by else [],
    )


class _Story:
    """The size in sentences."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.members: dict[Role, list[Variable]] = {role: [] for role in Role}
        for variable in checkpoint.variables:
            self.members[variable.role].append(variable)
        self.bytes = {role: sum([v.bytes or 0 for v in rows]) for role, rows in self.members.items()}
        self.slots_by_owner = Counter([slot.slot_of for slot in self.members[Role.SLOT]])
        self.needed = sum(self.bytes[role] for role in INFERENCE_ROLES)
        self.weights = sum(len(self.members[role]) for role in INFERENCE_ROLES)
        self.names = [n for n in checkpoint.optimizers if n not in (optimizers.LOSS_SCALE, optimizers.UNKNOWN)]
        self.title = " and ".join(map(optimizers.title, self.names))
        self.slotless = bool(self.names) and all(map(optimizers.can_be_slotless, self.names))

    def cost(self) -> list[str]:
        slots, averages = self.members[Role.SLOT], self.bytes[Role.AVERAGE]
        if not self.needed:
            return ["It holds no weights."]
        needs = f"the {format_bytes(self.needed)} that inference needs"
        if slots:
            times = (self.needed + sum(self.bytes[role] for role in OPTIMIZER_ROLES)) / self.needed
            title = "SGD with momentum" if self.names == ["sgd"] else self.title or "The optimizer"
            keeps = f"{title} keep{'' if self.names[1:] else 's'}"
            sentence = f"{keeps} {self._slots_per_weight(slots)}: {times:.1f}x {needs}."
        elif self.slotless:
            sentence = f"{self.title} keeps no slots, so it adds nothing to {needs}."
        elif self.names:
            sentence = f"It was trained with {self.title}, whose slots are not saved beside {needs}."
        else:
            sentence = f"No optimizer slots are saved beside {needs}."
        extra = f"Moving averages add {format_bytes(averages)}, another {averages / self.needed:.1f}x."
        return [sentence, extra if averages else ""]

    def _slots_per_weight(self, slots: list[Variable]) -> str:
        owners = self.slots_by_owner
        if None in owners:
            return plural(len(slots), "slot")
        fewest, most = min(owners.values()), max(owners.values())
        count = plural(most, "slot") if fewest == most else f"{fewest} to {most} slots"
        largest = max(slots, key=lambda slot: slot.bytes or 0)
        if largest.dtype != self.checkpoint.source.entries[largest.slot_of or ""].dtype:
            count = count.replace("slot", f"{largest.dtype} slot")
        if len(owners) == self.weights:
            return f"{count} per weight"
        return f"{count} per weight, for {len(owners):,} of {self.weights:,} weights"

    def resuming(self) -> tuple[bool | None, str]:
        checkpoint = self.checkpoint
        if not self.needed or checkpoint.format == "frozen-graph":
            return False, ""
        if any(p.rule in (Rule.MISSING_SHARD, Rule.SHORT_SHARD, Rule.LFS_POINTER) for p in checkpoint.source.problems):
            return False, "Training cannot resume from these files: values are missing."
        if owners := self.slots_by_owner:
            bare = sum(v.name not in owners for v in self.members[Role.TRAINABLE])
            if bare and None not in owners:
                return None, f"Training can resume, if {plural(bare, 'trained weight')} without slots need none."
            return True, "The state to resume training is here."
        if self.slotless:
            return True, "Training can resume: its optimizer has no other state."
        if self.names:
            return False, "Training cannot resume exactly: the optimizer would start afresh."
        return False, "Training can go on only with a fresh optimizer, or with plain SGD."

    def caveats(self) -> list[str]:
        checkpoint, notes = self.checkpoint, []
        if checkpoint.set_sources["model"] == "recorded":
            weights = checkpoint.with_role(*INFERENCE_ROLES)
            if (inside := sum("model" in v.sets for v in weights)) < len(weights):
                notes.append(
                    f"The graph's model_variables holds only {inside:,} of {len(weights):,} weights; "
                    "deploy the inference set."
                )
        if unknown := self.members[Role.UNKNOWN]:
            names, size = some_of(v.label for v in unknown), format_bytes(self.bytes[Role.UNKNOWN])
            notes.append(f"Of unknown role, and counted as needed: {names} ({size}).")
        if named := sum([v.evidence == "name" for role in (Role.SLOT, Role.AVERAGE) for v in self.members[role]]):
            notes.append(f"The roles of {plural(named, 'tensor')} rest on names and shapes alone.")
        if assumed := sum([v.evidence == "assumed" for v in self.members[Role.TRAINABLE]]):
            notes.append(f"Nothing records which weights train, so that is assumed of {assumed:,}.")
        return notes
