"""Reading the checkpoints of a run: whether each is intact, and the norms of its tensors."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from ckptinspect.analysis.groups import total
from ckptinspect.checks.context import Context
from ckptinspect.checks.findings import Finding, failure
from ckptinspect.checks.hits import Hits
from ckptinspect.checks.integrity import check_integrity
from ckptinspect.checks.policy import Policy
from ckptinspect.checks.value_rules import non_finite
from ckptinspect.checks.verdict import verdict
from ckptinspect.classify.inventory import classify
from ckptinspect.discovery.opening import classified, open_target
from ckptinspect.errors import DamagedError, ForeignError, NotFoundError
from ckptinspect.formats.base import Target
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.roles import INFERENCE_ROLES, OPTIMIZER_ROLES, Role
from ckptinspect.model.source import Source
from ckptinspect.model.variable import Variable
from ckptinspect.progress import Progress
from ckptinspect.storage.changes import unchanged
from ckptinspect.values.norms import Norm
from ckptinspect.values.series import Measures, Member, measure_series
from ckptinspect.values.statistics import Extremes
from ckptinspect.values.sweep import readable_names

# So many checkpoints are open at a time, or fewer if they have many files or tensors. Each takes a few MB to read.
MOST_OPEN = 24
_MOST_FILES = 128
_MOST_TENSORS = 500_000
_CHECKING_THREADS = 4
_MUST_BE_FINITE = INFERENCE_ROLES | {Role.SLOT, Role.AVERAGE}


class Saved(NamedTuple):
    """A checkpoint to read."""

    target: Target
    step: int | None
    disk_bytes: int


class Layout(NamedTuple):
    """What the tensors are for. Steps with the same tensors share one."""

    variables: dict[str, Variable]
    # The weights that hold floats, without the second name of a tied one.
    weights: dict[str, Variable]
    optimizer_bytes: int | None


@dataclass
class Reading:
    """What one checkpoint holds. A damaged one has no norms, since its values cannot be trusted."""

    checkpoint: str
    step: int | None
    disk_bytes: int
    layout: Layout = field(default_factory=lambda: Layout({}, {}, None))
    damage: list[Finding] = field(default_factory=list)
    # Of the weights.
    norms: dict[str, Norm] = field(default_factory=dict)
    changes: dict[str, float] = field(default_factory=dict)
    # The weights, slots and averages with NaN, or with an Inf that is not there on purpose.
    non_finite: dict[str, Norm] = field(default_factory=dict)
    warnings: Sequence[str] = ()


class _Open(NamedTuple):
    reading: Reading
    checkpoint: Checkpoint
    # Whether to compare it with the checkpoint that was opened before it.
    follows: bool
    closing: ExitStack


def read_run(saved: Sequence[Saved], progress: Progress | None) -> list[Reading]:
    """Those with a step must come first, in order. `progress` counts the bytes of their files."""
    readings = [Reading(str(item.target.location), item.step, item.disk_bytes) for item in saved]
    meter = _RunMeter(progress, sum(item.disk_bytes for item in saved))
    window: list[_Open] = []
    # The last of the window before, which the first of this one is compared with.
    carried: _Open | None = None
    last: _Open | None = None
    with ExitStack() as stack:
        for place, (item, reading) in enumerate(zip(saved, readings, strict=True)):
            follows = item.step is not None and last is not None and last.reading is readings[place - 1]
            opened = _open(item.target, reading, last, follows, stack.enter_context(ExitStack()))
            if opened is not None:
                window.append(opened)
                last = opened
            if window and (_is_full(window) or place == len(saved) - 1):
                _read_window(carried, window, meter.add)
                for finished in filter(None, [carried, *window[:-1]]):
                    finished.closing.close()
                carried = window[-1]
                window = []
    meter.finish()
    for before, reading in pairwise(readings):
        if before.damage:
            reading.changes = {}
    return readings


class _RunMeter:
    """Tensors can be larger or smaller than their files, so it stops at the total, and ends there."""

    def __init__(self, progress: Progress | None, total_bytes: int) -> None:
        self._progress = progress
        self._total = total_bytes
        self._done = 0
        self._lock = threading.Lock()

    def add(self, amount: int) -> None:
        if self._progress:
            with self._lock:
                self._done = min(self._done + amount, self._total)
                self._progress(self._done, self._total)

    def finish(self) -> None:
        self.add(self._total)


def _is_full(window: list[_Open]) -> bool:
    sources = [opened.checkpoint.source for opened in window]
    files = sum(len(source.files) for source in sources)
    tensors = sum(len(source.entries) for source in sources)
    return len(window) >= MOST_OPEN or files >= _MOST_FILES or tensors >= _MOST_TENSORS


def _open(target: Target, reading: Reading, last: _Open | None, follows: bool, closing: ExitStack) -> _Open | None:
    """None if it is too damaged to open. An error that says nothing about its bytes is raised."""
    try:
        source = closing.enter_context(open_target(target))
    except (DamagedError, ForeignError, NotFoundError) as error:
        reading.damage = failure(reading.checkpoint, error).findings
        return None
    source.require_values()
    reading.disk_bytes = source.disk_bytes
    if last is not None and _is_alike(source, last.checkpoint.source):
        checkpoint = Checkpoint(source, last.checkpoint.columns)
        reading.layout = last.reading.layout
    else:
        checkpoint = _classified(source)
        reading.layout = _layout_of(checkpoint)
    return _Open(reading, checkpoint, follows, closing)


def _is_alike(source: Source, other: Source) -> bool:
    """The roles of a checkpoint with problems may rest on less evidence, so they are not passed on."""
    return source.format == other.format and not other.problems and source.entries.has_same_tensors(other.entries)


def _classified(source: Source) -> Checkpoint:
    try:
        return classified(source)
    except DamagedError:
        # Names must do. Whether the checkpoint counts as damaged is for the checks of `verify` to say.
        return classify(source, lambda ledger: None)


def _layout_of(checkpoint: Checkpoint) -> Layout:
    table = checkpoint.source.entries
    weights = checkpoint.distinct(checkpoint.with_role(*INFERENCE_ROLES))
    floats = {weight.name: weight for weight in weights if table.dtype(weight.name).is_real_or_complex}
    optimizer_bytes = total(checkpoint, "", range(len(table))).bytes_of(OPTIMIZER_ROLES)
    return Layout(checkpoint.by_name, floats, optimizer_bytes)


def _read_window(carried: _Open | None, window: list[_Open], on_read: Callable[[int], None]) -> None:
    members = []
    if carried is not None and window[0].follows:
        members.append(Member(carried.checkpoint.source, list(carried.reading.norms), ()))
    # The weights that are read a second time do not count as progress.
    again = sum(member.source.entries.size(name) for member in members for name in member.names)
    for opened in window:
        source = opened.checkpoint.source
        members.append(Member(source, readable_names(source), opened.reading.layout.weights if opened.follows else ()))
    size = sum(member.source.entries.size(name) for member in members for name in member.names)
    share = 1 - again / size if size else 1
    measures = measure_series(members, lambda amount: on_read(int(amount * share)))
    with ThreadPoolExecutor(_CHECKING_THREADS) as pool:
        list(pool.map(_conclude, window, measures[-len(window) :]))


def _conclude(opened: _Open, measures: Measures) -> None:
    reading = opened.reading
    source = opened.checkpoint.source
    try:
        with unchanged(source.inputs):
            result = verdict(source, list(check_integrity(source, measures.damage)), Policy(), None)
    except DamagedError as error:
        result = failure(reading.checkpoint, error)
    reading.warnings = result.warnings
    if not result.ok:
        reading.damage = result.findings
        return
    reading.norms = {name: measures.norms[name] for name in reading.layout.weights if name in measures.norms}
    reading.changes = measures.changes
    for name in _non_finite_names(opened.checkpoint, measures.norms):
        if reading.layout.variables[name].role in _MUST_BE_FINITE:
            reading.non_finite[name] = measures.norms[name]


def _non_finite_names(checkpoint: Checkpoint, norms: dict[str, Norm]) -> Iterator[str]:
    """`audit` decides, so that the two accept the same masks and bounds."""
    extremes = {}
    for name, norm in norms.items():
        if norm.non_finite:
            # The rule asks only whether the finite values are all zero, and the norm is a bound that tells.
            has_finite = norm.non_finite < checkpoint.source.entries[name].elements
            low, high = (-norm.norm, norm.norm) if has_finite else (None, None)
            extremes[name] = Extremes(low, high, norm.nan, norm.inf, 0)
    if extremes:
        for outcome in non_finite(Context(checkpoint, extremes, Policy())):
            if isinstance(outcome, Hits):
                yield from (hit.name for hit in outcome.hits)
