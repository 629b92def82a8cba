"""The plan that `strip`, `export`, `freeze` and `diff` share: select, use averages, rename."""

from collections.abc import Iterable, Sequence

from ckptinspect.analysis.renames import renamed
from ckptinspect.classify.resemblance import resembles
from ckptinspect.errors import CkptError
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.plan import Item
from ckptinspect.model.roles import INFERENCE_ROLES, Role
from ckptinspect.model.variable import Variable
from ckptinspect.text import plural

# The choices for `ema` under which the averages themselves are left out.
WITHOUT_AVERAGES = ("use", "drop")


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
    averages = averages_by_owner(checkpoint, exclude) if ema == "use" else {}
    variables = list(chosen)
    if ema in WITHOUT_AVERAGES:
        variables = [variable for variable in variables if variable.role is not Role.AVERAGE]
    labels = [checkpoint.naming.tidy(variable.label) for variable in variables]
    if not by_label:
        names = [variable.name for variable in variables]
    elif len(set(labels)) == len(labels):
        names = labels
    else:
        names = [variable.label for variable in variables]
    names = renamed(names, rename, checkpoint.path)
    return [
        Item(name, averages.get(variable.name, variable.name), variable, label)
        for name, variable, label in zip(names, variables, labels, strict=True)
    ]


def averages_by_owner(checkpoint: Checkpoint, exclude: Sequence[str] = ()) -> dict[str, str]:
    """The key of each weight's average, by the weight's key."""
    if not checkpoint.rows_with_role(Role.AVERAGE):
        raise CkptError("holds no moving averages that we can tell", where=checkpoint.path, hint="Drop --ema use.")
    found: dict[str, str] = {}
    for average in checkpoint.select(roles=[Role.AVERAGE], exclude=exclude):
        owner = checkpoint.by_name.get(average.slot_of or "")
        if owner is None or not _have_one_type(owner, average):
            cause = f"nothing tells which weight {average.label} averages"
            raise CkptError(cause, where=checkpoint.path, hint="Drop --ema use.")
        if average.evidence is Evidence.ORDER:
            _check_owner(checkpoint, average, owner)
        first = found.setdefault(owner.name, average.name)
        if first != average.name and not _is_wrappers_copy(first, average.name):
            cause = f"{owner.label} has two averages, {first} and {average.name}"
            raise CkptError(cause, where=checkpoint.path, hint="Leave one out with --exclude.")
    return found


def _have_one_type(one: Variable, other: Variable) -> bool:
    return one.dtype == other.dtype and one.shape == other.shape


def _check_owner(checkpoint: Checkpoint, average: Variable, owner: Variable) -> None:
    """Order alone can mix up layers of one shape. A matrix lies close to its own average, and to no other."""
    source = checkpoint.source
    if len(average.shape) < 2 or resembles(source, average.name, owner.name) is not False:
        return
    for other in checkpoint.with_role(*INFERENCE_ROLES):
        if _have_one_type(other, owner) and resembles(source, average.name, other.name):
            raise CkptError(
                f"{average.name} averages {owner.label} by its place, and {other.label} by its values",
                where=checkpoint.path,
                hint="Load the model, and call optimizer.finalize_variable_values instead.",
            )


def _is_wrappers_copy(one: str, other: str) -> bool:
    """A loss-scale wrapper stores its inner optimizer's state twice."""
    return ("inner_optimizer" in one) != ("inner_optimizer" in other)


def averages_warning(checkpoint: Checkpoint, ema: str | None) -> list[str]:
    count = len(checkpoint.rows_with_role(Role.AVERAGE))
    if ema is not None or not count:
        return []
    advice = "Pass --ema use to take them, or --ema drop to take the raw weights."
    return [f"It holds {plural(count, 'moving average')}, which may be the weights to serve. {advice}"]
