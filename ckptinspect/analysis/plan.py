"""The plan that `strip`, `export`, `freeze` and `diff` share: select, use averages, rename."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ckptinspect.classify.positional import resembles
from ckptinspect.errors import CkptError
from ckptinspect.formats.bundle import VALUE_SUFFIX
from ckptinspect.model import INFERENCE_ROLES, Checkpoint, Role, Variable
from ckptinspect.text import plural, some_of, suggestion

EMA_CHOICES = ("keep", "use", "drop")


class Item(NamedTuple):
    """`variable` goes out as `name`, with the values stored under `key`: its own, or its average's."""

    name: str
    key: str
    variable: Variable


def plan(
    checkpoint: Checkpoint,
    chosen: Iterable[Variable],
    *,
    ema: str | None = None,
    rename: Sequence[str] = (),
    by_label: bool = False,
    exclude: Sequence[str] = (),
) -> list[Item]:
    """Averages that match `exclude` are not used."""
    if ema not in (None, *EMA_CHOICES):
        raise CkptError(f"'{ema}' is no choice for ema. The choices are {some_of(EMA_CHOICES)}.")
    averages = averages_by_owner(checkpoint, exclude) if ema == "use" else {}
    variables = [v for v in chosen if v.role is not Role.AVERAGE or ema not in ("use", "drop")]
    names = [word_for(v) if by_label else v.name for v in variables]
    if by_label and len(set(names)) < len(names):
        names = [v.label for v in variables]
    names = renamed(names, rename, checkpoint.path)
    return [Item(name, averages.get(v.name, v.name), v) for name, v in zip(names, variables, strict=True)]


def word_for(variable: Variable) -> str:
    """Its label, without the ending that every key of an object-based checkpoint has."""
    return variable.label.removesuffix(VALUE_SUFFIX)


def averages_by_owner(checkpoint: Checkpoint, exclude: Sequence[str] = ()) -> dict[str, str]:
    found: dict[str, str] = {}
    for average in checkpoint.select(roles=[Role.AVERAGE], exclude=exclude):
        owner = checkpoint.by_name.get(average.slot_of or "")
        if owner is None or (owner.dtype, owner.shape) != (average.dtype, average.shape):
            raise CkptError(f"{checkpoint.path}: nothing tells which weight {average.label} averages. Drop --ema use.")
        if average.evidence == "order":
            _check_owner(checkpoint, average, owner)
        if (other := found.setdefault(owner.name, average.name)) != average.name and not _is_copy(other, average.name):
            raise CkptError(
                f"{checkpoint.path}: {owner.label} has two averages, {other} and {average.name}. "
                "Leave one out with --exclude."
            )
    if not checkpoint.with_role(Role.AVERAGE):
        raise CkptError(f"{checkpoint.path}: holds no moving averages that we can tell. Drop --ema use.")
    return found


def _check_owner(checkpoint: Checkpoint, average: Variable, owner: Variable) -> None:
    """Order alone can mix up layers of one shape. A matrix lies close to its own average, and to no other."""
    source = checkpoint.source
    if average.shape[1:] and resembles(source, average.name, owner.name) is False:
        for other in checkpoint.with_role(*INFERENCE_ROLES):
            if (
                other.shape == owner.shape
                and other.dtype == owner.dtype
                and resembles(source, average.name, other.name)
            ):
                raise CkptError(
                    f"{checkpoint.path}: {average.name} averages {owner.label} by its place, and {other.label} by its "
                    "values. Load the model, and call optimizer.finalize_variable_values instead."
                )


def _is_copy(one: str, other: str) -> bool:
    """A loss-scale wrapper stores its inner optimizer's state twice."""
    return ("inner_optimizer" in one) != ("inner_optimizer" in other)


def averages_warning(checkpoint: Checkpoint, ema: str | None) -> list[str]:
    count = len(checkpoint.with_role(Role.AVERAGE)) if ema is None else 0
    advice = "Pass --ema use to take them, or --ema drop to take the raw weights."
    return [f"It holds {plural(count, 'moving average')}, which may be the weights to serve. {advice}"] * bool(count)


def renamed(names: Sequence[str], rules: Sequence[str], where: str) -> list[str]:
    """Each name under the first rule that fits it. A rule that fits none, and a clash, are errors."""
    if not rules:
        return list(names)
    renamers = [_renamer(rule, names, where) for rule in rules]
    result = [next((new for rename in renamers if (new := rename(name)) is not None), name) for name in names]
    taken: dict[str, str] = {}
    for old, new in zip(names, result, strict=True):
        if not new:
            raise CkptError(f"{where}: renaming leaves {old} with no name. Change the rule.")
        if taken.setdefault(new, old) != old:
            raise CkptError(f"{where}: renaming makes {taken[new]} and {old} clash as {new}. Change the rule.")
    return result


def _renamer(rule: str, names: Sequence[str], where: str) -> Callable[[str], str | None]:
    """OLD is a prefix if some name starts with it, and otherwise a regular expression."""
    old, equals, new = rule.rpartition("=")
    if not equals:
        raise CkptError(f"--rename takes OLD=NEW, not '{rule}'.")
    if any(name.startswith(old) for name in names):
        return lambda name: new + name[len(old) :] if name.startswith(old) else None
    try:
        pattern = re.compile(old)
        pattern.sub(new, "")
    except (re.error, IndexError) as error:
        raise CkptError(f"--rename '{rule}': starts no name, and is no regular expression ({error}).") from None
    if not any(map(pattern.search, names)):
        raise CkptError(f"{where}: --rename '{rule}' matches no name.{suggestion(old, names)}")
    return lambda name: pattern.sub(new, name, count=1) if pattern.search(name) else None
