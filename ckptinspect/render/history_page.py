"""`history --html`."""

from collections.abc import Iterable

from ckptinspect.render import history_words as words
from ckptinspect.render.html_page import html_page
from ckptinspect.runs.results import History
from ckptinspect.text import format_bytes


def history_page(history: History) -> str:
    names = words.short_names(history)
    non_finite = words.non_finite_steps(history)
    layers = [
        {
            "scope": track.scope,
            "trained": track.trained,
            "norms": _rounded(track.norms),
            "moved": _rounded(track.moved),
            "non_finite": [int(place in non_finite[track.scope]) for place in range(len(history.steps))],
        }
        for track in history.scopes
    ]
    culprits = words.culprits(history)
    data = {
        "path": history.run,
        "description": words.tally(history),
        "cards": [
            ("Last good", names[history.last_good] if history.last_good else "none"),
            ("First bad", names[history.first_bad.checkpoint] if history.first_bad else "none"),
            ("On disk", format_bytes(sum(step.disk_bytes for step in history.steps))),
        ],
        "summary": [words.culprits_heading(history)] if culprits else [],
        "culprits": culprits[: words.MOST_CULPRITS],
        "steps": [step._asdict() | {"name": names[step.checkpoint]} for step in history.steps],
        "layers": layers,
        "warnings": history.warnings,
    }
    return html_page("history", data)


def _rounded(values: Iterable[float | None]) -> list[float | None]:
    """To the digits that the page shows, which makes the file less than half the size."""
    return [None if value is None else float(f"{value:.4g}") for value in values]
