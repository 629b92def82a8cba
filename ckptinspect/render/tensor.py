"""`show`."""

from __future__ import annotations

import sys
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np

from ckptinspect.analysis.tensor_details import EDGE_ITEMS, Scaling, Tensor
from ckptinspect.analysis.tensor_list import Tensors
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.render import columns
from ckptinspect.render.listing import draw_title
from ckptinspect.render.view import View
from ckptinspect.text import decode_name, format_bytes, format_shape, plural
from ckptinspect.values.statistics import Statistics

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array
    from ckptinspect.render.screen import Screen

_BAR_CELLS = 30
_LONGEST_STRING = 200


def tensors_view(tensors: Tensors, all_values: bool = False, checkpoint: Checkpoint | None = None) -> View:
    """The command passes `checkpoint`, for the title. A result in Python is drawn without it."""

    def document() -> dict[str, Any]:
        described = [_document(tensor) for tensor in tensors]
        return {"checkpoint": tensors.checkpoint, "warnings": tensors.warnings, "variables": described}

    def draw(screen: Screen) -> None:
        if checkpoint is not None:
            draw_title(screen, checkpoint)
        for tensor in tensors:
            if tensor is not tensors[0]:
                screen.say()
            _draw_facts(screen, tensor)
            _draw_statistics(screen, tensor)
            _draw_histogram(screen, tensor)
            _draw_values(screen, tensor, all_values, in_python=checkpoint is None)

    fields = ["name", "label", "dtype", "shape", "elements", "bytes", "role", "slice", *Statistics._fields]
    return View(document, fields, lambda: map(_row, tensors), draw)


def _row(tensor: Tensor) -> dict[str, Any]:
    statistics = tensor.statistics._asdict() if tensor.statistics else {}
    return tensor.variable._asdict() | {"slice": tensor.slice} | statistics


def _document(tensor: Tensor) -> dict[str, Any]:
    return tensor.variable._asdict() | {
        "slots": [slot.name for slot in tensor.slots],
        "slice": tensor.slice,
        "statistics": tensor.statistics,
        "histogram": tensor.histogram,
        "values": None if tensor.values is None or tensor.abridged else json_values(tensor.values),
        "error": tensor.error,
        "quantization": tensor.quantization and _scaling_document(tensor.quantization),
    }


def _scaling_document(scaling: Scaling) -> dict[str, Any]:
    return scaling._asdict() | {"scales": json_values(scaling.scales), "zero_points": json_values(scaling.zero_points)}


def json_values(values: Array) -> Any:
    if values.dtype.kind in "Oc":
        texts = [decode_name(value) if isinstance(value, bytes) else str(value) for value in values.flat]
        values = np.array(texts, object).reshape(values.shape)
    return _native(values).tolist()


def array_text(values: Array, width: int, *, abridged: bool, exact: bool = False) -> str:
    def string(value: Any) -> str:
        return f"{value[:_LONGEST_STRING]!r}..." if not exact and len(value) > _LONGEST_STRING else repr(value)

    return np.array2string(
        _native(values),
        max_line_width=min(width, 120),
        threshold=0 if abridged else sys.maxsize,
        edgeitems=EDGE_ITEMS,
        floatmode="unique" if exact else "maxprec",
        formatter={"object": string},
    )


def _native(values: Array) -> Array:
    """The types of ml_dtypes, as the NumPy type that holds each of their values."""
    if values.dtype.type.__module__ == "numpy":
        return values
    return values.astype(np.float32 if "float" in values.dtype.name else np.int8)


def _draw_facts(screen: Screen, tensor: Tensor) -> None:
    variable = tensor.variable
    screen.say((variable.label, "bold"))
    size = f"{plural(variable.elements, 'element')}, {format_bytes(variable.bytes)}"
    facts = {
        "key": variable.name if variable.name != variable.label else None,
        "type": f"{variable.dtype} {format_shape(variable.shape)}, {size}",
        "scale": tensor.quantization and _describe_scales(tensor.quantization),
        "zero": tensor.quantization and _describe_range(tensor.quantization.zero_points),
        "role": f"{variable.role} (evidence: {variable.evidence})",
        "sets": ", ".join(variable.sets),
        "owner": variable.slot_of,
        "slots": ", ".join(slot.label for slot in tensor.slots),
        "device": variable.device,
        "slice": tensor.slice and f"[{tensor.slice}], of shape {format_shape(tensor.shape)}",
    }
    for name, fact in facts.items():
        if fact:
            screen.say((f"{name:<7}", "dim"), fact, indent=2)
    if tensor.note:
        screen.say(tensor.note, indent=2)
    if tensor.quantization:
        screen.say("These are the stored values. A real value is (stored - zero) x scale.", indent=2)


def _describe_scales(scaling: Scaling) -> str:
    scales = _describe_range(scaling.scales)
    if scaling.axis is None:
        return scales
    unit = "index" if scaling.block_size is None else f"block of {scaling.block_size:,}"
    return f"{scales}, one for each {unit} along axis {scaling.axis}"


def _describe_range(values: Array) -> str:
    if not values.size:
        return "none"
    values = _native(values)
    low, high = f"{values.min():.6g}", f"{values.max():.6g}"
    return low if low == high else f"{low} to {high}"


def _draw_statistics(screen: Screen, tensor: Tensor) -> None:
    def short(value: float) -> str:
        return str(value) if isinstance(value, int) else f"{value:.6g}"

    if tensor.statistics and tensor.shape:
        screen.say()
        moments = [columns.number(name, None, short, unknown="-") for name in ("min", "max", "mean", "std")]
        counts = [columns.count("zeros"), columns.count("nan", "NaN"), columns.count("inf", "Inf")]
        screen.table([*moments, *counts], [tensor.statistics._asdict()])


def _draw_histogram(screen: Screen, tensor: Tensor) -> None:
    counts = [row.elements for row in tensor.histogram]
    # A handful of values is easier to read as it is.
    if sum(counts) <= 2 * len(counts):
        return
    rows = []
    for row in tensor.histogram:
        bar = "█" * ceil(_BAR_CELLS * row.elements / max(counts))
        rows.append(row._asdict() | {"bar": screen.glyphs(bar)})
    edges = [columns.number("low", "from", "{:.4g}".format), columns.number("high", "to", "{:.4g}".format)]
    screen.say()
    screen.table([*edges, columns.count("elements"), columns.text("bar", "", spare=True)], rows)


def _draw_values(screen: Screen, tensor: Tensor, all_values: bool, *, in_python: bool) -> None:
    if tensor.values is not None:
        screen.say()
        screen.lines(array_text(tensor.values, screen.width, abridged=tensor.abridged, exact=all_values))
    if tensor.abridged:
        option = "all_values=True" if in_python else "--all"
        screen.say((f"Use {option} for every value, or NAME[:2, :4] for a slice.", "dim"))
