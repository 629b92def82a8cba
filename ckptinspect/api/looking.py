"""The calls that describe checkpoints."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ckptinspect.api.arguments import (
    CheckpointOrPath,
    Strings,
    as_path,
    opened,
    refuse_step,
    require_choice,
    require_positive,
)
from ckptinspect.choices import DiffOrder, Ema, Grouping, NodeGrouping
from ckptinspect.errors import CkptError
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.selector import as_list, filters_of
from ckptinspect.progress import Progress
from ckptinspect.storage.changes import unchanged
from ckptinspect.storage.location import PathLike

if TYPE_CHECKING:
    from ckptinspect.analysis.stats import Stats
    from ckptinspect.api.results import Difference, GraphSummary, Sizes, Tensor, Usage


def size(
    checkpoint: CheckpointOrPath = ".",
    *,
    by: Grouping | None = None,
    depth: int | None = None,
    top: int | None = None,
    sets: Strings = (),
    roles: Strings = (),
    include: Strings = (),
    exclude: Strings = (),
    step: int | None = None,
) -> Sizes:
    """Explain a checkpoint's size: its sets, the optimizer's cost, and its files.

    Args:
        checkpoint: A `Checkpoint`, or a path for `scan`.
        by: Also break the size down into groups, which sum to the `global` set.
        depth: The levels of scope to keep with `by="scope"`. Default: down to where the model branches.
        top: Keep this many groups, and add up the others in one more.
        sets, roles, include, exclude: Narrow the sets and the groups, as in `Checkpoint.select`.
        step: The step to take, if the path is a run.

    Raises:
        CkptError: The checkpoint cannot be opened, or an argument is invalid.

    Example:
        for group in size("runs/bert", by="scope", top=5).groups:
            print(group.key, group.bytes)
    """
    from ckptinspect.analysis.sizes import measure

    require_choice(by, Grouping, "grouping")
    require_positive(depth=depth, top=top)
    filters = filters_of(sets, roles, include, exclude)
    with opened(checkpoint, step) as scanned:
        return measure(scanned, filters, by, depth, top)


def show(checkpoint: CheckpointOrPath, name: str, *, all_values: bool = False, step: int | None = None) -> list[Tensor]:
    """Describe tensors: their slots, statistics, histogram and values.

    Args:
        checkpoint: A `Checkpoint`, or a path for `scan`.
        name: A key, a label or a glob. With a NumPy index at its end, only that slice is read and described.
        all_values: Return every value. By default a large tensor gives only the ends of each axis.
        step: The step to take, if the path is a run.

    Returns:
        A `Tensor` for each match. A damaged one has an `error` in place of values.

    Raises:
        NotFoundError: `name` matches nothing.

    Example:
        (corner,) = show("model.ckpt", "fc1/weights[:2, :4]")
    """
    from ckptinspect.analysis.tensor_details import describe_tensors

    with opened(checkpoint, step) as scanned, unchanged(scanned.source.inputs):
        return describe_tensors(scanned, name, all_values)


def stats(
    checkpoint: CheckpointOrPath = ".",
    *,
    sets: Strings = (),
    roles: Strings = (),
    include: Strings = (),
    exclude: Strings = (),
    progress: Progress | None = None,
    step: int | None = None,
) -> Stats:
    """Measure each tensor's range, mean, spread, zeros and NaNs in one pass, as `ls --stats` does.

    Args:
        checkpoint: A `Checkpoint`, or a path for `scan`.
        sets, roles, include, exclude: Read only these variables, as in `Checkpoint.select`.
        progress: Called with the bytes done and the total.
        step: The step to take, if the path is a run.

    Returns:
        `Stats`, with a `TensorStats` for each key and the total sparsity. `warnings` names the damaged tensors.

    Raises:
        CkptError: The checkpoint cannot be opened, or is a listing, which holds no values.

    Example:
        print(stats("runs/bert", sets="trainable").sparsity)
    """
    from ckptinspect.analysis.stats import measure_values

    with opened(checkpoint, step) as scanned, unchanged(scanned.source.inputs):
        return measure_values(scanned, scanned.select(sets, roles, include, exclude), progress)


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
) -> Difference:
    """Compare two checkpoints, from `a` to `b`.

    Args:
        a, b: Each a `Checkpoint` or a path. A `.meta` or a graph with variables stands for what it will restore.
        values: Compare the values too, and not only names, shapes and dtypes. A quantized weight is compared by its
            real values, and its scales count as a part of it.
        atol, rtol: Values count as equal within `atol + rtol * abs(b)`. Either one implies `values`.
        ignore_dtype: Let a cast or quantized variable pass if its values are within the tolerances. Implies `values`.
        sort: The order of `changed`. `"change"` implies `values`, and goes by `relative_norm` from the largest down,
            after the changes that involve NaN or Inf and those that have no such measure.
        ema: On each side that has moving averages, `"use"` them in their weights' place or `"drop"` them.
        rename: Rules `OLD=NEW` for the names of `a`. OLD is a prefix or a regular expression.
        sets, roles, include, exclude: Compare only these variables, as in `Checkpoint.select`.
        progress: Called with the bytes done and the total.

    Returns:
        A `Difference`, whose `equal` is the verdict.

    Raises:
        CkptError: A side cannot be opened, or there is nothing to compare.

    Example:
        assert diff("run/model.ckpt-900", "release/model.ckpt", values=True, sets="inference").equal
    """
    from ckptinspect.analysis.difference import Comparison, by_size_of_change, with_averages_note
    from ckptinspect.discovery.graph_files import scan_side

    require_choice(ema, Ema, "choice for ema")
    require_choice(sort, DiffOrder, "order")
    if not (atol >= 0 and rtol >= 0):  # this way round, NaN fails too
        raise CkptError("atol and rtol must be 0 or more.")
    filters = filters_of(sets, roles, include, exclude)
    values = bool(values or atol or rtol or ignore_dtype or sort == "change")
    with opened(a, open_path=scan_side) as first, opened(b, open_path=scan_side) as second:

        def paired(ema: Ema | None) -> Comparison:
            comparison = Comparison(first, second, ema, as_list(rename), values=values)
            if any(filters):
                comparison.narrow(filters)
            return comparison

        def measured(ema: Ema | None, progress: Progress | None) -> Difference:
            return paired(ema).of_values(atol, rtol, progress, ignore_dtype=ignore_dtype)

        if not values:
            return paired(ema).of_structure()
        with unchanged(first.source.inputs + second.source.inputs):
            difference = measured(ema, progress)
            if sort == "change":
                difference = by_size_of_change(difference)
            if ema is not None:
                return difference
            return with_averages_note(difference, first, second, lambda: measured("use", None))


def du(*folders: CheckpointOrPath, progress: Progress | None = None) -> Usage:
    """Find every checkpoint under some folders, and total them by run. Nothing is deleted.

    Args:
        folders: The folders to search, or single checkpoints. Default: the current folder.
        progress: Called with the number of checkpoints done and the total.

    Raises:
        CkptError: A folder does not exist, or cannot be listed.

    Example:
        print(du("runs").reclaimable_bytes)
    """
    from ckptinspect.analysis.usage import disk_usage

    return disk_usage([as_path(folder) for folder in folders or ["."]], progress)


def inspect_graph(
    path: CheckpointOrPath = ".",
    *,
    signature: str | None = None,
    find: str | None = None,
    by: NodeGrouping | None = None,
    depth: int = 1,
    top: int | None = None,
    step: int | None = None,
) -> GraphSummary:
    """Find a graph's inputs and likely outputs, without running it.

    Args:
        path: A `.meta`, `.pb` or `.pbtxt` file, a SavedModel, or a checkpoint with a graph beside it.
        signature: The SavedModel signature to describe. Default: `serving_default`, or else the first by name.
        find: Also list the nodes whose name or op matches this glob, or contains this word. Case is ignored.
        by: Also add up the nodes' bytes by `"op"` or by `"scope"`, and list the largest constants.
        depth: The levels of scope to keep with `by="scope"`.
        top: Keep this many groups, and add up the others in one more.
        step: The step to take, if the path is a run.

    Raises:
        CkptError: There is no readable graph at `path`, or an argument is invalid.

    Example:
        print([output.name for output in inspect_graph("model.ckpt").outputs])
    """
    from ckptinspect.analysis.graph_summary import summarise_graph
    from ckptinspect.discovery.graph_files import open_graph
    from ckptinspect.graphs.source import graph_of

    require_choice(by, NodeGrouping, "grouping")
    require_positive(depth=depth, top=top)
    if isinstance(path, Checkpoint):
        refuse_step(step)
        graph = graph_of(path.source, signature)
    else:
        graph = open_graph(path, step, signature)
    return summarise_graph(graph, signature, find, by, depth, top)


def report(
    checkpoint: CheckpointOrPath,
    out: PathLike,
    *,
    policy: Mapping[str, Any] | PathLike | None = None,
    quick: bool = False,
    force: bool = False,
    progress: Progress | None = None,
    step: int | None = None,
) -> Path:
    """Write the summary, a treemap, the variables, the estimates and the audit's findings as one offline page.

    Args:
        checkpoint: A `Checkpoint`, or a path for `scan`.
        out: The HTML file to write.
        policy, quick: As for `audit`.
        force: Replace a file that is at `out`.
        progress: Called with the bytes done and the total.
        step: The step to take, if the path is a run.

    Returns:
        The path of the page.

    Raises:
        CkptError: The checkpoint cannot be opened, or the page cannot be written.

    Example:
        report("runs/bert", "report.html")
    """
    from ckptinspect.analysis.estimates import Scenario, predict
    from ckptinspect.analysis.sizes import measure
    from ckptinspect.checks.examine import Options, examine
    from ckptinspect.checks.policy_files import policy_of
    from ckptinspect.model.selector import Filters
    from ckptinspect.render.report import report_page
    from ckptinspect.storage.atomic import output_path, staged
    from ckptinspect.storage.paths import location_of

    options = Options(policy_of(policy), quick)
    policy_files = [] if policy is None or isinstance(policy, Mapping) else [location_of(policy)]
    with (
        opened(checkpoint, step) as scanned,
        staged(out, force=force, inputs=scanned.source.inputs + policy_files) as path,
    ):
        audited = examine(scanned, options, progress=progress)
        page = report_page(scanned, measure(scanned, Filters()), predict(scanned, Scenario()), audited)
        path.write_text(page, "utf-8")
    return output_path(out)
