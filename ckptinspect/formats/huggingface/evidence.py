"""Roles in a Hugging Face folder. In a Trainer's, each file holds one kind of thing."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ckptinspect.classify.ledger import Ledger
from ckptinspect.classify.optimizers import UNKNOWN, named
from ckptinspect.classify.weight_names import STATISTIC
from ckptinspect.formats.huggingface import layout
from ckptinspect.formats.huggingface.source import FolderSource, Member, format_of_weights
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role
from ckptinspect.model.style import Style

if TYPE_CHECKING:
    from ckptinspect.formats.torch.containers import Container
    from ckptinspect.formats.torch.optimizer_state import OptimizerState

# The words in `TrainingArguments.optim` that say how an optimizer is implemented, and not which it is.
_VARIANT_WORDS = {"torch", "fused", "xla", "npu", "apex", "hf", "anyprecision", "bnb", "paged", "32bit"}


def read_evidence(source: FolderSource, ledger: Ledger) -> None:
    weights = source.weights
    if weights is not None and not source.is_trainer:
        format_of_weights(weights.source.location.name).evidence(weights.source, ledger)
        return
    ledger.decide_style(Style.PYTORCH)
    ledger.slots_are_known = True
    if weights is not None:
        for key, name in zip(weights.source.entries.names, weights.names, strict=True):
            ledger.labels[name] = key
            ledger.weights.add(name)
            if key.endswith("num_batches_tracked"):
                ledger.decide(name, Role.BOOKKEEPING, Evidence.NAME)
    for file, member in source.training.items():
        if file in layout.OPTIMIZERS:
            _read_optimizers(source, member, ledger)
        role = Role.OPTIMIZER if file in (*layout.OPTIMIZERS, layout.SCALER) else Role.BOOKKEEPING
        for name in ledger.undecided(member.names):
            ledger.decide(name, role, Evidence.KEY)
            ledger.scopes[name] = ""


def _containers(member: Member | None) -> Iterator["Container"]:
    from ckptinspect.formats.torch.source import TorchSource

    if member is not None and isinstance(member.source, TorchSource):
        yield from member.source.containers


def _read_optimizers(source: FolderSource, member: Member, ledger: Ledger) -> None:
    from ckptinspect.formats.torch.optimizer_state import find_optimizers

    for container in _containers(member):
        for optimizer in find_optimizers(container):
            if optimizer.name == UNKNOWN:
                optimizer = optimizer._replace(name=_requested_optimizer(source) or UNKNOWN)
            _record(source, optimizer, member.prefix, ledger)


def _requested_optimizer(source: FolderSource) -> str | None:
    """The arguments name one even where the Trainer was handed another, so the default proves nothing."""
    from ckptinspect.formats.torch.objects import Instance, attributes_of

    for container in _containers(source.training.get(layout.ARGUMENTS)):
        choice = attributes_of(container.pickle.root).get("optim")
        if isinstance(choice, Instance) and choice.args:
            choice = choice.args[-1]
        if isinstance(choice, str) and choice.isidentifier() and choice not in ("adamw_torch", "adamw_torch_fused"):
            name = "_".join(word for word in choice.lower().split("_") if word not in _VARIANT_WORDS)
            return named(name) or name
    return None


def _record(source: FolderSource, optimizer: "OptimizerState", prefix: str, ledger: Ledger) -> None:
    from ckptinspect.formats.huggingface.owners import match_by_name, match_by_shape
    from ckptinspect.formats.torch.optimizer_state import record_optimizer

    rows = _possible_parameters(source, ledger)
    shapes = {key: ledger.shape(name) for key, name in rows.items()}
    matching = match_by_name(optimizer.params, shapes)
    evidence = Evidence.SLOT_RECORD if matching else Evidence.ORDER
    # The Trainer makes two groups: the weights that decay, and the others.
    matching = matching or match_by_shape(optimizer.groups, shapes, in_model_order=len(optimizer.groups) == 2)
    record_optimizer(ledger, optimizer, {param: rows[key] for param, key in matching.owners.items()}, evidence, prefix)
    for key, name in rows.items():
        if key in matching.trained:
            ledger.decide(name, Role.TRAINABLE, evidence)
        elif key in matching.without_slots:
            ledger.decide(name, Role.STATE, Evidence.NO_SLOT)
        else:
            ledger.decide(name, Role.TRAINABLE, Evidence.ASSUMED)
            ledger.trained_is_uncertain = True
    for row, first_row in ledger.entries.same_as.items():
        verdict = ledger.verdicts.get(ledger.entries.names[first_row])
        if verdict is not None:
            ledger.decide(ledger.entries.names[row], *verdict)


def _possible_parameters(source: FolderSource, ledger: Ledger) -> dict[str, str]:
    """The name of each weight that an optimizer could update, by its key in the state dict. Tied ones count once."""
    if not source.weights:
        return {}
    table = ledger.entries
    rows = {}
    for name in source.weights.names:
        is_statistic = STATISTIC.search(ledger.plain_name(name)) is not None
        if ledger.can_train(name) and not is_statistic and table.row_of[name] not in table.same_as:
            rows[ledger.labels[name]] = name
    return rows
