"""Roles, owners and labels, from the keys of the dict that was saved."""

import re
from collections import defaultdict
from collections.abc import Mapping

from ckptinspect.classify.ledger import Ledger
from ckptinspect.formats.key_paths import shared_start
from ckptinspect.formats.torch.optimizer_state import COUNTERS, weight_shape
from ckptinspect.formats.torch.state_dicts import AVERAGED_COUNT, names_an_average
from ckptinspect.formats.torch_distributed.metadata import KeyPath
from ckptinspect.formats.torch_distributed.optimizers import Optimizer, find_optimizers, given_names, name_of
from ckptinspect.formats.torch_distributed.source import DistributedSource
from ckptinspect.model.dtypes import Shape
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role
from ckptinspect.model.style import Style

_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
_PROGRESS_KEY = re.compile(r"(?i)(?:^|_)(?:rng|random_states?|schedulers?|scaler|dataloader|train_state)(?:_|$)")
_COUNTER_KEY = re.compile(r"(?i)(?:^|_)(?:steps?|epochs?|iter|iterations?|loss|n_averaged)(?:_|$)")


def read_state(source: DistributedSource, ledger: Ledger) -> None:
    ledger.decide_style(Style.PYTORCH)
    optimizers = find_optimizers(source)
    in_optimizers: set[str] = set()
    for optimizer in optimizers:
        for tensors in (*optimizer.groups.values(), *optimizer.state.values()):
            in_optimizers.update(tensors.values())
    paths = {name: source.metadata.paths[name] for name in source.entries.names if name not in in_optimizers}
    _read_bookkeeping(ledger, paths)
    _read_averages(ledger, {name: paths[name] for name in ledger.undecided(paths)})
    weights = {name: paths[name] for name in ledger.undecided(paths)}
    ledger.weights.update(weights)
    for name in weights:
        if name.rpartition(".")[2] in _STATISTICS:
            ledger.decide(name, Role.STATE, Evidence.KEY)
    places = _places_by_key(weights)
    unowned: set[Shape | None] = set()
    for optimizer in optimizers:
        unowned |= _read_optimizer(source, ledger, optimizer, places)
    # These may be the weights whose slots found no owner, so the lack of a slot says nothing about them.
    for name in ledger.undecided(weights):
        if ledger.can_train(name) and (None in unowned or ledger.shape(name) in unowned):
            ledger.decide(name, Role.TRAINABLE, Evidence.ASSUMED)
    _label_weights(ledger, weights)


def _dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))


def _read_bookkeeping(ledger: Ledger, paths: Mapping[str, KeyPath]) -> None:
    """A dict with a dotted key is a model's, and all that it holds belongs to the model."""
    models = {path[:-1] for path in paths.values() if "." in str(path[-1])}
    for name, path in paths.items():
        could_be_weight = ledger.can_train(name) and not ledger.is_scalar(name)
        if could_be_weight or path[:-1] in models:
            continue
        is_counter = ledger.is_scalar(name) and _COUNTER_KEY.search(str(path[-1]))
        if is_counter or any(_PROGRESS_KEY.search(str(key)) for key in path):
            ledger.decide(name, Role.BOOKKEEPING, Evidence.NAME)


def _places_by_key(paths: Mapping[str, KeyPath]) -> dict[str, dict[KeyPath, str]]:
    """By each key that a `state_dict` could know a tensor by: the place of that dict, and the tensor."""
    places: dict[str, dict[KeyPath, str]] = defaultdict(dict)
    for name, path in paths.items():
        for depth in range(len(path)):
            places[_dotted(path[depth:])][path[:depth]] = name
    return places


def _owners_by_name(
    ledger: Ledger, shapes: Mapping[str, Shape | None], places: Mapping[str, Mapping[KeyPath, str]]
) -> dict[str, str]:
    """The tensors with these keys and shapes in the dict that has most of them. Nothing if two have as many."""
    dicts: dict[KeyPath, dict[str, str]] = defaultdict(dict)
    for key, shape in shapes.items():
        for place, name in places.get(key, {}).items():
            if shape is None or shape == ledger.shape(name):
                dicts[place][key] = name
    best = sorted(dicts.values(), key=len, reverse=True)
    is_clear = len(best) == 1 or (len(best) > 1 and len(best[0]) > len(best[1]))
    return best[0] if is_clear else {}


