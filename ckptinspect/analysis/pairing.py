"""Which variable on one side is which on the other."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ckptinspect.analysis.renames import Shapes, infer_rename, renamed
from ckptinspect.errors import CkptError
from ckptinspect.model.naming import SLASHES, VALUE_SUFFIX, Naming
from ckptinspect.model.plan import Item
from ckptinspect.model.roles import INFERENCE_ROLES
from ckptinspect.text import plural

# A key that is a position, such as `layers/dense_1/vars/0`, with the layer's class.
_POSITIONAL_KEY = re.compile(r"(?:^|/)(?P<kind>\w+?)(?:_\d+)?/vars/\d+$")
# The end of a key by which a loader finds a variable's place: in TensorFlow's object graph, or in a Keras model.
_PLACE = re.compile(rf"(?:{re.escape(VALUE_SUFFIX)}|/vars/\d+)$")


class Match(NamedTuple):
    """One variable, on each side."""

    ours: Item
    theirs: Item


class Pairing(NamedTuple):
    """The matches, and what is left on each side."""

    matches: list[Match]
    removed: list[Item]
    added: list[Item]


def pair_renamed(ours: list[Item], theirs: list[Item], rules: Sequence[str], where: str) -> Pairing:
    """The rules of `--rename` apply to our labels, or to our keys if that pairs more."""
    if not rules:
        return pair(ours, theirs)
    pairings = []
    errors = []
    for name_of in (_label, _key):
        try:
            pairings.append(pair(_with_renames(ours, list(map(name_of, ours)), rules, where), theirs))
        except CkptError as error:
            errors.append(error)
    if not pairings:
        raise errors[0]
    return max(pairings, key=lambda pairing: len(pairing.matches))


def _with_renames(items: list[Item], names: list[str], rules: Sequence[str], where: str) -> list[Item]:
    changes = zip(items, names, renamed(names, rules, where), strict=True)
    return [item if new == old else item._replace(name=new) for item, old, new in changes]


def under_other_keys(matches: list[Match]) -> list[Match]:
    """Those whose keys are places in a model, and differ. Empty if every weight has the same key on both sides."""
    moved = [match for match in matches if match.ours.name != match.theirs.name and not _is_renamed(match.ours)]
    moved = [match for match in moved if _PLACE.search(match.ours.name) and _PLACE.search(match.theirs.name)]
    return moved if any(match.ours.variable.role in INFERENCE_ROLES for match in moved) else []


def rule_for_keys(moved: list[Match], naming: Naming) -> str | None:
    """The one `--rename` rule that leads from each weight's key to its key on the other side."""
    weights = [match for match in moved if match.ours.variable.role in INFERENCE_ROLES]
    ours = {match.ours.name: match.ours.variable.shape for match in weights}
    theirs = {match.theirs.name: match.theirs.variable.shape for match in weights}
    rule = infer_rename(ours, theirs, naming)
    return rule if rule is not None and renamed(list(ours), [rule], "") == list(theirs) else None


def pair(ours: list[Item], theirs: list[Item]) -> Pairing:
    """By key, then by label, unless the layouts differ.

    A key such as `layers/dense/vars/0` is a position. With a layer put in front it names another layer's
    weight, so then labels go first.
    """
    if len(ours) == len(theirs) and all(map(_are_alike, ours, theirs)):
        return Pairing(list(map(Match, ours, theirs)), [], [])  # two steps of one run
    pairing = Pairing([], ours, theirs)
    if _have_one_layout(ours, theirs):
        return _pair_by_labels(_pair_by(pairing, _key, _key), [_label])
    return _pair_by(_pair_by_labels(pairing, [_chosen_name, _label]), _key, _key)


def _pair_by_labels(pairing: Pairing, ways: Sequence[Callable[[Item], str]]) -> Pairing:
    """A listing or an export from an earlier release has that release's labels.

    A former label can be another weight's label now, so the labels that pair the most go first.
    """
    steps = [(name_of, name_of) for name_of in ways]
    if any(item.former_label for item in (*pairing.removed, *pairing.added)):
        by_label = len(_pair_by(pairing, _label, _label).matches)
        for step in ((_former_label, _label), (_label, _former_label)):
            pairs_more = len(_pair_by(pairing, *step).matches) > by_label
            steps.insert(0 if pairs_more else len(steps), step)
    for our_name, their_name in steps:
        pairing = _pair_by(pairing, our_name, their_name)
    return pairing


