"""NumPy's basic indexing, as a user types it after a variable's name."""

import re
from typing import NamedTuple

from ckptinspect.errors import CkptError
from ckptinspect.model.dtypes import Shape
from ckptinspect.text import format_shape

_INTEGER = r"\s*([-+]?\d{1,19})?\s*"
_SLICE = re.compile(rf"{_INTEGER}:{_INTEGER}(?::{_INTEGER})?")


class Selection(NamedTuple):
    """The positions chosen on each axis, and the shape of the result."""

    axes: list[range]
    shape: Shape


def parse_index(text: str, shape: Shape) -> Selection:
    """`text` is what stands between the brackets, such as `:2, 3`."""
    axes = []
    lengths = []
    for part, length in zip(_one_part_per_axis(text, shape), shape, strict=True):
        bounds = _SLICE.fullmatch(part)
        if bounds and int(bounds[3] or 1) != 0:
            start, stop, step = (int(bound) if bound else None for bound in bounds.groups())
            axes.append(range(length)[start:stop:step])
            lengths.append(len(axes[-1]))
        elif not part or not re.fullmatch(_INTEGER, part):
            raise CkptError(f"'{part}' is not an index or a slice", hint="Use NumPy syntax, such as [:2, 3, ::4].")
        elif -length <= int(part) < length:
            position = int(part) % length
            axes.append(range(position, position + 1))
        else:
            raise CkptError(f"The index {part} is out of range for the shape {format_shape(shape)}.")
    return Selection(axes, tuple(lengths))


def _one_part_per_axis(text: str, shape: Shape) -> list[str]:
    """With `:` for the axes that `...` stands for, or that are left off at the end."""
    text = text.strip()
    parts = [part.strip() for part in text.removesuffix(",").split(",")] if text else []
    ellipsis = parts.index("...") if "..." in parts else len(parts)
    before = parts[:ellipsis]
    after = parts[ellipsis + 1 :]
    missing = len(shape) - len(before) - len(after)
    if missing < 0:
        raise CkptError(f"[{text}] has more axes than the shape {format_shape(shape)}.")
    return before + [":"] * missing + after
