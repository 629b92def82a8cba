"""The calls that describe checkpoints."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ckptinspect.api.arguments import (
    CheckpointOrPath,
    Strings,
    as_path,
    opened,
    refuse_step,
    require_choice,
    require_positive,
)
from ckptinspect.choices import Grouping, NodeGrouping
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.selector import filters_of
from ckptinspect.progress import Progress
from ckptinspect.storage.changes import unchanged

if TYPE_CHECKING:
    from ckptinspect.analysis.stats import Stats
    from ckptinspect.api.results import GraphSummary, Sizes, Tensors, Usage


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
        sets: Only the variables in these sets, such as `"inference"`.
        roles: Only the variables with these roles, such as `"trainable"`.
        include: Only the variables whose key or label matches one of these globs.
        exclude: Leave out the variables whose key or label matches one of these globs.
        step: The step to take, if the path is a run.

    Returns:
        `Sizes`, with the bytes of each set and each kind of file, and a `Group` for each group of `by`.

    Raises:
        CkptError: The checkpoint cannot be opened, or an argument is invalid.

    Example:
        for group in size("fixtures/run", by="scope", top=5).groups:
            print(group.key, group.bytes)
    """
    from ckptinspect.analysis.sizes import measure

    require_choice(by, Grouping, "grouping")
    require_positive(depth=depth, top=top)
    filters = filters_of(sets, roles, include, exclude)
    with opened(checkpoint, step) as scanned:
        return measure(scanned, filters, by, depth, top)


def show(checkpoint: CheckpointOrPath, name: str, *, all_values: bool = False, step: int | None = None) -> Tensors:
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
        (corner,) = show("fixtures/run", "fc1/weights[:2, :4]")
        print(corner.values)
    """
    from ckptinspect.analysis.tensor_details import describe_tensors
    from ckptinspect.analysis.tensor_list import Tensors

    with opened(checkpoint, step) as scanned, unchanged(scanned.source.inputs):
        return Tensors(describe_tensors(scanned, name, all_values), scanned.path, scanned.warnings)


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
        sets: Only the variables in these sets, such as `"inference"`.
        roles: Only the variables with these roles, such as `"trainable"`.
        include: Only the variables whose key or label matches one of these globs.
        exclude: Leave out the variables whose key or label matches one of these globs.
        progress: Called with the bytes done and the total.
        step: The step to take, if the path is a run.

    Returns:
        `Stats`, with a `TensorStats` for each key and the total sparsity. `warnings` names the damaged tensors.

    Raises:
        CkptError: The checkpoint cannot be opened, or is a listing, which holds no values.

    Example:
        print(stats("fixtures/run", sets="trainable").sparsity)
    """
    from ckptinspect.analysis.stats import measure_values

    with opened(checkpoint, step) as scanned, unchanged(scanned.source.inputs):
        return measure_values(scanned, scanned.select(sets, roles, include, exclude), progress)


def du(*folders: CheckpointOrPath, progress: Progress | None = None) -> Usage:
    """Find every checkpoint under some folders, and total them by run. Nothing is deleted.

    Args:
        folders: The folders to search, or single checkpoints. Default: the current folder.
        progress: Called with the number of checkpoints done and the total.

    Returns:
        `Usage`, with the bytes of each run and the bytes that could be freed.

    Raises:
        CkptError: A folder does not exist, or cannot be listed.

    Example:
        print(du("fixtures/run").reclaimable_bytes)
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

    Returns:
        A `GraphSummary`, with the inputs, the likely outputs, and any matches and groups.

    Raises:
        CkptError: There is no readable graph at `path`, or an argument is invalid.

    Example:
        print([output.name for output in inspect_graph("fixtures/run").outputs])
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
