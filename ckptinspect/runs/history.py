"""The history of a run: the state of each step, how its weights moved, and where it first went wrong."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ckptinspect.analysis.groups import NO_SCOPE
from ckptinspect.discovery.runs import Run
from ckptinspect.discovery.steps import step_of
from ckptinspect.formats.finder import Finder
from ckptinspect.progress import Progress
from ckptinspect.runs.history_causes import causes_of
from ckptinspect.runs.history_reading import Reading, Saved, read_run
from ckptinspect.runs.history_scales import Jump, find_jumps, large_from_the_start
from ckptinspect.runs.results import FirstBad, History, ScopeTrack, Status, Step, Track
from ckptinspect.text import natural_key, plural, some_of
from ckptinspect.values.norms import joint_norm


def history_of(run: Run, progress: Progress | None = None) -> History:
    """`progress` counts bytes. Raises `CkptError` for a checkpoint that cannot be read and may well be sound."""
    readings = read_run(_saved(run), progress)
    jumps = find_jumps(readings)
    steps = [_step(readings, place, jumps[place]) for place in range(len(readings))]
    warnings = list(dict.fromkeys(warning for reading in readings for warning in reading.warnings))
    warnings += [f"Step {save.step} is skipped. {save.error}" for save in run.unfinished]
    warnings += _unmeasured(readings)
    large = large_from_the_start(readings[0]) if steps[0].status is Status.OK else []
    if large:
        warnings.append(
            f"The values of {some_of(weight.label for weight in large)} are unusually large at the first step. "
            "If training diverged before that, the statuses do not show it. Check the loss."
        )

    last_good = None
    first_bad = None
    for place, step in enumerate(steps):
        if step.step is None:
            break
        if step.status is Status.OK:
            last_good = step.checkpoint
            continue
        causes = causes_of(readings[place], jumps[place], readings[:place])
        first_bad = FirstBad(step.step, causes.culprits, step.checkpoint)
        if not causes.is_ranked:
            warnings.append(
                f"Several weights hold NaN or Inf at step {step.step}, and the checkpoints do not show which went "
                "wrong first. Saving more often may show it."
            )
        break
    tracks = _tracks(readings)
    return History(run.path, warnings, steps, last_good, first_bad, _scopes(readings, tracks), tracks)


def _saved(run: Run) -> list[Saved]:
    beside = run.folder.listing()
    saved = []
    for place, target in enumerate(run.steps + run.others):
        finder = target.format.finder if target.format else Finder()
        size = sum(file.size for file in finder.files_of(target.location, beside) if file.is_file())
        saved.append(Saved(target, step_of(target) if place < len(run.steps) else None, size))
    return saved


def _step(readings: Sequence[Reading], place: int, jumps: Mapping[str, Jump]) -> Step:
    reading = readings[place]
    status = Status.OK
    reason = None
    if reading.damage:
        status = Status.DAMAGED
        reason = reading.damage[0].message
    elif reading.non_finite:
        status = Status.NON_FINITE
        first, *others = reading.non_finite
        where = plural(len(reading.non_finite), "tensor") if others else reading.layout.variables[first].label
        reason = f"NaN or Inf in {where}"
    elif jumps:
        status = Status.SUSPECT
        culprit = causes_of(reading, jumps, ()).culprits[0]
        reason = f"{culprit.label}: {culprit.reason}"
    return Step(
        checkpoint=reading.checkpoint,
        step=reading.step,
        status=status,
        weight_norm=_norm(reading, reading.norms),
        moved=_moved(readings, place, reading.norms),
        disk_bytes=reading.disk_bytes,
        optimizer_bytes=reading.layout.optimizer_bytes,
        reason=reason,
    )


def _norm(reading: Reading, names: Iterable[str]) -> float | None:
    """Of those weights that it has. None if it has none, or one of them is not finite."""
    present = [name for name in names if name in reading.norms]
    if not present or any(name in reading.non_finite for name in present):
        return None
    return joint_norm(reading.norms[name].norm for name in present)


def _change(readings: Sequence[Reading], place: int, names: Iterable[str]) -> float | None:
    reading = readings[place]
    compared = [name for name in names if name in reading.changes]
    if not compared or any(name in reading.non_finite or name in readings[place - 1].non_finite for name in compared):
        return None
    return joint_norm(reading.changes[name] for name in compared)


def _moved(readings: Sequence[Reading], place: int, names: Iterable[str]) -> float | None:
    """Over the weights that both steps have in one shape."""
    compared = [name for name in names if name in readings[place].changes]
    change = _change(readings, place, compared)
    if not change:
        return change
    before = _norm(readings[place - 1], compared)
    return min(change / before, sys.float_info.max) if before else None


def _unmeasured(readings: Sequence[Reading]) -> list[str]:
    """A warning if weights were checked for damage alone, so that `ok` says less."""
    unmeasured = [
        reading
        for reading in readings
        if not reading.damage and (not reading.norms or len(reading.norms) < len(reading.layout.weights))
    ]
    if not unmeasured:
        return []
    count = plural(len(unmeasured), "checkpoint")
    return [f"In {count}, some or all weights cannot be read as floats, so they were checked only for damage."]


def _tracks(readings: Sequence[Reading]) -> list[Track]:
    weights = {name: reading.layout.weights[name] for reading in readings for name in reading.norms}
    return [
        Track(
            name=name,
            label=weight.label,
            scope=weight.scope,
            role=weight.role,
            elements=weight.elements,
            norms=[_norm(reading, [name]) for reading in readings],
            changes=[_change(readings, place, [name]) for place in range(len(readings))],
            non_finite=[reading.norms[name].non_finite if name in reading.norms else None for reading in readings],
        )
        for name, weight in sorted(weights.items(), key=lambda item: natural_key(item[1].label))
    ]


def _scopes(readings: Sequence[Reading], tracks: Sequence[Track]) -> list[ScopeTrack]:
    members = defaultdict(list)
    for track in tracks:
        members[track.scope or NO_SCOPE].append(track)
    scopes = []
    for scope, inside in members.items():
        names = [track.name for track in inside]
        norms = [_norm(reading, names) for reading in readings]
        moved = [_moved(readings, place, names) for place in range(len(readings))]
        scopes.append(ScopeTrack(scope, sum(track.elements for track in inside), norms, moved, _has_changed(inside)))
    return scopes


def _has_changed(tracks: Sequence[Track]) -> bool | None:
    changes = [change for track in tracks for change in track.changes if change is not None]
    # A weight that turned to NaN was written to, though its change has no size.
    turned = any(0 in track.non_finite and any(track.non_finite) for track in tracks)
    if turned or any(changes):
        return True
    return False if changes else None
