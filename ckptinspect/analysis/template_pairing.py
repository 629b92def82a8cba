"""Which weight of a checkpoint goes where in a template. Unlike `diff`, it pairs nothing that could be another way."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence, Set
from enum import StrEnum
from typing import NamedTuple, TypeVar

from ckptinspect.analysis.renames import renamed_by
from ckptinspect.analysis.template_names import Parts, Weight, families, parts_of, shifted_families, stem
from ckptinspect.errors import CkptError
from ckptinspect.model.plan import Item

_T = TypeVar("_T")
# The weights that share a scope.
Layer = list[Weight]


class PairedBy(StrEnum):
    """Why two weights were taken to be the same one."""

    RENAME = "rename"
    LABEL = "label"
    # The only layer with these shapes, or the only one that also has this name apart from its numbers.
    SHAPE = "shape"


class Pair(NamedTuple):
    """`ours` is the checkpoint's weight, and `theirs` the template's."""

    ours: Weight
    theirs: Weight
    by: PairedBy


class Pairing(NamedTuple):
    """The pairs, and what is left on each side."""

    pairs: list[Pair]
    ours: list[Weight]
    theirs: list[Weight]

    def plus(self, pairs: Iterable[Pair]) -> "Pairing":
        pairs = list(pairs)
        our_keys = {pair.ours.key for pair in pairs}
        their_keys = {pair.theirs.key for pair in pairs}
        return Pairing(
            self.pairs + pairs,
            [weight for weight in self.ours if weight.key not in our_keys],
            [weight for weight in self.theirs if weight.key not in their_keys],
        )


class Side(NamedTuple):
    """The weights of one file, and the keys of those that `--exclude` names."""

    items: Sequence[Item]
    excluded: Set[str]


def pair_with_template(source: Side, template: Side, rules: Sequence[str], where: str) -> Pairing:
    """The shapes of a pair that a label or a rule made may still differ."""
    all_theirs = [Weight(item, item.label) for item in template.items]
    theirs = [weight for weight in all_theirs if weight.key not in template.excluded]
    all_ours, wishes = _apply_rules([Weight(item, item.label) for item in source.items], theirs, rules, where)
    ours = [weight for weight in all_ours if weight.key not in source.excluded]
    shifted = shifted_families((all_ours, all_theirs), (ours, theirs))

    def is_reliable(parts: Parts) -> bool:
        return shifted.isdisjoint(families(parts))

    pairing = Pairing([], ours, theirs).plus(pair for pair in wishes if pair.ours.key not in source.excluded)
    pairing = pairing.plus(
        Pair(one[0], other[0], PairedBy.LABEL)
        for one, other in grouped(pairing.ours, pairing.theirs, lambda weight: weight.parts)
        if len(one) == len(other) == 1 and is_reliable(one[0].parts)
    )

    def weights_of(layers: Iterable[tuple[Layer, Layer]], by: PairedBy) -> list[Pair]:
        return [pair for one, other in layers for pair in _pair_inside(one, other, shifted, by)]

    # One file may name the model around a layer, or the cell inside it, where the other does not.
    named = [match for group in layers_by_shapes(pairing) for match in _only_matches(*group, frozenset())]
    named = [match for match in named if is_reliable(min(map(_scope, match), key=len))]
    pairing = pairing.plus(weights_of(named, PairedBy.LABEL))

    forced = []
    for our_layers, their_layers in layers_by_shapes(pairing):
        if len(our_layers) == len(their_layers) == 1:
            forced.append((our_layers[0], their_layers[0]))
            continue
        matches = _only_matches(our_layers, their_layers, shifted)
        # A layer that is left over could be the true partner of any of these.
        if len(matches) == len(our_layers) == len(their_layers):
            forced += matches
    return pairing.plus(weights_of(forced, PairedBy.SHAPE))


def layers_by_shapes(pairing: Pairing) -> list[tuple[list[Layer], list[Layer]]]:
    """The layers that are left, in groups whose weights have the same shapes."""
    scopes = grouped(pairing.ours, pairing.theirs, lambda weight: weight.parts[:-1])
    ours = [layer for layer, _ in scopes if layer]
    theirs = [layer for _, layer in scopes if layer]
    return grouped(ours, theirs, lambda layer: tuple(sorted(weight.shape for weight in layer)))


def grouped(ours: Iterable[_T], theirs: Iterable[_T], key: Callable[[_T], Hashable]) -> list[tuple[list[_T], list[_T]]]:
    groups: dict[Hashable, tuple[list[_T], list[_T]]] = defaultdict(lambda: ([], []))
    for side, members in enumerate((ours, theirs)):
        for member in members:
            groups[key(member)][side].append(member)
    return list(groups.values())


def _apply_rules(
    ours: list[Weight], theirs: list[Weight], rules: Sequence[str], where: str
) -> tuple[list[Weight], list[Pair]]:
    """Our weights with their new labels, and the pairs that the rules spell out. The first rule that fits counts."""
    targets = {weight.key: weight for weight in theirs} | {weight.label: weight for weight in theirs}
    weights = list(ours)
    done = set()
    pairs: dict[str, Pair] = {}
    for rule in rules:
        for index, (old, new) in _changes(ours, rule, targets.keys(), where).items():
            if index in done:
                continue
            done.add(index)
            target = targets.get(new)
            if target is not None and (old != ours[index].label or _chooses_numbers(rule, old, new)):
                first = pairs.setdefault(target.key, Pair(ours[index], target, PairedBy.RENAME)).ours
                if first.key != ours[index].key:
                    cause = f"renaming gives {first.label} and {ours[index].label} the same name, {new}"
                    raise CkptError(cause, where=where, hint="Change the --rename rule.")
            elif old == ours[index].label:
                weights[index] = ours[index]._replace(label=new)
    return weights, list(pairs.values())


def _changes(ours: list[Weight], rule: str, targets: Set[str], where: str) -> dict[int, tuple[str, str]]:
    """The old and new name of each weight that the rule fits: by label, or by key if that finds more partners."""
    attempts = []
    errors = []
    for names in ([weight.label for weight in ours], [weight.key for weight in ours]):
        try:
            changes = enumerate(zip(names, renamed_by(rule, names, where), strict=True))
            attempts.append({index: (old, new) for index, (old, new) in changes if new is not None})
        except CkptError as error:
            errors.append(error)
    if not attempts:
        raise errors[0]
    return max(attempts, key=lambda attempt: sum(new in targets for _, new in attempt.values()))


def _chooses_numbers(rule: str, old: str, new: str) -> bool:
    """A rule such as `module.=` only moves a scope, and says nothing about which `dense_1` is which."""
    untouched = set(parts_of(old)) - set(parts_of(rule.rpartition("=")[2]))
    scope = parts_of(new)[:-1]
    numbered = [part for part in scope if stem(part) != part]
    return untouched.isdisjoint(numbered) and (not scope or not untouched.issuperset(scope))


def _pair_inside(ours: Layer, theirs: Layer, shifted: Set[str], by: PairedBy) -> list[Pair]:
    """Batch norm's vectors share a shape, so names go first."""
    pairing = Pairing([], ours, theirs).plus(
        Pair(one[0], other[0], by)
        for one, other in grouped(ours, theirs, lambda weight: (weight.parts[-1], weight.shape))
        if len(one) == len(other) == 1 and families(one[0].parts)[-1] not in shifted
    )
    return pairing.pairs + [
        Pair(one[0], other[0], PairedBy.SHAPE)
        for one, other in grouped(pairing.ours, pairing.theirs, lambda weight: weight.shape)
        if len(one) == len(other) == 1 and _may_be_one_kind(one[0].parts[-1], other[0].parts[-1])
    ]


