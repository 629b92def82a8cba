"""A checkpoint's weights as plain arrays, for tools that know nothing of its format."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ckptinspect.analysis.plan import averages_warning, plan
from ckptinspect.choices import ExportFormat, words_of
from ckptinspect.discovery.opening import format_of
from ckptinspect.errors import CkptError
from ckptinspect.formats.registry import format_named
from ckptinspect.formats.writers import names_a_folder
from ckptinspect.model import dtypes
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.constants import constants_of, with_constants
from ckptinspect.model.displayable import Displayable
from ckptinspect.model.dtypes import Kind
from ckptinspect.model.plan import Item
from ckptinspect.model.roles import Role
from ckptinspect.model.selector import Filters
from ckptinspect.model.style import Style
from ckptinspect.model.variable import total_bytes
from ckptinspect.progress import Meter, Progress
from ckptinspect.rewrite.soundness import require_sound
from ckptinspect.storage.atomic import output_path
from ckptinspect.storage.location import PathLike
from ckptinspect.text import some_of
from ckptinspect.values.casting import CastValues

_FOLDER_FORMAT = "npy"
_MOST_NAMED = 50
# As safetensors files spell them.
_FRAMEWORKS = {Style.PYTORCH: "pt", Style.OPTAX: "flax"}
_MEAN = "running_mean"
_COUNTER = "num_batches_tracked"


class Paired(NamedTuple):
    """A weight of the checkpoint, and the template's weight that got its values. `name` and `to` are their keys."""

    name: str
    label: str
    to: str
    to_label: str
    paired_by: str
    dtype: str
    to_dtype: str


class _ExportedFields(NamedTuple):
    checkpoint: str
    out: str
    format: str
    warnings: list[str]
    disk_bytes: int
    names: dict[str, str]
    skipped: list[str]
    pairs: Sequence[Paired] = ()
    from_template: Sequence[str] = ()


class Exported(Displayable, _ExportedFields):
    """The result of `export`. `names` maps each stored key to its name in the result.

    With `like`, `pairs` has the pairing, and `from_template` the keys that keep the template's values.
    """


class ExportOptions(NamedTuple):
    """The arguments of `export` that decide what the result holds."""

    to: str | None
    keys: bool
    filters: Filters
    ema: str | None
    rename: Sequence[str]
    cast: str | None
    skip_unsupported: bool


def export(
    checkpoint: Checkpoint, out: PathLike, options: ExportOptions, *, force: bool, progress: Progress | None
) -> Exported:
    format = format_named(options.to or _format_for(out))
    assert format.exporter is not None
    exporter = format.exporter(_framework_of(checkpoint))
    target = output_path(out)
    require_sound(checkpoint.source)
    checkpoint = with_constants(checkpoint, [*options.filters.include, *options.filters.exclude])
    items = _choose(checkpoint, options)
    meter = Meter(progress, total_bytes(item.variable for item in items))
    values = CastValues(checkpoint.source, meter, cast=dtypes.named(options.cast) if options.cast else None)
    warnings = checkpoint.warnings + averages_warning(checkpoint, options.ema)
    if not any(options.filters):
        warnings += _outside_warning(checkpoint)

    obstacles = {item.name: exporter.obstacle(values, item) for item in items}
    skipped = [item for item in items if obstacles[item.name]]
    if skipped:
        names = some_of((f"{item.name} ({obstacles[item.name]})" for item in skipped), _MOST_NAMED)
        if not options.skip_unsupported:
            hint = "--skip-unsupported leaves them out."
            types = [values.dtype(item) for item in skipped]
            if any(dtype.kind is Kind.QUANTIZED and dtype.has_numbers for dtype in types):
                hint = f"--cast float32 decodes quantized values, and {hint}"
            elif any(dtype.kind is Kind.FLOAT for dtype in types):
                hint = f"--cast float32 converts them to float32, and {hint}"
            raise CkptError(f"{format.name} cannot store {names}", where=checkpoint.path, hint=hint)
        warnings.append(f"Left out: {names}.")

    items = [item for item in items if not obstacles[item.name]]
    written = [item._replace(name=exporter.stored_name(item.name)) for item in items]
    if not written:
        hint = "Check the filters. Use --set global to export every variable."
        raise CkptError("nothing is left to export", where=checkpoint.path, hint=hint)
    if len({item.name for item in written}) < len(written):
        hint = "Use --rename to change one of them."
        raise CkptError(f"two tensors would get the same name in {format.name}", where=checkpoint.path, hint=hint)
    escaped = [new.name for old, new in zip(items, written, strict=True) if new.name != old.name]
    if escaped:
        warnings.append(f"Names that are not safe paths are percent-encoded: {some_of(escaped)}.")

    warnings += _scales_warning(checkpoint, written)
    warnings += exporter.warnings(values, written)
    exporter.write(target, values, written, force)
    return Exported(
        checkpoint=checkpoint.path,
        out=str(target),
        format=format.name,
        warnings=warnings + values.nan_warning(),
        disk_bytes=sum(file.stat().st_size for file in (target, *target.rglob("*")) if file.is_file()),
        names={item.variable.name: item.name for item in written},
        skipped=[item.name for item in skipped],
        pairs=[],
        from_template=[],
    )


