"""The call that compares two checkpoints."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ckptinspect.api.arguments import (
    CheckpointOrPath,
    Strings,
    opened,
    require_choice,
)
from ckptinspect.choices import DiffOrder, Ema
from ckptinspect.errors import CkptError
from ckptinspect.model.selector import as_list, filters_of
from ckptinspect.progress import Progress
from ckptinspect.storage.changes import unchanged

if TYPE_CHECKING:
    from ckptinspect.api.results import Difference


def diff(
    a: CheckpointOrPath,
    b: CheckpointOrPath,
    *,
    values: bool = False,
    atol: float = 0.0,
    rtol: float = 0.0,
    ignore_dtype: bool = False,
    sort: DiffOrder = "name",
    ema: Ema | None = None,
    rename: Strings = (),
    sets: Strings = (),
    roles: Strings = (),
    include: Strings = (),
    exclude: Strings = (),
    progress: Progress | None = None,
    step: int | tuple[int | None, int | None] | None = None,
) -> Difference:
    """Compare two checkpoints, from `a` to `b`.

    Args:
        a: A `Checkpoint` or a path. A `.meta` or a graph with variables stands for what it will restore.
        b: The other side, in any of the same forms.
        values: Compare the values too, and not only names, shapes and dtypes. A quantized weight is compared by its
            real values, and its scales count as a part of it.
        atol: The absolute tolerance. Values count as equal within `atol + rtol * abs(b)`. Implies `values`.
        rtol: The relative tolerance. Implies `values`.
        ignore_dtype: Let a cast or quantized variable pass if its values are within the tolerances. Implies `values`.
        sort: The order of `changed`. `"change"` implies `values`, and goes by `relative_norm` from the largest down,
            after the changes that involve NaN or Inf and those that have no such measure.
        ema: On each side that has moving averages, `"use"` them in place of their weights or `"drop"` them.
        rename: Rules `OLD=NEW` for the names of `a`. OLD is a prefix or a regular expression.
        sets: Only the variables in these sets, such as `"inference"`.
        roles: Only the variables with these roles, such as `"trainable"`.
        include: Only the variables whose key or label matches one of these globs.
        exclude: Leave out the variables whose key or label matches one of these globs.
        progress: Called with the bytes done and the total.
        step: The step to take from both runs, or a pair with one for each side. Use None for a side that is not a run.

    Returns:
        A `Difference`, whose `equal` is the verdict.

    Raises:
        CkptError: A side cannot be opened, or there is nothing to compare.

    Example:
        difference = diff("fixtures/run", "fixtures/run", step=(50, 100), values=True)
        print(len(difference.changed), "variables changed")
    """
    from ckptinspect.analysis.difference import Comparison, by_size_of_change, with_averages_note
    from ckptinspect.analysis.difference_layout import have_one_layout, no_difference
    from ckptinspect.discovery.graph_files import scan_side

    require_choice(ema, Ema, "choice for ema")
    require_choice(sort, DiffOrder, "order")
    if not (atol >= 0 and rtol >= 0):  # this way round, NaN fails too
        raise CkptError("atol and rtol must be 0 or more.")
    filters = filters_of(sets, roles, include, exclude)
    values = bool(values or atol or rtol or ignore_dtype or sort == "change")
    steps = step if isinstance(step, tuple | list) else (step, step)
    if len(steps) != 2:
        raise CkptError("`step` must be one number, or a pair with one for each side.")
    with opened(a, steps[0], scan_side) as first, opened(b, steps[1], scan_side) as second:

        def paired(ema: Ema | None) -> Comparison:
            comparison = Comparison(first, second, ema, as_list(rename), values=values)
            if any(filters):
                comparison.narrow(filters)
            return comparison

        def measured(ema: Ema | None, progress: Progress | None) -> Difference:
            return paired(ema).of_values(atol, rtol, progress, ignore_dtype=ignore_dtype)

        if not values:
            has_options = ema or rename or any(filters)
            if not has_options and have_one_layout(first, second):
                return no_difference(first, second)
            return paired(ema).of_structure()
        with unchanged(first.source.inputs + second.source.inputs):
            difference = measured(ema, progress)
            if sort == "change":
                difference = by_size_of_change(difference)
            if ema is not None:
                return difference
            return with_averages_note(difference, first, second, lambda: measured("use", None))