def _may_be_one_kind(one: str, other: str) -> bool:
    """`depthwise_kernel` may be `kernel`. `gamma` is not `beta`, and a square `weight` is a `kernel` transposed."""
    short, long = sorted((stem(one), stem(other)), key=len)
    return not short or long == short or long.endswith(f"_{short}")


def _only_matches(ours: list[Layer], theirs: list[Layer], ignored: Set[str]) -> list[tuple[Layer, Layer]]:
    """The layers whose names fit each other and no other, apart from the numbers of the `ignored` families."""
    our_layers = _by_name(ours, ignored)
    their_layers = _by_name(theirs, ignored)
    found = set(_nested(our_layers, their_layers))
    found.update((one, other) for other, one in _nested(their_layers, our_layers))
    our_counts = Counter(one for one, _ in found)
    their_counts = Counter(other for _, other in found)
    partners = {one: other for one, other in found if our_counts[one] == 1 and their_counts[other] == 1}
    alike = [(layers, their_layers[partners[name]]) for name, layers in our_layers.items() if name in partners]
    return [(one[0], other[0]) for one, other in alike if len(one) == len(other) == 1]


def _by_name(layers: list[Layer], ignored: Set[str]) -> dict[Parts, list[Layer]]:
    found = defaultdict(list)
    for layer in layers:
        found[_without(ignored, _scope(layer))].append(layer)
    return found


def _scope(layer: Layer) -> Parts:
    return layer[0].parts[:-1]


def _without(shifted: Set[str], parts: Parts) -> Parts:
    return tuple(family if family in shifted else part for part, family in zip(parts, families(parts), strict=True))


def _nested(shorter: Collection[Parts], longer: Iterable[Parts]) -> Iterator[tuple[Parts, Parts]]:
    """Each pair in which the second name has every part of the first, in order. No name is tried against them all."""
    beginnings = {name[:end] for name in shorter for end in range(1, len(name) + 1)}
    for name in longer:
        reached: set[Parts] = {()}
        for part in name:
            reached |= beginnings.intersection([(*beginning, part) for beginning in reached])
        yield from ((short, name) for short in reached if short and short in shorter)