def pair_by_a_rule(pairing: Pairing, naming: Naming) -> tuple[str | None, Pairing]:
    """The one `--rename` rule that explains most of what is left, if there is one, and the matches that it makes."""
    nothing_new = Pairing([], pairing.removed, pairing.added)
    same = _shapes([ours for ours, theirs in pairing.matches if _label(ours) == _label(theirs)])
    our_shapes = {**same, **_shapes(pairing.removed)}
    their_shapes = {**same, **_shapes(pairing.added)}
    weights = _shapes([item for item in pairing.removed if item.variable.role in INFERENCE_ROLES])
    if not weights:
        return None, nothing_new
    rule = infer_rename(our_shapes, their_shapes, naming) or infer_rename({**same, **weights}, their_shapes, naming)
    if rule is None:
        return None, nothing_new
    try:
        new_names = dict(zip(our_shapes, renamed(list(our_shapes), [rule], ""), strict=True))
    except CkptError:
        return None, nothing_new
    return rule, _pair_by(nothing_new, lambda item: new_names[_label(item)], _label)


def relabelling_warning(matches: list[Match]) -> list[str]:
    """Where both sides give a weight a label of its own, and the labels disagree."""
    relabelled = [match for match in matches if _is_relabelled(match)]
    if not relabelled:
        return []
    ours, theirs = relabelled[0]
    example = f"such as {ours.variable.label} and {theirs.variable.label}"
    return [f"Paired by key, although the labels differ: {plural(len(relabelled), 'weight')}, {example}."]


def _is_relabelled(match: Match) -> bool:
    key = match.ours.name
    if key != match.theirs.name or match.ours.variable.role not in INFERENCE_ROLES:
        return False
    ours, theirs = match
    if ours.label in (theirs.label, theirs.former_label) or theirs.label == ours.former_label:
        return False
    return _has_own_label(ours) and _has_own_label(theirs)


def _has_own_label(item: Item) -> bool:
    return item.variable.name not in (item.label, item.label + VALUE_SUFFIX)


def _pair_by(pairing: Pairing, our_name: Callable[[Item], str], their_name: Callable[[Item], str]) -> Pairing:
    """Adds the matches among what is left."""
    waiting = {their_name(item): item for item in pairing.added}
    matches = list(pairing.matches)
    removed = []
    for item in pairing.removed:
        partner = waiting.pop(our_name(item), None)
        if partner is None:
            removed.append(item)
        else:
            matches.append(Match(item, partner))
    taken = {match.theirs.variable.name for match in matches}
    return Pairing(matches, removed, [item for item in pairing.added if item.variable.name not in taken])


def _are_alike(ours: Item, theirs: Item) -> bool:
    if ours.name != theirs.name:
        return False
    return ours.variable.shape == theirs.variable.shape and ours.variable.role is theirs.variable.role


def _have_one_layout(ours: list[Item], theirs: list[Item]) -> bool:
    """Whether the weights have the same keys, and no key has two shapes."""

    def weight_keys(items: list[Item]) -> set[str]:
        return {item.name for item in items if item.variable.role in INFERENCE_ROLES}

    their_shapes = {item.name: item.variable.shape for item in theirs}
    shapes_agree = all(their_shapes.get(item.name, item.variable.shape) == item.variable.shape for item in ours)
    return shapes_agree and weight_keys(ours) == weight_keys(theirs)


def _shapes(items: list[Item]) -> Shapes:
    return {_label(item): item.variable.shape for item in items}


def _is_renamed(item: Item) -> bool:
    return item.name != item.variable.name


def _key(item: Item) -> str:
    return item.name


def _label(item: Item) -> str:
    return item.name if _is_renamed(item) else item.label.removesuffix(":0")


def _former_label(item: Item) -> str:
    if _is_renamed(item) or not item.former_label:
        return _label(item)
    return item.former_label.removesuffix(":0")


def _chosen_name(item: Item) -> str:
    """The label, or the place of a layer that Keras named: it counts `dense_2` across all models of a process."""
    variable = item.variable
    if _is_renamed(item) or not _has_own_label(item):
        return _label(item)
    key = variable.slot_of or variable.name
    position = _POSITIONAL_KEY.search(key)
    if position and re.sub(r"_\d+$", "", SLASHES.leaf_of(variable.scope)) == position["kind"]:
        return f"{key}/{SLASHES.leaf_of(variable.label)}"
    return _label(item)