def _read_averages(ledger: Ledger, paths: Mapping[str, KeyPath]) -> None:
    """A dict that is named like an average is one only if all of it mirrors another dict."""
    copies: dict[KeyPath, dict[str, str]] = defaultdict(dict)
    others = {}
    for name, path in paths.items():
        if any(names_an_average(str(key)) for key in path[:-1]):
            copies[path[:-1]][str(path[-1])] = name
        else:
            others[name] = path
    places = _places_by_key(others) if copies else {}
    for tensors in copies.values():
        # `AveragedModel` wraps the model, and counts its updates.
        counter = tensors.pop(AVERAGED_COUNT, None)
        keys = {name: key.removeprefix("module.") if counter else key for key, name in tensors.items()}
        owners = _owners_by_name(ledger, {key: ledger.shape(name) for name, key in keys.items()}, places)
        if owners and all(key in owners for key in keys.values()):
            for name, key in keys.items():
                ledger.attach(name, owners[key], Evidence.NAME, "average", Role.AVERAGE)
            if counter:
                ledger.decide(counter, Role.BOOKKEEPING, Evidence.NAME)


def _read_optimizer(
    source: DistributedSource, ledger: Ledger, optimizer: Optimizer, places: Mapping[str, Mapping[KeyPath, str]]
) -> set[Shape | None]:
    """Returns the shapes of the weights that it trains and that were not found."""
    kind = name_of(source, optimizer)
    ledger.add_optimizer(kind)
    ledger.slots_are_known = True
    shapes = {
        key: weight_shape({slot: ledger.shape(name) for slot, name in slots.items() if slot not in COUNTERS})
        for key, slots in optimizer.state.items()
    }
    evidence = Evidence.SLOT_RECORD
    if not optimizer.is_numbered:
        owners = _owners_by_name(ledger, shapes, places)
    elif names := given_names(source, optimizer):
        found = _owners_by_name(ledger, {text: shapes.get(key) for key, text in names.items()}, places)
        owners = {key: found[text] for key, text in names.items() if text in found}
    else:
        owners = _owners_by_shape(ledger, shapes, is_in_order=source.keeps_order and len(optimizer.groups) == 1)
        evidence = Evidence.ORDER
    # L-BFGS keeps the state of all weights under the first.
    if kind == "lbfgs":
        owners = {}
    for group in optimizer.groups.values():
        for name in group.values():
            if name in ledger.entries:
                ledger.decide(name, Role.OPTIMIZER, Evidence.SLOT_RECORD)
    for key, slots in optimizer.state.items():
        for slot, name in slots.items():
            if slot in COUNTERS:
                ledger.decide(name, Role.OPTIMIZER, Evidence.SLOT_RECORD)
            elif key in owners:
                ledger.attach(name, owners[key], evidence, slot)
            else:
                ledger.attach(name, None, Evidence.SLOT_RECORD, slot)
                ledger.scopes[name] = ""
    return {shape for key, shape in shapes.items() if key not in owners}


def _owners_by_shape(ledger: Ledger, shapes: Mapping[str, Shape | None], *, is_in_order: bool) -> dict[str, str]:
    """For numbered weights. Where several have one shape, all must be trained, and their order must be known."""
    weights = defaultdict(list)
    for name in ledger.entries.names:
        if name in ledger.weights and ledger.can_train(name) and ledger.role(name) is not Role.STATE:
            weights[ledger.shape(name)].append(name)
    keys = defaultdict(list)
    for key in sorted(shapes, key=int):
        keys[shapes[key]].append(key)
    owners: dict[str, str] = {}
    for shape, names in weights.items():
        if len(keys[shape]) == len(names) and (is_in_order or len(names) == 1):
            owners.update(zip(keys[shape], names, strict=True))
    return owners


def _label_weights(ledger: Ledger, weights: Mapping[str, KeyPath]) -> None:
    """Call each weight what `load_state_dict` calls it. Several models keep the keys that tell them apart."""
    models = {path[:-1] for path in weights.values() if "." in str(path[-1])}
    top = shared_start(models or {path[:-1] for path in weights.values()})
    labels = {
        name: _dotted(path[len(top) :]) if path[:-1][: len(top)] == top else name for name, path in weights.items()
    }
    if top and len(set(labels.values())) == len(labels):
        ledger.labels.update({name: label for name, label in labels.items() if label != name})
