"""The plan that `strip`, `export`, `freeze` and `diff` share: select, use averages, rename."""

from collections.abc import Iterable, Sequence

from ckptinspect.analysis.averages import averages_by_owner
from ckptinspect.analysis.renames import renamed
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.plan import Item
from ckptinspect.model.roles import Role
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
    tidy = checkpoint.naming.tidy
    labels = [tidy(variable.label) for variable in variables]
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


def averages_warning(checkpoint: Checkpoint, ema: str | None) -> list[str]:
    count = len(checkpoint.rows_with_role(Role.AVERAGE))
    if ema is not None or not count:
        return []
    advice = "Pass --ema use to use the averages, or --ema drop to use the raw weights."
    return [
        f"The checkpoint has {plural(count, 'moving average')}, which may be the weights that you want to deploy. "
        f"{advice}"
    ]
