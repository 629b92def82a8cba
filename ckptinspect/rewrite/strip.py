"""The same kind of file, without what only training needs."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ckptinspect.analysis.groups import Group, group
from ckptinspect.analysis.plan import WITHOUT_AVERAGES, plan
from ckptinspect.discovery.opening import format_of, open_source
from ckptinspect.errors import CkptError
from ckptinspect.formats.registry import suffix_of
from ckptinspect.formats.writers import LeftOut, Rewriter, names_a_folder
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.displayable import Displayable
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.plan import Item
from ckptinspect.model.roles import INFERENCE_ROLES, OPTIMIZER_ROLES, Role
from ckptinspect.model.variable import Variable, total_bytes
from ckptinspect.progress import Meter, Progress
from ckptinspect.rewrite.soundness import require_sound
from ckptinspect.storage.location import PathLike
from ckptinspect.text import plural, some_of
from ckptinspect.values.output import NewValues, OutputValues

# The endings of model files that we do not read.
_FOREIGN_SUFFIXES = (".pt", ".pth", ".pkl", ".onnx", ".tflite", ".gguf", ".msgpack")


class _StrippedFields(NamedTuple):
    checkpoint: str
    out: str | None
    dry_run: bool
    warnings: list[str]
    disk_bytes: int
    out_bytes: int
    kept: int
    dropped: list[str]
    dropped_by_name: list[str]
    groups: list[Group]
    renamed: dict[str, str]
    averaged: list[str]
    notes: list[str]
    left_out: list[LeftOut]


class Stripped(Displayable, _StrippedFields):
    """The result of `strip`. In a dry run, `out_bytes` is the original size minus the dropped tensors.

    `dropped` has the tensors that the copy lacks, and `left_out` the files and links.
    """


class StripOptions(NamedTuple):
    """The arguments of `strip` that decide what the copy holds."""

    ema: str | None
    exclude: Sequence[str]
    keep: Sequence[str]
    rename: Sequence[str]


def strip(
    checkpoint: Checkpoint,
    out: PathLike | None,
    options: StripOptions,
    *,
    dry_run: bool,
    force: bool,
    progress: Progress | None,
    new_values: Callable[[Sequence[Item]], NewValues] | None = None,
) -> Stripped:
    """`new_values` is given the items that the copy will hold, and returns other values for some of them."""
    source = checkpoint.source
    if not dry_run:
        require_sound(source)
        if out is None:
            raise CkptError("strip needs -o OUT, or --dry-run.")
    if options.rename and source.keys_are_positional:
        cause = "its tensors are loaded by position, so they cannot be renamed"
        raise CkptError(cause, where=checkpoint.path, hint="Use `ckptinspect export` to write them under new names.")
    rewriter = format_of(source).rewriter(checkpoint)
    items, notes = _choose(rewriter, options)
    kept = {item.variable.name for item in items}
    dropped_rows = [row for row, name in enumerate(source.entries.names) if name not in kept]
    dropped = checkpoint.variables_at(dropped_rows)
    if dropped and all(item.variable.role is Role.METADATA for item in items):
        raise CkptError("nothing would be left", where=checkpoint.path, hint="Check --exclude.")
    rewriter.check_loadable(dropped)

    target = None if out is None else _target(rewriter, out)
    left_out = rewriter.left_out(target, items)
    meter = Meter(progress, total_bytes(item.variable for item in items))
    values = OutputValues(source, meter, new_values(items) if new_values else None)
    if target is None or dry_run:
        out_bytes = max(source.disk_bytes - _bytes_saved(checkpoint, items, dropped), 0)
    else:
        notes += rewriter.write(target, items, values, force)
        out_bytes = _written_bytes(rewriter, target)
    return Stripped(
        checkpoint=checkpoint.path,
        out=None if target is None else str(target),
        dry_run=dry_run,
        warnings=checkpoint.warnings + values.nan_warning(),
        disk_bytes=source.disk_bytes,
        out_bytes=out_bytes,
        kept=len(items),
        dropped=[variable.name for variable in dropped],
        dropped_by_name=[v.name for v in dropped if v.evidence is Evidence.NAME and v.role not in INFERENCE_ROLES],
        groups=group(checkpoint, dropped_rows, "role"),
        renamed={item.variable.name: item.name for item in items if item.name != item.variable.name},
        averaged=[item.variable.name for item in items if item.key != item.variable.name],
        notes=_resuming_note(dropped) + notes + _averages_note(checkpoint, options.ema),
        left_out=left_out,
    )


def _written_bytes(rewriter: Rewriter, target: Path) -> int:
    size = rewriter.written_bytes(target)
    if size is not None:
        return size
    with open_source(target) as copy:
        return copy.disk_bytes


def _bytes_saved(checkpoint: Checkpoint, items: Sequence[Item], dropped: Sequence[Variable]) -> int:
    """Bytes that several tensors share count once, and are saved only if all of those go."""
    table = checkpoint.source.entries

    def holder(variable: Variable) -> int:
        row = table.row_of[variable.name]
        row = table.same_as.get(row, row)
        return table.within.get(row, row)

    needed = {holder(item.variable) for item in items}
    return total_bytes(v for v in dropped if holder(v) == table.row_of[v.name] and holder(v) not in needed)


def foreign_suffix(rewriter: Rewriter, out: PathLike) -> str:
    """The ending of `out` if it is that of another format. Loaders go by it, so the copy must not have it."""
    source = rewriter.checkpoint.source
    format = format_of(source)
    suffix = _model_suffix(rewriter.target(out).name)
    fitting = (*format.suffixes, *format.weak_suffixes, *rewriter.other_suffixes(), _model_suffix(source.location.name))
    return "" if suffix in fitting or names_a_folder(out) else suffix


def _target(rewriter: Rewriter, out: PathLike) -> Path:
    target = rewriter.target(out)
    format = format_of(rewriter.checkpoint.source)
    suffix = foreign_suffix(rewriter, out)
    if suffix:
        raise CkptError(
            f"{suffix} is the suffix of another format, and `strip` writes the input's format ({format.name})",
            where=target,
            hint="Choose another name, or convert it with `ckptinspect export`.",
        )
    return target


def _model_suffix(name: str) -> str:
    name = name.lower()
    return suffix_of(name) or next(filter(name.endswith, _FOREIGN_SUFFIXES), "")


def _choose(rewriter: Rewriter, options: StripOptions) -> tuple[list[Item], list[str]]:
    """What the copy holds, and notes on that."""
    checkpoint = rewriter.checkpoint
    kept_anyway = _keys_matching(checkpoint, options.keep)
    excluded = _keys_matching(checkpoint, options.exclude) - kept_anyway - rewriter.required_keys()
    averages = checkpoint.with_role(Role.AVERAGE)
    training_only = {v.name for v in checkpoint.variables if v.role in OPTIMIZER_ROLES or v.slot_of in excluded}
    training_only |= {v.name for v in checkpoint.with_role(Role.BOOKKEEPING) if v.evidence is Evidence.DUPLICATE}
    training_only |= rewriter.training_keys()
    unwanted = set(training_only)
    if options.ema in WITHOUT_AVERAGES:
        average_keys = {average.name for average in averages}
        training_only |= rewriter.keys_that_go_with(average_keys)
        unwanted |= training_only | average_keys

    notes = []
    in_use = (rewriter.keys_in_use() & unwanted) - kept_anyway - excluded if unwanted else set()
    if in_use:
        notes.append(f"Kept because the model's outputs depend on them: {some_of(sorted(in_use))}.")
    kept_anyway |= in_use
    notes += rewriter.notes_on(unwanted - kept_anyway)

    # The plan itself uses or drops the averages.
    gone = (training_only | excluded) - kept_anyway
    chosen = [variable for variable in checkpoint.variables if variable.name not in gone]
    items = plan(checkpoint, chosen, ema=options.ema, rename=options.rename, exclude=options.exclude)
    if options.ema in WITHOUT_AVERAGES:
        items += plan(checkpoint, [average for average in averages if average.name in kept_anyway])
    return items, notes


def _keys_matching(checkpoint: Checkpoint, patterns: Sequence[str]) -> set[str]:
    """A pattern that matches nothing is an error."""
    return {variable.name for pattern in patterns for variable in checkpoint.find(pattern)}


def _resuming_note(dropped: Sequence[Variable]) -> list[str]:
    if any(variable.role in OPTIMIZER_ROLES or variable.role is Role.AVERAGE for variable in dropped):
        return ["Training cannot resume exactly from the result; keep the original for that."]
    return []


def _averages_note(checkpoint: Checkpoint, ema: str | None) -> list[str]:
    count = len(checkpoint.rows_with_role(Role.AVERAGE))
    if ema is None and count:
        advice = "Use --ema use to replace the weights with them, or --ema drop to remove them."
        return [f"Kept {plural(count, 'moving average')}. {advice}"]
    return []