def _choose(checkpoint: Checkpoint, options: ExportOptions) -> list[Item]:
    """The inference set, unless a set or a role is asked for."""
    filters = options.filters
    # A pattern that matches nothing is an error.
    for pattern in (*filters.include, *filters.exclude):
        checkpoint.find(pattern)
    if filters.sets or filters.roles:
        rows = list(checkpoint.select_rows(filters))
    else:
        rows = list(checkpoint.select_rows(filters._replace(sets=["inference"])))
        if options.ema == "keep":
            rows += checkpoint.select_rows(filters._replace(roles=[Role.AVERAGE]))
        rows = _with_batch_counters(checkpoint, rows, filters)
    chosen = checkpoint.variables_at(rows)
    return plan(
        checkpoint, chosen, ema=options.ema, rename=options.rename, by_label=not options.keys, exclude=filters.exclude
    )


def _with_batch_counters(checkpoint: Checkpoint, rows: list[int], filters: Filters) -> list[int]:
    """Inference never reads the counter of PyTorch's batch norm, but it is one of the keys of the layer's state."""
    if checkpoint.style is not Style.PYTORCH:
        return rows
    names = checkpoint.source.entries.names
    counters = {names[row].removesuffix(_MEAN) + _COUNTER for row in rows if names[row].endswith(_MEAN)}
    return sorted({*rows, *(row for row in checkpoint.select_rows(filters) if names[row] in counters)})


def _framework_of(checkpoint: Checkpoint) -> str | None:
    return None if format_of(checkpoint.source).is_converted else _FRAMEWORKS.get(checkpoint.style, "tf")


def _scales_warning(checkpoint: Checkpoint, items: Sequence[Item]) -> list[str]:
    names = [item.name for item in items if checkpoint.source.quantization_of(item.key)]
    if not names:
        return []
    advice = "`show --format json` shows the scales and zero points needed to dequantize them."
    return [f"Quantized tensors are written as their stored integers: {some_of(names)}. {advice}"]


def _outside_warning(checkpoint: Checkpoint) -> list[str]:
    names = [constant.name for constant in constants_of(checkpoint)]
    if not names:
        return []
    return [f"The model also needs constants of its graph: {some_of(names)}. --include exports them by name."]


def _format_for(out: PathLike) -> str:
    if names_a_folder(out):
        return _FOLDER_FORMAT
    name = Path(out).name.lower()
    for candidate in words_of(ExportFormat):
        if name.endswith(format_named(candidate).suffixes):
            return candidate
    hint = f"End the name with .safetensors, .npz or /, or pass --to {'|'.join(words_of(ExportFormat))}."
    hint += " For another format, pass --like with a file that the new model saved."
    raise CkptError("cannot tell the output format from this name", where=os.fsdecode(out), hint=hint)
