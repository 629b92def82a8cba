"""What a PyTorch file says about its tensors. All get their roles here, so that no name alone can drop a weight."""

import re
from collections import Counter
from collections.abc import Sequence

from ckptinspect.classify.ledger import Ledger
from ckptinspect.classify.names import is_named_like_a_counter
from ckptinspect.formats.torch.objects import Instance, Node, is_module, mapping_of
from ckptinspect.formats.torch.optimizer_state import OptimizerState, find_optimizers, record_optimizer
from ckptinspect.formats.torch.owners import Match, Model, match_optimizers
from ckptinspect.formats.torch.source import TorchSource
from ckptinspect.formats.torch.state_dicts import (
    AVERAGED_COUNT,
    StateDict,
    group_tensors,
    names_an_average,
    original_of,
    words_of,
)
from ckptinspect.formats.torch.walk import Found, Via
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role
from ckptinspect.model.style import Style

_BATCH_COUNT = "num_batches_tracked"
_STATISTICS = ("running_mean", "running_var")
# These two are for a name's words, joined with spaces.
_SCORE = re.compile(r"\b(?:loss|losses|accs?|accuracy|scores?|metrics?|prec|top|iou|psnr)(?: \d+| history)?$")
_RANDOM_STATE = re.compile(r"\b(?:rng|random states?|generator states?)\b")
# Where Lightning keeps data that is not part of the model.
_LIGHTNING_RECORDS = ("callbacks", "loops", "lr_schedulers")
# The averages are each compared with every model.
_MOST_AVERAGES = 32


def read_evidence(source: TorchSource, ledger: Ledger) -> None:
    ledger.decide_style(Style.PYTORCH)
    ledger.slots_are_known = True
    optimizers = [optimizer for container in source.containers for optimizer in find_optimizers(container)]
    in_optimizers = {found.name for optimizer in optimizers for found in optimizer.tensors}
    groups = group_tensors(held.found for name, held in source.held.items() if name not in in_optimizers)

    has_model = any(group.is_model for group in groups)
    for group in groups:
        # A plain dict of weights may be a model too, and may have a `step` of its own.
        has_weights = any(found.tensor.shape and ledger.can_train(found.name) for found in group.members.values())
        is_beside_model = has_model and not group.path if has_weights else has_model or bool(optimizers)
        _read_bookkeeping(ledger, group, is_beside_model)
    _read_averages(ledger, groups)
    weights = [_undecided_part(ledger, group) for group in groups]
    weights = [group for group in weights if group.members]
    _label(ledger, weights, groups)

    for group in weights:
        for key, found in group.members.items():
            _read_weight(ledger, group, key, found)
    first = _first_of_tied(ledger, weights)
    _read_slots(ledger, optimizers, weights, first)
    for name, other in first.items():
        ledger.decide(name, *ledger.verdicts[other])


# Tensors that are not weights


def _read_bookkeeping(ledger: Ledger, group: StateDict, is_beside_model: bool) -> None:
    for key, found in group.members.items():
        name = found.name
        is_count = ledger.is_scalar(name) and ledger.is_integer(name)
        if is_count and key.rpartition(".")[2] == _BATCH_COUNT:
            ledger.decide(name, Role.BOOKKEEPING, Evidence.KEY)
        elif group.is_model or found.tensor.is_parameter or not found.path:
            continue
        elif _is_lightning_record(found):
            ledger.decide(name, Role.BOOKKEEPING, Evidence.KEY)
            ledger.scopes[name] = ""
        elif _is_random_state(found) or (is_beside_model and _is_progress(ledger, found)):
            ledger.decide(name, Role.BOOKKEEPING, Evidence.NAME)
            ledger.scopes[name] = ""


def _is_lightning_record(found: Found) -> bool:
    top = found.path[0]
    is_lightning = "pytorch-lightning_version" in (mapping_of(top.parent) or {})
    return is_lightning and top.key in _LIGHTNING_RECORDS and not found.tensor.shape


def _is_random_state(found: Found) -> bool:
    is_bytes = found.tensor.dtype.name == "uint8" and len(found.tensor.shape) == 1
    return is_bytes and _RANDOM_STATE.search(" ".join(words_of(found.name))) is not None


def _is_progress(ledger: Ledger, found: Found) -> bool:
    """A single number, beside a model, that is named like a counter or a score or belongs to a scheduler."""
    if found.tensor.shape:
        return False
    keys = [step.text for step in found.path if step.via is not Via.INDEX]
    if not keys:
        return False
    if ledger.is_integer(found.name) and is_named_like_a_counter(keys[-1]):
        return True
    is_in_records = not {"scheduler", "metrics", "history"}.isdisjoint(words_of(" ".join(keys[:-1])))
    return is_in_records or _SCORE.search(" ".join(words_of(keys[-1]))) is not None


def _read_averages(ledger: Ledger, groups: Sequence[StateDict]) -> None:
    """A name is not enough: the copy must mirror a model that is in the file too."""
    models = [group for group in groups if not group.is_named_average]
    for copy in [group for group in groups if group.is_named_average][:_MOST_AVERAGES]:
        originals = original_of(copy, models)
        for name, original in originals.items():
            if original not in ledger.verdicts:
                ledger.attach(name, original, Evidence.NAME, copy.path or "average", Role.AVERAGE)
        if originals and AVERAGED_COUNT in copy.members:
            ledger.decide(copy.members[AVERAGED_COUNT].name, Role.BOOKKEEPING, Evidence.KEY)


