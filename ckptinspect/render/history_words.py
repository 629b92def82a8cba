"""What the table and the page of `history` both say."""

import os
from collections import Counter

from ckptinspect.analysis.groups import NO_SCOPE
from ckptinspect.runs.results import Culprit, History, Status
from ckptinspect.text import plural

MOST_CULPRITS = 5


def short_names(history: History) -> dict[str, str]:
    """Each checkpoint's path without the folder that they all share."""
    paths = [step.checkpoint for step in history.steps]
    shared = os.path.commonprefix(paths)  # noqa: RUF071 - `commonpath` would break a URL
    start = max(shared.rfind("/"), shared.rfind(os.sep)) + 1
    return {path: path[start:] or path for path in paths}


def tally(history: History) -> str:
    """Such as `6 checkpoints: 4 ok, 2 suspect.`"""
    counts = Counter(step.status for step in history.steps)
    parts = [f"{counts[status]:,} {status}" for status in Status if counts[status]]
    return f"{plural(len(history.steps), 'checkpoint')}: {', '.join(parts)}."


def culprits(history: History) -> list[Culprit]:
    return history.first_bad.variables if history.first_bad else []


def culprits_heading(history: History) -> str:
    count = len(culprits(history))
    if count == 1:
        return "This variable went wrong first:"
    shown = (
        f"These {MOST_CULPRITS} are the most likely causes"
        if count > MOST_CULPRITS
        else "The most likely cause is listed first"
    )
    return f"{plural(count, 'variable')} went wrong first. {shown}:"


def non_finite_steps(history: History) -> dict[str, set[int]]:
    """For each scope, the places in `history.steps` at which one of its weights holds NaN or Inf."""
    places: dict[str, set[int]] = {track.scope: set() for track in history.scopes}
    for track in history.variables:
        places[track.scope or NO_SCOPE].update(place for place, count in enumerate(track.non_finite) if count)
    return places
