"""A checkpoint's weights in the layout of another file: what `strip` would write of that file, with other values."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ckptinspect.analysis.plan import averages_warning, plan
from ckptinspect.analysis.template_errors import require_complete
from ckptinspect.analysis.template_names import families, labels_are_positions
from ckptinspect.analysis.template_pairing import Pair, PairedBy, Side, pair_with_template
from ckptinspect.discovery.opening import format_of
from ckptinspect.errors import CkptError, NotFoundError
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.dtypes import DType, Kind
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.plan import Item
from ckptinspect.model.roles import INFERENCE_ROLES, Role
from ckptinspect.model.source import Source
from ckptinspect.model.style import Style
from ckptinspect.model.variable import Variable
from ckptinspect.progress import Progress
from ckptinspect.rewrite.export import Exported, ExportOptions, Paired
from ckptinspect.rewrite.soundness import require_sound
from ckptinspect.rewrite.strip import StripOptions, foreign_suffix, strip
from ckptinspect.storage.location import PathLike
from ckptinspect.text import plural, some_of
from ckptinspect.values.casting import cast_chunks
from ckptinspect.values.output import NewValues
from ckptinspect.values.reading import read_tensors

_WITHOUT_TRAINING_STATE = StripOptions(ema="drop", exclude=(), keep=(), rename=())
_MOST_NAMED = 50


class _Outcome(NamedTuple):
    pairs: list[Pair]
    skipped: list[Item]
    # What keeps the template's values: excluded weights, and what is not a weight.
    excluded: list[Item]
    others: list[Item]


class _PairedValues(NewValues):
    """The values of each template weight's partner, in the template's type."""

    def __init__(self, source: Source, template: Source, pairs: Sequence[Pair]) -> None:
        self.inputs = source.inputs
        self._source = source
        self._template = template
        self._partners = {pair.theirs.key: pair.ours.item for pair in pairs if pair.ours.item.variable.elements}

    def covers(self, key: str) -> bool:
        return key in self._partners

    def read(self, keys: Sequence[str]) -> Iterator[Iterable[bytes]]:
        stored = read_tensors(self._source, [self._partners[key].key for key in keys])
        for key, chunks in zip(keys, stored, strict=True):
            hint = "Save the template with a wider type."
            yield cast_chunks(self._source, self._partners[key], chunks, self._template.entries.dtype(key), hint)


def require_compatible(options: ExportOptions) -> None:
    """The template decides the format, the names, the types and the set of weights."""
    given = {
        "--to": options.to,
        "--keys": options.keys,
        "--cast": options.cast,
        "--set": options.filters.sets,
        "--role": options.filters.roles,
        "--include": options.filters.include,
        "--skip-unsupported": options.skip_unsupported,
        "--ema keep": options.ema == "keep",
    }
    flags = [flag for flag, value in given.items() if value]
    if flags:
        hint = (
            "The template decides the format, the names, the dtypes and the weights. Use --exclude to skip some "
            "weights."
        )
        raise CkptError(f"--like cannot be used with {' or '.join(flags)}", hint=hint)


def export_like(
    checkpoint: Checkpoint,
    template: Checkpoint,
    out: PathLike,
    options: ExportOptions,
    *,
    force: bool,
    progress: Progress | None,
) -> Exported:
    require_sound(checkpoint.source)
    _require_writable(template, out)
    outcomes = []

    def values_for(items: Sequence[Item]) -> NewValues:
        outcomes.append(_pair(checkpoint, template, items, options))
        return _PairedValues(checkpoint.source, template.source, outcomes[0].pairs)

    written = strip(
        template, out, _WITHOUT_TRAINING_STATE, dry_run=False, force=force, progress=progress, new_values=values_for
    )
    assert written.out is not None
    (outcome,) = outcomes
    paired = [_record(checkpoint, pair) for pair in outcome.pairs]
    warnings = checkpoint.warnings + averages_warning(checkpoint, options.ema) + written.warnings
    warnings += _conversion_warning(paired) + _square_warning(checkpoint, template, outcome.pairs)
    warnings += _order_warning(outcome.pairs)
    if outcome.excluded:
        labels = some_of((item.label for item in outcome.excluded), _MOST_NAMED)
        warnings.append(
            f"These weights were excluded, so they keep the template's values, which may be untrained: {labels}."
        )
    if outcome.skipped:
        warnings.append(f"Left out: {some_of((item.label for item in outcome.skipped), _MOST_NAMED)}.")
    if written.dropped_by_name:
        names = some_of(written.dropped_by_name)
        warnings.append(f"Dropped from the template as training state, based only on their names: {names}.")
    return Exported(
        checkpoint=checkpoint.path,
        out=written.out,
        format=format_of(template.source).name,
        warnings=list(dict.fromkeys(warnings)),
        disk_bytes=written.out_bytes,
        names={pair.name: pair.to for pair in paired},
        skipped=[item.label for item in outcome.skipped],
        pairs=paired,
        from_template=[item.variable.name for item in outcome.excluded + outcome.others],
    )


def _require_writable(template: Checkpoint, out: PathLike) -> None:
    format = format_of(template.source)
    rewriter = format.rewriter(template)
    if not rewriter.can_write:
        cause = f"cannot be a template, since its format cannot be written ({template.source.description})"
        raise CkptError(cause, where=template.path, hint="Use a file that the new model saved.")
    suffix = foreign_suffix(rewriter, out)
    if suffix:
        cause = f"{suffix} is the suffix of another format, but the result has the template's format, {format.name}"
        raise CkptError(cause, where=rewriter.target(out), hint="Choose another name, or another template.")


def _pair(checkpoint: Checkpoint, template: Checkpoint, items: Sequence[Item], options: ExportOptions) -> _Outcome:
    patterns = options.filters.exclude
    for pattern in patterns:
        if not checkpoint.matching([pattern]) and not template.matching([pattern]):
            cause = f"no variable of the checkpoint or the template matches '{pattern}'"
            raise NotFoundError(cause, where=checkpoint.path, hint="`ckptinspect ls` lists them.")
    our_items = plan(checkpoint, checkpoint.with_role(*INFERENCE_ROLES), ema=options.ema, exclude=patterns)
    ours = Side(our_items, {variable.name for variable in checkpoint.matching(patterns)})
    their_items = [item for item in items if _is_weight(item.variable)]
    theirs = Side(their_items, {variable.name for variable in template.matching(patterns)})
    pairing = pair_with_template(ours, theirs, options.rename, checkpoint.path)
    require_complete(pairing, checkpoint.path)
    if not pairing.pairs:
        raise CkptError("no weights are left to write", where=checkpoint.path, hint="Check --exclude.")
    _require_types_fit(checkpoint, template, pairing.pairs)
    position = template.source.entries.row_of
    return _Outcome(
        pairs=sorted(pairing.pairs, key=lambda pair: position[pair.theirs.key]),
        skipped=[item for item in our_items if item.variable.name in ours.excluded],
        excluded=[item for item in their_items if item.variable.name in theirs.excluded],
        others=[item for item in items if not _is_weight(item.variable) and item.variable.role is not Role.METADATA],
    )


def _is_weight(variable: Variable) -> bool:
    # A second copy of a weight is still in the template only if the model's outputs read it.
    return variable.role in INFERENCE_ROLES or variable.evidence is Evidence.DUPLICATE


def _require_types_fit(checkpoint: Checkpoint, template: Checkpoint, pairs: Sequence[Pair]) -> None:
    misfits = []
    for ours, theirs, _ in pairs:
        stored = checkpoint.source.entries.dtype(ours.item.key)
        wanted = template.source.entries.dtype(theirs.key)
        has_scales = checkpoint.source.quantization_of(ours.item.key) is not None
        if not (stored == wanted and stored.width) and not (_is_plain_float(stored) and _is_plain_float(wanted)):
            misfits.append(f"{ours.item.label} ({stored} to {wanted})")
        elif has_scales != (template.source.quantization_of(theirs.key) is not None):
            misfits.append(f"{ours.item.label} (only one side has scales)")
    if misfits:
        hint = "Only plain numbers are copied, and only floats are converted. Use another template, or --exclude them."
        raise CkptError(f"cannot write {some_of(misfits, _MOST_NAMED)}", where=checkpoint.path, hint=hint)


def _is_plain_float(dtype: DType) -> bool:
    # Floats of one byte mean nothing without their scales.
    return dtype.kind is Kind.FLOAT and dtype.width > 1


def _record(checkpoint: Checkpoint, pair: Pair) -> Paired:
    ours, theirs, by = pair
    return Paired(
        name=ours.key,
        label=ours.item.label,
        to=theirs.key,
        to_label=theirs.label,
        paired_by=by.value,
        dtype=checkpoint.source.entries.dtype(ours.item.key).name,
        to_dtype=theirs.item.variable.dtype,
    )


def _conversion_warning(paired: Sequence[Paired]) -> list[str]:
    changes = [f"{pair.label} ({pair.dtype} to {pair.to_dtype})" for pair in paired if pair.dtype != pair.to_dtype]
    if not changes:
        return []
    return [f"Converted {plural(len(changes), 'weight')} to the template's type: {some_of(changes)}."]


def _order_warning(pairs: Sequence[Pair]) -> list[str]:
    """`dense_1` is the second layer to be used where labels are positions, and elsewhere the second to be made."""
    if labels_are_positions(pair.ours for pair in pairs) == labels_are_positions(pair.theirs for pair in pairs):
        return []
    alike = defaultdict(list)
    for pair in pairs:
        if pair.by is PairedBy.LABEL:
            alike[*families(pair.ours.parts), pair.ours.shape].append(pair.ours.item.label)
    labels = [label for group in alike.values() if len(group) > 1 for label in group]
    if not labels:
        return []
    return [
        "One of the files may not record layer names, so these weights of equal shape were paired by order: "
        f"{some_of(labels)}. If their layers are used in a different order than they were created in, pair "
        "them with --rename."
    ]


def _square_warning(checkpoint: Checkpoint, template: Checkpoint, pairs: Sequence[Pair]) -> list[str]:
    square = [pair.ours.item.label for pair in pairs if len(pair.ours.shape) > 1 and len(set(pair.ours.shape)) == 1]
    if not square or (checkpoint.style is Style.PYTORCH) == (template.style is Style.PYTORCH):
        return []
    return [f"PyTorch stores matrices transposed, and these square ones were copied as they are: {some_of(square)}."]
