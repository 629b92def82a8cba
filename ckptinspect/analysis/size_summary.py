"""Why a checkpoint is as large as it is, in sentences. They are the `summary` of the result of `size`."""

from collections import Counter
from collections.abc import Container
from typing import NamedTuple

from ckptinspect.analysis.exclusion_hints import exclusion_hints
from ckptinspect.analysis.groups import OPTIMIZER_SCOPE, set_total
from ckptinspect.analysis.trained import lora_sentence
from ckptinspect.classify import optimizers
from ckptinspect.classify.weight_names import pruning_state
from ckptinspect.discovery.opening import format_of
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.constants import constants_of
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import INFERENCE_ROLES, OPTIMIZER_ROLES, Role
from ckptinspect.rules import VALUES_MISSING
from ckptinspect.text import format_bytes, plural, some_of

_VALUES_UNREAD = "No values were read, so they may not be finite; `ckptinspect audit` checks that."


def headline(checkpoint: Checkpoint) -> str:
    """How large the variables are and what they consist of, in one sentence."""
    whole = set_total(checkpoint, "global")
    parts = {
        "weights": whole.bytes_of(INFERENCE_ROLES),
        "optimizer state": whole.bytes_of(OPTIMIZER_ROLES),
        "moving averages": whole.bytes_of([Role.AVERAGE]),
    }
    parts["bookkeeping"] = whole.bytes - sum(parts.values())
    present = [name for name, size in parts.items() if size]
    sentence = f"The variables take {format_bytes(whole.bytes)}"
    if len(present) == 1:
        sentence += f", all of it {present[0]}"
    elif present:
        *first, last = [f"{format_bytes(parts[name])} of {name}" for name in present]
        sentence += f": {', '.join(first)} and {last}"
    outside = checkpoint.source.asset_bytes + sum(constant.bytes for constant in constants_of(checkpoint))
    if outside:
        sentence += f"; assets and graph constants add {format_bytes(outside)}"
    return f"{sentence}."


def unowned_slots_note(checkpoint: Checkpoint) -> str:
    """A caveat for a breakdown by scope, or nothing if every slot's weight is known."""
    rows = [row for row in checkpoint.rows_with_role(Role.SLOT) if checkpoint.columns.owners[row] is None]
    if not rows:
        return ""
    return (
        "The optimizer figures per scope are incomplete: the checkpoint does not record the weight for "
        f"{plural(len(rows), 'slot')} ({format_bytes(checkpoint.bytes_of(rows))}). "
        f"Those bytes are counted under {OPTIMIZER_SCOPE}."
    )


class Resuming(NamedTuple):
    """Whether training can continue exactly where it stopped. None if the files do not tell."""

    is_possible: bool | None
    sentence: str = ""


