"""The same kind of file, without what only training needs."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ckptinspect.analysis.groups import Group, group
from ckptinspect.analysis.plan import Item, plan
from ckptinspect.errors import CkptError
from ckptinspect.formats.bundle import MEMBER_ENDING, OBJECT_GRAPH_KEY, V1_SHARD_NAME
from ckptinspect.model import INFERENCE_ROLES, OPTIMIZER_ROLES, Checkpoint, Role, Variable, total_bytes
from ckptinspect.progress import Meter, Progress
from ckptinspect.readers.registry import open_source
from ckptinspect.rewrite.export import require_values, write_arrays
from ckptinspect.rewrite.in_use import keys_in_use, training_functions
from ckptinspect.rewrite.tensorflow_files import write_checkpoint, write_saved_model
from ckptinspect.scanner import scanned
from ckptinspect.storage.atomic import output_path
from ckptinspect.storage.location import PathLike
from ckptinspect.text import plural, some_of

Writer = Callable[[Path, Checkpoint, Sequence[Item], bool, Meter], list[str]]
# The endings by which Keras tells its formats apart.
_KERAS_ENDINGS = {
    "keras-v3": (".keras",),
    "keras-weights-h5": (".weights.h5", ".weights.json"),
    "keras-legacy-h5": (".h5", ".hdf5"),
}


class Stripped(NamedTuple):
    """In a dry run, `out_bytes` is the size before less the tensors dropped."""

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


def strip(
    checkpoint: Checkpoint | PathLike,
    out: PathLike | None = None,
    *,
    ema: str | None = None,
    exclude: Sequence[str] = (),
    keep: Sequence[str] = (),
    rename: Sequence[str] = (),
    dry_run: bool = False,
    force: bool = False,
    progress: Progress | None = None,
) -> Stripped:
    """Write a copy without slots and optimizer scalars, that loads the way the original does."""
    checkpoint = scanned(checkpoint)
    source = checkpoint.source
    if not dry_run:
        require_values(source)
    if checkpoint.format not in _WRITERS and not dry_run:
        raise CkptError(f"{checkpoint.path}: a {source.description} has no training state to strip.")
    if out is None and not dry_run:
        raise CkptError("strip needs -o OUT, or --dry-run.")
    if rename and (source.keras or OBJECT_GRAPH_KEY in source.entries):
        raise CkptError(
            f"{checkpoint.path}: its keys are positions, which loaders would not find renamed. Use `export`."
        )
    chosen, spared, notes = _choose(checkpoint, ema, exclude, keep)
    items = plan(checkpoint, chosen, ema=ema, rename=rename, exclude=exclude)
    if ema in ("use", "drop"):
        items += [Item(v.name, v.name, v) for v in chosen if v.role is Role.AVERAGE and v.name in spared]
    kept = {item.variable.name for item in items}
    dropped = [variable for variable in checkpoint.variables if variable.name not in kept]
    _refuse_unloadable(checkpoint, dropped, kept)
    before = sum(file.size for file in source.files)
    target = None if out is None else _target(checkpoint, out)
    after = max(before - total_bytes(dropped), 0)
    if target and not dry_run:
        meter = Meter(progress, total_bytes(item.variable for item in items))
        notes += _WRITERS[checkpoint.format](target, checkpoint, items, force, meter)
        after = sum(file.size for file in open_source(target).files)
    if any(variable.role in OPTIMIZER_ROLES or variable.role is Role.AVERAGE for variable in dropped):
        notes.insert(0, "Training cannot resume exactly from the result; keep the original for that.")
    if ema is None and (averages := checkpoint.with_role(Role.AVERAGE)):
        notes.append(f"{plural(len(averages), 'moving average')} stay. --ema use serves them; --ema drop removes them.")
    return Stripped(
        checkpoint=checkpoint.path,
        out=str(target) if target else None,
        dry_run=dry_run,
        warnings=checkpoint.warnings,
        disk_bytes=before,
        out_bytes=after,
        kept=len(items),
        dropped=[variable.name for variable in dropped],
        dropped_by_name=[v.name for v in dropped if v.evidence == "name" and v.role not in INFERENCE_ROLES],
        groups=group(dropped, "role"),
        renamed={item.variable.name: item.name for item in items if item.name != item.variable.name},
        averaged=[item.variable.name for item in items if item.key != item.variable.name],
        notes=notes,
    )


def _choose(
    checkpoint: Checkpoint, ema: str | None, exclude: Sequence[str], keep: Sequence[str]
) -> tuple[list[Variable], set[str], list[str]]:
    """What stays, which of that stays against our default, and notes."""
    excluded, spared = ({v.name for pattern in globs for v in checkpoint.find(pattern)} for globs in (exclude, keep))
    excluded -= {OBJECT_GRAPH_KEY, *spared}
    going = {v.name for v in checkpoint.variables if v.role in OPTIMIZER_ROLES or v.slot_of in excluded}
    going |= {v.name for v in checkpoint.with_role(Role.AVERAGE) if ema in ("use", "drop")}
    served = (keys_in_use(checkpoint.source) & going if going else going) - spared - excluded
    notes = [f"Kept, as the model's outputs read them: {some_of(sorted(served))}."] * bool(served)
    if broken := training_functions(checkpoint.source, going - served - spared):
        notes.append(f"Its function {some_of(broken)} trains with what is dropped, and will fail in the result.")
    spared |= served
    # Averages are left for the plan to use or drop.
    going -= {v.name for v in checkpoint.with_role(Role.AVERAGE) if v.slot_of not in excluded}
    going = (going | excluded) - spared
    return [variable for variable in checkpoint.variables if variable.name not in going], spared, notes


def _refuse_unloadable(checkpoint: Checkpoint, dropped: list[Variable], kept: set[str]) -> None:
    source, weights = checkpoint.source, [v for v in dropped if v.role in INFERENCE_ROLES]
    if dropped and not any(v.name in kept and v.role is not Role.METADATA for v in checkpoint.variables):
        raise CkptError(f"{checkpoint.path}: nothing would be left. Check --exclude.")
    needed = [v.label for v in weights] if source.keras and source.keras.model_config is not None else []
    if checkpoint.format == "saved-model":
        served = keys_in_use(source)
        served |= {variable.name for variable in weights if OBJECT_GRAPH_KEY in source.entries}
        needed = [variable.label for variable in dropped if variable.name in served]
    if needed:
        raise CkptError(
            f"{checkpoint.path}: the model in it would not load without {some_of(needed)}. "
            "`ckptinspect export --exclude` writes a part of the weights."
        )
    state = [variable for variable in checkpoint.with_role(*OPTIMIZER_ROLES) if source.keras]
    if 0 < sum(variable.name in kept for variable in state) < len(state):
        raise CkptError(f"{checkpoint.path}: Keras loads an optimizer's variables all or none. Change --keep.")


def _target(checkpoint: Checkpoint, out: PathLike) -> Path:
    target, name = output_path(out), checkpoint.source.location.name
    if checkpoint.format == "saved-model":
        return target
    if target.is_dir() or os.fsdecode(out).endswith(("/", os.sep)):
        is_pattern = checkpoint.format == "tf-v1" and (match := V1_SHARD_NAME.fullmatch(name))
        return target / (match[1] if is_pattern and match else name)
    ending = next((e for e in _KERAS_ENDINGS.get(checkpoint.format, ()) if name.endswith(e)), None)
    mistaken = checkpoint.format == "keras-legacy-h5" and target.name.endswith(".weights.h5") != name.endswith(
        ".weights.h5"
    )
    if ending and (
        mistaken
        or not target.name.endswith(_KERAS_ENDINGS[checkpoint.format] if "legacy" in checkpoint.format else ending)
    ):
        raise CkptError(f"{target}: Keras tells formats by their names. Give one that ends as {name} does.")
    if checkpoint.format in ("tf-bundle", "tf-v1"):
        return target.with_name(MEMBER_ENDING.sub("", target.name))
    return target


def _write_keras(out: Path, checkpoint: Checkpoint, items: Sequence[Item], force: bool, meter: Meter) -> list[str]:
    from ckptinspect.rewrite.keras_files import write_keras

    return write_keras(out, checkpoint, items, force, meter)


def _write_arrays(out: Path, checkpoint: Checkpoint, items: Sequence[Item], force: bool, meter: Meter) -> list[str]:
    from ckptinspect.rewrite.arrays import stored_name

    safe = [item._replace(name=stored_name(checkpoint.format, item.name)) for item in items]
    write_arrays(out, checkpoint.format, checkpoint.source, safe, None, force, meter)
    return []


_WRITERS: dict[str, Writer] = {
    "tf-bundle": write_checkpoint,
    "tf-v1": write_checkpoint,
    "saved-model": write_saved_model,
    **dict.fromkeys(_KERAS_ENDINGS, _write_keras),
    **dict.fromkeys(("safetensors", "npz"), _write_arrays),
}