def _undecided_part(ledger: Ledger, group: StateDict) -> StateDict:
    members = {key: found for key, found in group.members.items() if found.name not in ledger.verdicts}
    return StateDict(group.path, members, group.is_model)


# Labels


def _label(ledger: Ledger, weights: Sequence[StateDict], groups: Sequence[StateDict]) -> None:
    """A model's weights go by their keys. If another model has one of those too, they keep the model's name."""
    naming = ledger.source.naming
    models = [group for group in weights if group.is_model]
    if not models and len(weights) == 1 and all(_is_under_a_name(found) for found in weights[0].members.values()):
        models = list(weights)
    uses = Counter(key for model in models for key in model.members)
    bare = {model.path for model in models if all(uses[key] == 1 for key in model.members)}
    paths = {model.path for model in models}
    # The first to ask for a label gets it.
    for group in sorted(groups, key=lambda group: group.path not in paths):
        for key, found in group.members.items():
            if group.path not in paths and not group.is_model:
                if found.name in uses:
                    ledger.labels[found.name] = found.name
                continue
            whole = naming.join([group.path, key]) if group.path else key
            ledger.labels[found.name] = key if group.path in bare else whole
            if len(models) > 1:
                ledger.scopes[found.name] = naming.scope_of(whole)


def _is_under_a_name(found: Found) -> bool:
    return bool(found.path) and isinstance(found.path[-1].key, str)


# Weights


def _read_weight(ledger: Ledger, group: StateDict, key: str, found: Found) -> None:
    """Leaves a weight open if it could be either a parameter or a buffer."""
    name = found.name
    scope, dot, leaf = key.rpartition(".")
    if found.tensor.is_parameter:
        ledger.decide(name, Role.TRAINABLE if found.tensor.requires_grad else Role.STATE, Evidence.OBJECT_GRAPH)
    elif found.path and is_module(found.path[-1].parent) and not found.tensor.requires_grad:
        ledger.decide(name, Role.STATE, Evidence.OBJECT_GRAPH)
    elif not ledger.can_train(name):
        ledger.decide(name, Role.STATE, Evidence.DTYPE)
    elif leaf in _STATISTICS and all(scope + dot + other in group.members for other in _STATISTICS):
        ledger.decide(name, Role.STATE, Evidence.NAME)


def _first_of_tied(ledger: Ledger, weights: Sequence[StateDict]) -> dict[str, str]:
    """For each weight, the one of its names that its slots belong to."""
    table = ledger.entries
    ranked = sorted((not group.is_model, found.name) for group in weights for found in group.members.values())
    by_row: dict[int, str] = {}
    first = {}
    for _, name in ranked:
        row = table.row_of[name]
        first[name] = by_row.setdefault(table.same_as.get(row, row), name)
    return first


def _model(ledger: Ledger, group: StateDict, first: dict[str, str]) -> Model:
    rows = {
        key: first[found.name]
        for key, found in group.members.items()
        if found.tensor.is_parameter or found.name not in ledger.verdicts
    }
    # A module that holds its own average, as `model_ema.fc.weight` beside `model.fc.weight`, does not train that.
    parts = [key.partition(".") for key in rows]
    originals = {rest for top, _, rest in parts if not names_an_average(top)} | rows.keys()
    copies = {
        top + dot + rest for top, dot, rest in parts if "." in rest and rest in originals and names_an_average(top)
    }
    return Model(group.path, list(dict.fromkeys(row for key, row in rows.items() if key not in copies)), rows)


def _read_slots(
    ledger: Ledger, optimizers: Sequence[OptimizerState], weights: Sequence[StateDict], first: dict[str, str]
) -> None:
    matches = []
    if optimizers:
        models = [_model(ledger, group, first) for group in weights]
        matches = match_optimizers(ledger, optimizers, models)
        rows = {id(found.node): first[found.name] for group in weights for found in group.members.values()}
        matches = [_by_identity(optimizer, rows) or match for optimizer, match in zip(optimizers, matches, strict=True)]
    for optimizer, match in zip(optimizers, matches, strict=True):
        record_optimizer(ledger, optimizer, match.owners, match.evidence)

    likely = {row for match in matches for row in match.likely}
    choices = {id(rows): rows for match in matches for rows in match.choices.values()}
    possible: set[str] = set().union(*choices.values())
    # Where more weights of a shape could have slots than do, we know only how many of them train.
    doubtful_shapes = {ledger.shape(row) for row in possible - likely}
    sees_all_training = bool(matches) and all(match.likely for match in matches)
    for name in ledger.undecided(dict.fromkeys(first.values())):
        if name in possible:
            evidence = Evidence.ASSUMED if ledger.shape(name) in doubtful_shapes else Evidence.ORDER
            ledger.decide(name, Role.TRAINABLE if name in likely else Role.STATE, evidence)
        elif sees_all_training:
            ledger.decide(name, Role.STATE, Evidence.NO_SLOT)
        else:
            ledger.decide(name, Role.TRAINABLE, Evidence.ASSUMED)


def _by_identity(optimizer: OptimizerState, rows: dict[int, str]) -> Match | None:
    """An optimizer that was pickled whole refers to the parameters themselves."""
    keys: list[Node] = [param.key for param in optimizer.params if param.shape is not None]
    if not keys or not all(isinstance(key, Instance) and id(key) in rows for key in keys):
        return None
    return Match({key: {rows[id(key)]} for key in keys}, {rows[id(key)] for key in keys}, Evidence.SLOT_RECORD)
