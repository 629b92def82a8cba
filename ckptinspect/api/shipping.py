"""The calls that write new files from a checkpoint, and the one that executes it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ckptinspect.api.arguments import CheckpointOrPath, Strings, opened, require_choice
from ckptinspect.choices import Ema, ExportCast, ExportFormat
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.selector import as_list, filters_of
from ckptinspect.progress import Progress
from ckptinspect.storage.location import PathLike

if TYPE_CHECKING:
    from ckptinspect.api.results import Exported, Frozen, Outputs, Stripped


def strip(
    checkpoint: CheckpointOrPath,
    out: PathLike | None = None,
    *,
    ema: Ema | None = None,
    exclude: Strings = (),
    keep: Strings = (),
    rename: Strings = (),
    dry_run: bool = False,
    force: bool = False,
    progress: Progress | None = None,
    step: int | None = None,
) -> Stripped:
    """Write a copy without the optimizer's state. It is the same kind of file, and loads the same way.

    Args:
        checkpoint: A `Checkpoint`, or a path for `scan`.
        out: The new prefix, folder or file. A dry run needs none.
        ema: `"use"` moving averages in place of their weights, or `"drop"` them. By default they stay.
        exclude: Keys, labels or globs of further variables to leave out.
        keep: Keys, labels or globs of variables to keep, whatever their role.
        rename: Rules `OLD=NEW` for the keys. OLD is a prefix or a regular expression.
        dry_run: Say what would be dropped, and write nothing.
        force: Replace what is at `out`.
        progress: Called with the bytes done and the total.
        step: The step to take, if the path is a run.

    Returns:
        `Stripped`, with the path of the copy, the sizes before and after, and what was dropped.

    Raises:
        CkptError: The checkpoint is damaged, the copy would not load, or it cannot be written. Nothing is changed.

    Example:
        small = strip("fixtures/run", "release/model.ckpt")
        print(small.disk_bytes, small.out_bytes)
    """
    from ckptinspect.rewrite import strip as rewrite

    require_choice(ema, Ema, "choice for ema")
    options = rewrite.StripOptions(ema, as_list(exclude), as_list(keep), as_list(rename))
    with opened(checkpoint, step) as scanned:
        return rewrite.strip(scanned, out, options, dry_run=dry_run, force=force, progress=progress)


def export(
    checkpoint: CheckpointOrPath,
    out: PathLike,
    *,
    like: CheckpointOrPath | None = None,
    to: ExportFormat | None = None,
    keys: bool = False,
    sets: Strings = (),
    roles: Strings = (),
    include: Strings = (),
    exclude: Strings = (),
    ema: Ema | None = None,
    rename: Strings = (),
    cast: ExportCast | None = None,
    skip_unsupported: bool = False,
    force: bool = False,
    progress: Progress | None = None,
    step: int | None = None,
) -> Exported:
    """Write the weights as plain arrays, or in the layout of another file.

    Args:
        checkpoint: A `Checkpoint`, or a path for `scan`.
        out: A `.safetensors` or `.npz` file, or a folder for `.npy` files. With `like`, a name that suits its format.
        like: A template, such as the file that a new model saves. The result is a copy of it with these weights, and
            without optimizer state. `exclude` then applies to both sides, and `rename` maps to the template's labels.
        to: The format, if the name of `out` does not show it.
        keys: Name the tensors by their stored keys, and not by their labels.
        sets: Only the variables in these sets, such as `"global"`. Without any filter, the `inference` set.
        roles: Only the variables with these roles, such as `"trainable"`.
        include: Only the variables whose key or label matches one of these globs.
        exclude: Leave out the variables whose key or label matches one of these globs.
        ema: `"use"` moving averages in place of their weights, `"keep"` them beside the weights, or `"drop"` them.
        rename: Rules `OLD=NEW` for the names. OLD is a prefix or a regular expression.
        cast: The type to convert floats to. A value that overflows it is an error.
        skip_unsupported: Leave out, with a warning, the tensors that the format cannot hold.
        force: Replace what is at `out`.
        progress: Called with the bytes done and the total.
        step: The step to take, if the path is a run.

    Returns:
        `Exported`, whose `names` maps each stored key to its name in the new file.

    Raises:
        CkptError: The checkpoint is damaged, a tensor does not fit the format, or the result cannot be written.

    Example:
        export("fixtures/run", "head.safetensors", include="head/*", cast="float16")
    """
    from ckptinspect.rewrite import export as rewrite

    require_choice(to, ExportFormat, "format")
    require_choice(ema, Ema, "choice for ema")
    require_choice(cast, ExportCast, "dtype to cast to")
    filters = filters_of(sets, roles, include, exclude)
    options = rewrite.ExportOptions(to, keys, filters, ema, as_list(rename), cast, skip_unsupported)
    if like is not None:
        from ckptinspect.rewrite.like import export_like, require_compatible

        require_compatible(options)
        with opened(checkpoint, step) as scanned, opened(like) as template:
            return export_like(scanned, template, out, options, force=force, progress=progress)
    with opened(checkpoint, step) as scanned:
        return rewrite.export(scanned, out, options, force=force, progress=progress)


def freeze(
    checkpoint: CheckpointOrPath,
    out: PathLike,
    *,
    graph: PathLike | None = None,
    signature: str | None = None,
    output_nodes: Strings = (),
    input_nodes: Strings = (),
    const: Mapping[str, Any] | None = None,
    ema: Ema | None = None,
    allow_unsafe_ops: bool = False,
    force: bool = False,
    step: int | None = None,
) -> Frozen:
    """Write one `.pb` with the graph that the outputs need, and its variables as constants. This needs TensorFlow.

    Args:
        checkpoint: A checkpoint with a graph, or a SavedModel, as a `Checkpoint` or a path.
        out: The file to write.
        graph: A `.meta`, `.pb` or `.pbtxt` to use in place of the checkpoint's own graph.
        signature: The SavedModel signature to freeze. Default: `serving_default`.
        output_nodes: The nodes to freeze up to. Default: the model's output, if it has only one.
        input_nodes: Nodes, or tensors as `name:1`, to replace with placeholders.
        const: Values to fix inputs at, such as `{"is_training": False}`.
        ema: `"use"` moving averages in place of their weights, or `"drop"` them without a warning.
        allow_unsafe_ops: Allow ops that touch files or call Python.
        force: Replace a file that is at `out`.
        step: The step to take, if the path is a run.

    Returns:
        `Frozen`, with the path, size, inputs and outputs of the new graph.

    Raises:
        CkptError: There is no graph, the outputs must be named, or the result would not load.

    Example:
        frozen = freeze("fixtures/run", "model.pb", const={"is_training": False})
    """
    from ckptinspect.deploy import freeze as deploy
    from ckptinspect.deploy.loading import Model
    from ckptinspect.deploy.request import Request
    from ckptinspect.runtime import require_tensorflow

    require_tensorflow("freeze")
    require_choice(ema, Ema, "choice for ema")
    request = Request(
        outputs=as_list(output_nodes),
        signature=signature,
        inputs=as_list(input_nodes),
        constants=const or {},
        allow_unsafe_ops=allow_unsafe_ops,
        for_one_run=False,
    )
    with opened(checkpoint, step) as scanned:
        return deploy.freeze(Model(scanned, graph_file=graph, signature=signature, ema=ema), request, out, force)


def merge(
    models: Sequence[CheckpointOrPath] | Mapping[str, CheckpointOrPath],
    out: PathLike,
    *,
    share_inputs: Strings = (),
    connect: Sequence[tuple[str, str]] = (),
    force: bool = False,
) -> Frozen:
    """Write several frozen graphs as one, side by side or in a chain.

    Args:
        models: The graphs. Each one's nodes go under its key, or in a list under its file's stem.
        out: The file to write.
        share_inputs: Inputs to feed from one placeholder, in every model that has them.
        connect: Pairs of one model's output and the input of another that it feeds.
        force: Replace a file that is at `out`.

    Returns:
        `Frozen`, with the path, size, inputs and outputs of the new graph.

    Raises:
        CkptError: A model is not a frozen graph, or the connected tensors do not fit.

    Example:
        old = freeze("fixtures/run", "old.pb", step=50, const={"is_training": False})
        new = freeze("fixtures/run", "new.pb", step=100, const={"is_training": False})
        merge({"old": old.out, "new": new.out}, "both.pb", share_inputs="x")
    """
    from ckptinspect.deploy import merge as deploy

    if isinstance(models, Mapping):
        files = {prefix: _file_of(model) for prefix, model in models.items()}
    else:
        listed = [models] if isinstance(models, str | os.PathLike) else models
        files = deploy.by_prefix([(None, _file_of(model)) for model in listed])
    return deploy.merge(files, out, as_list(share_inputs), connect, force)


def _file_of(model: CheckpointOrPath) -> PathLike:
    return model.path if isinstance(model, Checkpoint) else model


def run(
    model: CheckpointOrPath,
    feed: Mapping[str, Any] | None = None,
    *,
    fetch: Strings = (),
    random: bool = False,
    shapes: Mapping[str, Sequence[int]] | None = None,
    graph: PathLike | None = None,
    signature: str | None = None,
    input_nodes: Strings = (),
    const: Mapping[str, Any] | None = None,
    ema: Ema | None = None,
    allow_unsafe_ops: bool = False,
    out: PathLike | None = None,
    force: bool = False,
    step: int | None = None,
) -> Outputs:
    """Execute a model once. This needs TensorFlow.

    Args:
        model: A frozen graph, a SavedModel, or a checkpoint with a graph, as a `Checkpoint` or a path.
        feed: For each input, or any other tensor, an array or the path of a `.npy` file.
        fetch: The tensors to compute. Default: the model's outputs.
        random: Use random values for the inputs that are not fed.
        shapes: The shapes of random inputs, by their names.
        graph: A `.meta`, `.pb` or `.pbtxt` to use in place of the checkpoint's own graph.
        signature: The SavedModel signature to run. Default: `serving_default`.
        input_nodes: Nodes, or tensors as `name:1`, to replace with placeholders.
        const: Values to fix inputs at, such as `{"is_training": False}`.
        ema: `"use"` moving averages in place of their weights, or `"drop"` them without a warning.
        allow_unsafe_ops: Allow ops that touch files or call Python.
        out: An `.npz` file to save the outputs in.
        force: Replace a file that is at `out`.
        step: The step to take, if the path is a run.

    Returns:
        `Outputs`, whose `values` has an array for each output.

    Raises:
        CkptError: An input has no value or one that does not fit, or TensorFlow cannot run the graph.

    Example:
        outputs = run("fixtures/run", {"x": "fixtures/run/input.npy"}, const={"is_training": False})
        print(outputs.values)
    """
    from ckptinspect.deploy.execute import Inputs, execute
    from ckptinspect.deploy.loading import Model
    from ckptinspect.deploy.request import Request
    from ckptinspect.runtime import require_tensorflow

    require_tensorflow("run")
    require_choice(ema, Ema, "choice for ema")
    inputs = Inputs(feed or {}, shapes or {}, random)
    request = Request(
        outputs=as_list(fetch),
        signature=signature,
        inputs=list(dict.fromkeys([*inputs.values, *inputs.shapes, *as_list(input_nodes)])),
        constants=const or {},
        allow_unsafe_ops=allow_unsafe_ops,
        for_one_run=True,
    )
    with opened(model, step) as scanned:
        return execute(Model(scanned, graph_file=graph, signature=signature, ema=ema), request, inputs, out, force)
