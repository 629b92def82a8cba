"""Checking one checkpoint against the rules. These are the jobs that an executor's workers run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from ckptinspect.checks.findings import Result, failure
from ckptinspect.checks.hits import Skip
from ckptinspect.checks.integrity import check_integrity
from ckptinspect.checks.policy import Policy
from ckptinspect.checks.verdict import verdict
from ckptinspect.choices import NATIVE_ENGINE
from ckptinspect.discovery.opening import classified, open_target
from ckptinspect.errors import CkptError, TransferError
from ckptinspect.formats.base import Target
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.source import Source
from ckptinspect.progress import Meter, Progress
from ckptinspect.rules import Rule
from ckptinspect.storage.changes import unchanged
from ckptinspect.values.batches import sweep_in_batches
from ckptinspect.values.checksums import check_checksums
from ckptinspect.values.sweep import Swept, readable_names

if TYPE_CHECKING:
    from ckptinspect.analysis.growth import Release

# A checkpoint that is still to be opened, or one that the caller has open.
Checkable = Target | Checkpoint


class Options(NamedTuple):
    """Without a policy, only the bytes are checked."""

    policy: Policy | None
    quick: bool = False
    engine: str = NATIVE_ENGINE
    baseline: Release | None = None


class Shards(NamedTuple):
    """The tensors of a large checkpoint, shard by shard, for several workers to read."""

    names: list[list[str]]


def path_of(item: Checkable) -> str:
    return item.path if isinstance(item, Checkpoint) else str(item.location)


def examine(
    item: Checkable, options: Options, swept: Swept[Any] | None = None, progress: Progress | None = None
) -> Result:
    """`swept` is what `sweep_shard` has gathered elsewhere."""
    try:
        with _opened(item, options) as source, unchanged(source.inputs):
            return _examine(item, source, options, swept, progress)
    except CkptError as error:
        return failure(path_of(item), error)


def examine_alone(item: Checkable, options: Options, progress: Progress | None) -> Result:
    """Check the only checkpoint of a call. An interrupted read raises an error instead of giving a finding."""
    try:
        with _opened(item, options) as source, unchanged(source.inputs):
            return _examine(item, source, options, None, progress)
    except TransferError:
        raise
    except CkptError as error:
        return failure(path_of(item), error)


def examine_or_split(item: Checkable, options: Options, split_bytes: int) -> Result | Shards:
    """A checkpoint with several shards and more than `split_bytes` is handed back in parts."""
    try:
        with _opened(item, options) as source:
            names = _names_to_read(source, options) or []
            by_shard = defaultdict(list)
            for name in names:
                by_shard[source.entries.shards[source.entries.row_of[name]]].append(name)
            if len(by_shard) > 1 and sum(map(source.entries.size, names)) > split_bytes:
                return Shards(list(by_shard.values()))
            with unchanged(source.inputs):
                return _examine(item, source, options, None, None)
    except CkptError as error:
        return failure(path_of(item), error)


def sweep_shard(item: Checkable, options: Options, names: Sequence[str]) -> Swept[Any]:
    with _opened(item, options) as source:
        return _sweep(source, names, options, Meter(None, 0))


@contextmanager
def _opened(item: Checkable, options: Options) -> Iterator[Source]:
    if isinstance(item, Checkpoint):
        yield item.source
    else:
        with open_target(item, options.engine) as source:
            yield source


def _names_to_read(source: Source, options: Options) -> list[str] | None:
    return readable_names(source) if source.has_values and not options.quick else None


def _sweep(source: Source, names: Sequence[str], options: Options, meter: Meter) -> Swept[Any]:
    if options.policy is None:
        return check_checksums(source, names, meter)
    # Imported here, so that `verify` loads neither the rules nor NumPy.
    from ckptinspect.checks.audit import reducer_for
    from ckptinspect.values.batch_extremes import batch_extremes

    return sweep_in_batches(source, names, reducer_for, batch_extremes, meter)


def _examine(
    item: Checkable, source: Source, options: Options, swept: Swept[Any] | None, progress: Progress | None
) -> Result:
    if options.policy is None:
        source.require_values()
    names = _names_to_read(source, options)
    size = sum(map(source.entries.size, names or []))
    if names is not None and swept is None:
        swept = _sweep(source, names, options, Meter(progress, size))
    damage = None if swept is None else swept.damage

    if options.policy is None:
        outcomes = list(check_integrity(source, damage))
        if not source.checksums:
            reason = f"The {source.format} format has no checksum for its values."
            if source.checksums_are_optional:
                reason = "Some or all of its values were saved without a checksum."
            outcomes.append((Rule.DAMAGED_TENSOR, Skip(reason)))
        return verdict(source, outcomes, Policy(), None)._replace(bytes_read=size)

    from ckptinspect.checks.audit import run_checks

    # Classifying can find damage too, so it comes first.
    checkpoint = item if isinstance(item, Checkpoint) else classified(source)
    outcomes = list(check_integrity(source, damage))
    outcomes += run_checks(checkpoint, None if swept is None else swept.statistics, options.policy, options.baseline)
    result = verdict(source, outcomes, options.policy, checkpoint)._replace(bytes_read=size)
    if options.baseline is None:
        return result
    warnings = (f"In the baseline: {warning}" for warning in options.baseline.checkpoint.warnings)
    return result._replace(warnings=(*result.warnings, *warnings))
