"""A series of values as one short line of text."""

from collections.abc import Sequence
from math import isnan, log

_BARS = "▁▂▃▄▅▆▇█"
# A divergence spans many powers of ten, and would flatten the rest of a linear scale.
_WIDEST_LINEAR_RATIO = 100


def sparkline(values: Sequence[float | None], width: int, *, from_zero: bool = False) -> str:
    """At most `width` characters: a bar for a value, `!` for NaN and a space for None. No value is negative.

    Where values share a character it shows the worst, so that no spike is lost. With `from_zero`, only 0 gets the
    lowest bar.
    """
    count = min(len(values), width)
    cells = [_worst(values[n * len(values) // count : (n + 1) * len(values) // count]) for n in range(count)]
    known = [cell for cell in cells if cell is not None and not isnan(cell)]
    bars: dict[float, str] = {}
    for value, height in _heights(known, from_zero).items():
        lowest = 1 if from_zero and value > 0 else 0
        bars[value] = _BARS[max(lowest, round(height * (len(_BARS) - 1)))]
    return "".join(" " if cell is None else bars.get(cell, "!") for cell in cells)


def _worst(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return max(known, key=lambda value: (isnan(value), value), default=None)


def _heights(values: list[float], from_zero: bool) -> dict[float, float]:
    """Each value's height, from 0 to 1."""
    high = max(values, default=0)
    least = min((value for value in values if value > 0), default=high)
    if high > _WIDEST_LINEAR_RATIO * least:
        return {value: (log(max(value, least)) - log(least)) / (log(high) - log(least)) for value in values}
    low = 0 if from_zero else min(values, default=0)
    return {value: (value - low) / (high - low) if high > low else 0 for value in values}
