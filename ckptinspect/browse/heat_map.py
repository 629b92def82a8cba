"""A heat map as text: in colour, or in shades for a terminal without colour."""

import numpy as np
from rich.text import Text

from ckptinspect.values.heat_map import MOST_COLUMNS, HeatMap

_COLOURS = ("#2a1a5e", "#453781", "#33638d", "#238a8d", "#29af7f", "#73d055", "#b8de29", "#fde725")
_SHADES = "·░▒▓█"
_NOT_FINITE = Text("!", "bold white on red")


def draw_heat_map(heat_map: HeatMap, colour: bool) -> Text:
    scale = [Text("█", shade) for shade in _COLOURS] if colour else [Text(shade) for shade in _SHADES]
    finite = heat_map.cells[np.isfinite(heat_map.cells)]
    low = float(finite.min()) if finite.size else 0.0
    high = float(finite.max()) if finite.size else 0.0
    # Rounding in the means must not show as a pattern.
    is_flat = high - low <= high * 1e-9

    def cell(value: float) -> Text:
        if np.isnan(value):
            return _NOT_FINITE
        level = 0 if is_flat else int((value - low) / (high - low) * len(scale))
        return scale[min(level, len(scale) - 1)]

    cell_width = min(MOST_COLUMNS // heat_map.cells.shape[1], 4)
    lines = [Text(f"Mean magnitude, as {heat_map.rows:,} x {heat_map.columns:,}", "dim")]
    for values in heat_map.cells:
        lines.append(Text().join(cell(value) for value in values for _ in range(cell_width)))
    keys = []
    if finite.size and is_flat:
        keys.append(Text.assemble(scale[0], f" {low:.4g}"))
    elif finite.size:
        keys.append(Text.assemble(f"{low:.4g} ", *scale, f" {high:.4g}"))
    if finite.size < heat_map.cells.size:
        keys.append(Text.assemble(_NOT_FINITE, " NaN or Inf"))
    lines.append(Text("  ").join(keys))
    return Text("\n", no_wrap=True, overflow="crop").join(lines)
