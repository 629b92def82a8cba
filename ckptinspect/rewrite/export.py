"""A checkpoint's weights, for tools that know nothing of TensorFlow."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ckptinspect.analysis.plan import Item, averages_warning, plan
from ckptinspect.errors import CkptError
from ckptinspect.model import Checkpoint, Role
from ckptinspect.progress import Meter, Progress
from ckptinspect.readers.source import Source
from ckptinspect.rules import Rule
from ckptinspect.scanner import scanned
from ckptinspect.storage.atomic import output_path, staged
from ckptinspect.storage.location import PathLike
from ckptinspect.text import some_of

TARGETS = ("safetensors", "npz", "npy")
CASTS = ("float16", "bfloat16", "float32", "float64")


class Exported(NamedTuple):
    checkpoint: str
    out: str
    format: str
    warnings: list[str]
    disk_bytes: int
    # From each stored key to its name in the result.
    names: dict[str, str]
    skipped: list[str]


def export(
    checkpoint: Checkpoint | PathLike,
    out: PathLike,
    *,
    to: str | None = None,
    keys: bool = False,
    sets: Sequence[str] = (),
    roles: Sequence[str] = (),
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    ema: str | None = None,
    rename: Sequence[str] = (),
    cast: str | None = None,
    skip_unsupported: bool = False,
    force: bool = False,
    progress: Progress | None = None,
) -> Exported:
    """Write the `inference` set, or what the filters choose, under labels or, with `keys`, stored keys."""
    from ckptinspect.rewrite.arrays import Values, obstacle, stored_name

    kind, target = _kind(out, to), output_path(out)
    if cast not in (None, *CASTS):
        raise CkptError(f"Cannot cast to '{cast}'. The choices are {', '.join(CASTS)}.")
    checkpoint = scanned(checkpoint)
    source = checkpoint.source
    require_values(source)
    for pattern in (*include, *exclude):
        checkpoint.find(pattern)
    chosen = checkpoint.select(sets or (() if roles else ["inference"]), roles, include, exclude)
    if ema == "keep" and not (sets or roles):
        chosen += checkpoint.select((), [Role.AVERAGE], include, exclude)
    items = plan(checkpoint, chosen, ema=ema, rename=rename, by_label=not keys, exclude=exclude)
    values = Values(source, cast, Meter(progress, sum(item.variable.bytes or 0 for item in items)))
    unfit = {item.name: reason for item in items if (reason := obstacle(kind, values, item))}
    named = some_of((f"{name} ({reason})" for name, reason in unfit.items()), 50)
    if unfit and not skip_unsupported:
        widen = "--cast float32 widens floats, and " if any("float" in reason for reason in unfit.values()) else ""
        raise CkptError(f"{checkpoint.path}: {kind} cannot hold {named}. {widen}--skip-unsupported leaves them out.")
    written = [item._replace(name=stored_name(kind, item.name)) for item in items if item.name not in unfit]
    if not written:
        raise CkptError(f"{checkpoint.path}: nothing is left to export. Check the filters; --set global takes all.")
    if len({item.name for item in written}) < len(written):
        raise CkptError(f"{checkpoint.path}: two names become one in {kind}. Give one another with --rename.")
    warnings = checkpoint.warnings + averages_warning(checkpoint, ema) + [f"Left out: {named}."] * bool(unfit)
    if escaped := [item.name for item in written if "%" in item.name and "%" not in item.variable.label]:
        warnings.append(f"Names that are no safe paths are percent-encoded: {some_of(escaped)}.")
    write_arrays(target, kind, source, written, cast, force, values.meter)
    size = sum(file.stat().st_size for file in (target, *target.rglob("*")) if file.is_file())
    names = {item.variable.name: item.name for item in written}
    return Exported(checkpoint.path, str(target), kind, warnings, size, names, list(unfit))


def require_values(source: Source) -> None:
    """Refuses what the copying itself would miss: an absent shard's unlisted tensors, and a zip's checksums."""
    if not source.has_values:
        raise source.no_values()
    for problem in source.problems:
        if problem.rule == Rule.MISSING_SHARD and not problem.variables:
            raise problem.as_error()
    for problem in source.check_container():
        raise problem.as_error()


def write_arrays(
    out: Path, kind: str, source: Source, items: Sequence[Item], cast: str | None, force: bool, meter: Meter
) -> None:
    from ckptinspect.rewrite.arrays import WRITERS, Values

    own = {out / f"{item.name}.npy" for item in items} if kind == "npy" and out.is_dir() else None
    if own is not None and any(file not in own for file in out.rglob("*") if not file.is_dir()):
        raise CkptError(f"{out}: is a folder that holds other things, and is never replaced. Choose a new name.")
    with staged(out, force=force, inputs=source.inputs, folder=kind == "npy") as path:
        WRITERS[kind](path, Values(source, cast, meter), items)


def _kind(out: PathLike, to: str | None) -> str:
    text = os.fsdecode(out)
    suffix = Path(text).suffix.lower().removeprefix(".")
    is_folder = text.endswith(("/", os.sep)) or Path(text).is_dir()
    kind = to or ("npy" if is_folder else suffix if suffix in ("safetensors", "npz") else None)
    if kind is None or kind not in TARGETS:
        raise CkptError(f"{text}: end the name in .safetensors, .npz or /, or pass --to {'|'.join(TARGETS)}.")
    return kind
