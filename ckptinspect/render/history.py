"""`history` as tables, CSV and JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import nan
from typing import TYPE_CHECKING

from ckptinspect.render import columns
from ckptinspect.render import history_words as words
from ckptinspect.render.columns import Row
from ckptinspect.render.history_spark import sparkline
from ckptinspect.render.view import View
from ckptinspect.runs.results import History, ScopeTrack, Status, Step
from ckptinspect.text import plural, remainder_label, some_of

if TYPE_CHECKING:
    from ckptinspect.render.screen import Screen

_RUN_SPARK_WIDTH = 48
_SCOPE_SPARK_WIDTH = 16
_MOST_REASONS = 5
_STYLES = {Status.OK: "green", Status.SUSPECT: "yellow", Status.NON_FINITE: "red", Status.DAMAGED: "red"}
_STEP_FIELDS = ("checkpoint", "step", "status")
_VARIABLE_FIELDS = (*_STEP_FIELDS, "name", "label", "scope", "role", "elements", "norm", "change", "non_finite")
_SCOPE_FIELDS = (*_STEP_FIELDS, "scope", "elements", "norm", "moved", "trained")


def _norm_text(norm: float) -> str:
    return f"{norm:.4g}"


def _moved_text(share: float) -> str:
    return f"{share:.3g}x" if share >= 9.995 else f"{share * 100:.3g}%"


_STEP_COLUMNS = (
    columns.count("step", unknown=""),
    columns.text("checkpoint", folds=True),
    columns.size("disk_bytes", "size"),
    columns.text("status", styles=_STYLES),
    columns.number("weight_norm", "norm", _norm_text),
    columns.number("moved", None, _moved_text),
)
_SCOPE_COLUMNS = (
    columns.count("elements", spare=True),
    columns.number("norm", "last norm", _norm_text),
    columns.number("moved", "most moved", _moved_text),
    columns.text("spark", "by step"),
    columns.text("trained", show=lambda trained: "yes" if trained else "no", unknown="?", styles={"no": "yellow"}),
)


def history_view(history: History, by_scope: bool = False) -> View:
    def draw(screen: Screen) -> None:
        _draw_steps(screen, history)
        if by_scope:
            _draw_scopes(screen, history)
        _draw_answer(screen, history)

    if by_scope:
        return View(lambda: history, _SCOPE_FIELDS, lambda: _scope_rows(history), draw)
    return View(lambda: history, _VARIABLE_FIELDS, lambda: _variable_rows(history), draw)


def _variable_rows(history: History) -> Iterator[Row]:
    for place, step in enumerate(history.steps):
        shared = {field: getattr(step, field) for field in _STEP_FIELDS}
        if not history.variables:
            yield shared
        for track in history.variables:
            values = {"norm": track.norms[place], "change": track.changes[place], "non_finite": track.non_finite[place]}
            yield shared | track._asdict() | values


def _scope_rows(history: History) -> Iterator[Row]:
    for place, step in enumerate(history.steps):
        shared = {field: getattr(step, field) for field in _STEP_FIELDS}
        if not history.scopes:
            yield shared
        for track in history.scopes:
            yield shared | track._asdict() | {"norm": track.norms[place], "moved": track.moved[place]}


def _draw_steps(screen: Screen, history: History) -> None:
    names = words.short_names(history)
    rows = [step._asdict() | {"checkpoint": names[step.checkpoint]} for step in history.steps]
    for place, row in enumerate(rows):
        # There is no step before these, so nothing is unknown.
        if row["moved"] is None and (place == 0 or row["step"] is None):
            del row["moved"]
    screen.table(_STEP_COLUMNS, rows)
    screen.say()
    steps = _numbered(history)
    if len(steps) < 2:
        return
    bad = {place for place, step in enumerate(steps) if step.status in (Status.NON_FINITE, Status.DAMAGED)}
    for title, values, show in [
        ("norm", [step.weight_norm for step in steps], _norm_text),
        ("moved", [step.moved for step in steps], _moved_text),
    ]:
        known = sorted(value for value in values if value is not None)
        ends = dict.fromkeys(map(show, known[:1] + known[-1:]))
        span = " to ".join(ends) or "not measured"
        spark = sparkline(_marked(values, bad), _RUN_SPARK_WIDTH, from_zero=title == "moved")
        screen.say(f"{title:<7}", (screen.glyphs(spark), "cyan"), f"  {span}", wrap=False)
    screen.say()


def _numbered(history: History) -> list[Step]:
    return [step for step in history.steps if step.step is not None]


def _marked(values: Sequence[float | None], bad: set[int]) -> list[float | None]:
    return [nan if place in bad else value for place, value in enumerate(values)]


def _draw_scopes(screen: Screen, history: History) -> None:
    count = len(_numbered(history)) or len(history.steps)
    non_finite = words.non_finite_steps(history)

    def row(track: ScopeTrack) -> Row:
        moved = track.moved[:count]
        spark = sparkline(_marked(moved, non_finite[track.scope]), _SCOPE_SPARK_WIDTH, from_zero=True)
        most = max((share for share in moved if share is not None), default=None)
        return track._asdict() | {"norm": track.norms[count - 1], "moved": most, "spark": screen.glyphs(spark)}

    separator = "/" if any("/" in track.scope for track in history.scopes) else "."
    screen.table([columns.text("scope", folds=True, separator=separator), *_SCOPE_COLUMNS], map(row, history.scopes))
    screen.say()
    still = [track.scope for track in history.scopes if track.trained is False]
    if still:
        screen.say(f"{len(still):,} of {plural(len(history.scopes), 'scope')} never moved: {some_of(still)}.")


def _draw_answer(screen: Screen, history: History) -> None:
    screen.say(words.tally(history))
    if history.last_good:
        screen.say(("Last good: ", "green"), history.last_good)
    elif history.first_bad:
        screen.say(("Last good: ", "red"), "none before the first bad one")
    culprits = words.culprits(history)
    if history.first_bad:
        screen.say(("First bad: ", "red"), history.first_bad.checkpoint)
    if culprits:
        screen.say(words.culprits_heading(history))
    for culprit in culprits[: words.MOST_CULPRITS]:
        screen.say((culprit.label, "bold"), f": {culprit.reason}", indent=2)
    _draw_reasons(screen, history)


def _draw_reasons(screen: Screen, history: History) -> None:
    """For each damaged step, and each other one at which the status turns bad, unless its variables are listed."""
    listed = history.first_bad.checkpoint if history.first_bad and history.first_bad.variables else None
    turns = []
    before = Status.OK
    for step in history.steps:
        is_news = step.status is not before and step.checkpoint != listed
        if step.reason and (is_news or step.status is Status.DAMAGED):
            turns.append(step)
        before = step.status
    names = words.short_names(history)
    for step in turns[:_MOST_REASONS]:
        screen.say(f"{names[step.checkpoint]} is ", (step.status, _STYLES[step.status]), f": {step.reason}")
    if len(turns) > _MOST_REASONS:
        screen.say(f"{remainder_label(len(turns) - _MOST_REASONS)} The JSON has the reason for every step.")