class SizeSummary:
    """It describes the whole checkpoint."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._weights = checkpoint.rows_with_role(*INFERENCE_ROLES)
        labels = checkpoint.columns.labels
        slots = checkpoint.rows_with_role(Role.SLOT)
        self._slots = [row for row in slots if not optimizers.is_placeholder(labels[row])]
        self._placeholders = len(slots) - len(self._slots)
        self._slots_by_owner = Counter(map(checkpoint.columns.owners.__getitem__, self._slots))
        self._needed = checkpoint.bytes_of(self._weights)
        unnamed = (optimizers.LOSS_SCALE, optimizers.UNKNOWN)
        self._optimizers = [name for name in checkpoint.optimizers if name not in unnamed]
        self._title = " and ".join(map(optimizers.title, self._optimizers))
        self._needs_no_slots = bool(self._optimizers) and all(map(optimizers.can_be_slotless, self._optimizers))
        evidence = checkpoint.columns.evidence
        bookkeeping = checkpoint.rows_with_role(Role.BOOKKEEPING)
        self.duplicates = [row for row in bookkeeping if evidence[row] is Evidence.DUPLICATE]
        self.constants = constants_of(checkpoint)
        self.constant_bytes = sum(constant.bytes for constant in self.constants)
        self.outside_bytes = checkpoint.source.asset_bytes + self.constant_bytes
        # Then a ratio of variables alone would say nothing of the model.
        self.lives_outside_variables = self.outside_bytes > self._needed

    def sentences(self) -> list[str]:
        sentences = [
            self._optimizer_cost(),
            self._placeholder_note(),
            self._sharing_note(),
            self._packing_note(),
            self._pruning_cost(),
            lora_sentence(self._checkpoint),
            self._outside_cost(),
            self._duplicate_cost(),
            self._average_cost(),
            self.resuming().sentence,
            *self._caveats(),
            *exclusion_hints(self._checkpoint),
        ]
        return [sentence for sentence in sentences if sentence]

    def _bytes_of(self, *roles: Role) -> int:
        return self._checkpoint.bytes_of(self._checkpoint.rows_with_role(*roles))

    def _optimizer_cost(self) -> str:
        if not self._needed:
            return "Its variables hold no weights." if self.outside_bytes else "It holds no weights."
        amount = format_bytes(self._needed)
        if self.outside_bytes:
            amount += " of variables"
        needs = f"the {amount} that inference needs"
        if self._slots:
            times = (self._needed + self._bytes_of(*OPTIMIZER_ROLES)) / self._needed
            title = "SGD with momentum" if self._optimizers == ["sgd"] else self._title
            verb = "keep" if len(self._optimizers) > 1 else "keeps"
            return f"{title or 'The optimizer'} {verb} {self._slots_per_weight()}: {times:.1f}x {needs}."
        if self._needs_no_slots:
            return f"{self._title} keeps no slots, so it adds nothing to {needs}."
        if self._optimizers:
            return f"It was trained with {self._title}, but no slots are saved, only {needs}."
        return f"No optimizer slots are saved with {needs}."

    def _placeholder_note(self) -> str:
        if not self._placeholders:
            return ""
        return f"It also stores {plural(self._placeholders, 'placeholder slot')} of one number, which training ignores."

    def _sharing_note(self) -> str:
        checkpoint = self._checkpoint
        repeats = sorted(checkpoint.repeats(checkpoint.rows_in_set("global")))
        if not repeats:
            return ""
        size = format_bytes(sum(checkpoint.source.entries.sizes[row] or 0 for row in repeats))
        names = some_of(checkpoint.columns.labels[row] for row in repeats)
        return f"Shared storage counts once, so the totals leave out {names} ({size})."

    def _packing_note(self) -> str:
        checkpoint = self._checkpoint
        table = checkpoint.source.entries
        counts = checkpoint.columns.parameters
        packed = [table.row_of[key] for key, count in counts.items() if count != table.tensor_type(key).elements]
        if not packed:
            return ""
        subject = f"Quantizing packs several parameters into each element of {plural(len(packed), 'weight')}"
        real = checkpoint.parameters_of(packed)
        if real is None:
            return f"{subject}, and the file does not always say how many."
        return f"{subject}: {real:,} parameters in {format_bytes(checkpoint.bytes_of(packed))}."

    def _pruning_cost(self) -> str:
        checkpoint = self._checkpoint
        labels = checkpoint.columns.labels
        rows = {checkpoint.naming.with_slashes(labels[row]): row for row in checkpoint.rows_with_role(Role.STATE)}
        size = checkpoint.bytes_of(rows[name] for name in pruning_state(rows))
        if not size:
            return ""
        return (
            f"Pruning masks and thresholds take {format_bytes(size)} of the weights, and do not train. "
            "tfmot's `strip_pruning` removes them. Pruned zeros take the same space until the file is compressed."
        )

    def _outside_cost(self) -> str:
        if not self.outside_bytes:
            return ""
        parts = []
        if self._checkpoint.source.asset_bytes:
            parts.append(f"{format_bytes(self._checkpoint.source.asset_bytes)} of assets")
        if self.constants:
            names = some_of(constant.name for constant in self.constants)
            parts.append(f"{format_bytes(self.constant_bytes)} of constants in the graph ({names})")
        in_all = format_bytes(self._needed + self.outside_bytes)
        sentence = f"Outside its variables, inference needs {' and '.join(parts)}: {in_all} in all."
        if self.lives_outside_variables and self._needed:
            return f"{sentence} That is most of the model, so the overhead counts it."
        return sentence

    def _duplicate_cost(self) -> str:
        if not self.duplicates:
            return ""
        count = len(self.duplicates)
        subject = "Every weight is"
        if count < len(self._weights):
            subject = f"{count:,} of {len(self._weights):,} weights {'is' if count == 1 else 'are'}"
        size = format_bytes(self._checkpoint.bytes_of(self.duplicates))
        return (
            f"{subject} stored twice. The second copies ({size}) count as bookkeeping; "
            "`export` and `strip` keep one copy."
        )

    def _average_cost(self) -> str:
        averages = self._bytes_of(Role.AVERAGE)
        if not averages or not self._needed:
            return ""
        return f"Moving averages add {format_bytes(averages)}, another {averages / self._needed:.1f}x."

    def _slots_per_weight(self) -> str:
        counts = self._slots_by_owner
        if None in counts:
            return plural(len(self._slots), "slot")
        table = self._checkpoint.source.entries
        sizes = [table.sizes[row] or 0 for row in self._slots]
        largest = self._checkpoint.variable(self._slots[sizes.index(max(sizes))])
        has_owners_dtype = largest.dtype == table.dtype(largest.slot_of or "").name
        noun = "slot" if has_owners_dtype else f"{largest.dtype} slot"
        fewest = min(counts.values())
        most = max(counts.values())
        count = plural(most, noun) if fewest == most else f"{fewest} to {most} {noun}s"
        weights = len({table.same_as.get(row, row) for row in self._weights} if table.same_as else self._weights)
        if len(counts) == weights:
            return f"{count} per weight"
        return f"{count} per weight, for {len(counts):,} of {weights:,} weights"

    def resuming(self) -> Resuming:
        source = self._checkpoint.source
        if not self._needed or source.holds_constants or format_of(source).is_converted:
            return Resuming(False)
        if any(problem.rule in VALUES_MISSING for problem in source.problems):
            return Resuming(False, "Training cannot resume from these files: values are missing.")
        if self.lives_outside_variables and not self._checkpoint.rows_with_role(Role.TRAINABLE):
            return Resuming(False)
        if self._checkpoint.columns.adapters:
            return Resuming(False, "Training cannot resume exactly: the adapters would start from scratch.")
        if self._slots:
            trained = self._checkpoint.rows_with_role(Role.TRAINABLE)
            owners: Container[str | None] = self._slots_by_owner
            if source.entries.same_as:
                owners = self._checkpoint.with_tied(filter(None, self._slots_by_owner))
            without = sum(1 for row in trained if source.entries.names[row] not in owners)
            if without and None not in self._slots_by_owner:
                condition = f"if {plural(without, 'trained weight')} without slots need none"
                return Resuming(None, f"The state to resume training is here, {condition}. {_VALUES_UNREAD}")
            return Resuming(True, f"The state to resume training is here. {_VALUES_UNREAD}")
        if self._needs_no_slots:
            return Resuming(True, f"Its optimizer needs no other state to resume training. {_VALUES_UNREAD}")
        if self._optimizers:
            return Resuming(False, "Training cannot resume exactly: the optimizer would start from scratch.")
        return Resuming(False, "Training can continue only with a new optimizer, or with plain SGD.")

    def _caveats(self) -> list[str]:
        checkpoint = self._checkpoint
        notes = []
        if checkpoint.set_sources["model"] == "recorded":
            inside = len(set(checkpoint.rows_in_set("model")).intersection(self._weights))
            if inside < len(self._weights):
                counts = f"{inside:,} of {len(self._weights):,}"
                notes.append(f"The graph's model_variables holds only {counts} weights; deploy the inference set.")
        unknown = checkpoint.rows_with_role(Role.UNKNOWN)
        if unknown:
            names = some_of(checkpoint.columns.labels[row] for row in unknown)
            notes.append(
                f"Counted as weights, with an unknown role: {names} ({format_bytes(checkpoint.bytes_of(unknown))})."
            )
        by_name = self._count(Evidence.NAME, Role.SLOT, Role.AVERAGE)
        if by_name:
            notes.append(f"The roles of {plural(by_name, 'tensor')} were inferred from names and shapes alone.")
        assumed = self._count(Evidence.ASSUMED, Role.TRAINABLE)
        if assumed:
            notes.append(f"The file does not say which weights train; {assumed:,} assumed to be trainable.")
        return notes

    def _count(self, evidence: Evidence, *roles: Role) -> int:
        column = self._checkpoint.columns.evidence
        return [column[row] for row in self._checkpoint.rows_with_role(*roles)].count(evidence)
