"""The text of the pane: the facts of a scope or a tensor, and then the tensor's values."""

from collections.abc import Iterator
from math import ceil

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from ckptinspect.analysis.tensor_details import Bin, Preview, Scaling
from ckptinspect.browse.heat_map import draw_heat_map
from ckptinspect.browse.outline import Node, Outline
from ckptinspect.browse.tree import PARTS
from ckptinspect.render.tensor import array_text
from ckptinspect.text import format_bytes, format_shape, plural, printable
from ckptinspect.values.statistics import Statistics

_BAR_CELLS = 22
# Up to this many values are easier to read as they are than as pictures.
_FEW_VALUES = 20


def describe_scope(node: Node) -> Iterator[RenderableType]:
    totals = node.totals
    facts = {
        "size": format_bytes(totals.bytes),
        "holds": f"{plural(totals.variables, 'tensor')}, {plural(totals.elements, 'element')}",
    }
    for role, size in sorted(totals.bytes_by_role.items(), key=lambda item: -item[1]):
        facts[role] = f"{format_bytes(size):>10} {size / (totals.bytes or 1):>7.1%}"
    yield Text(printable(node.path), "bold")
    yield _table(facts)


def describe_tensor(outline: Outline, row: int) -> Iterator[RenderableType]:
    checkpoint = outline.checkpoint
    variable = checkpoint.variable(row)
    slots = [checkpoint.variable(slot) for slot in outline.slots_of(row)]
    facts = {
        "key": variable.name if variable.name != variable.label else None,
        "type": f"{variable.dtype} {format_shape(variable.shape)}",
        "size": f"{format_bytes(variable.bytes)}, {plural(variable.elements, 'element')}",
        "shared": "Its bytes are counted under another tensor." if row in outline.repeats else None,
        "role": f"{variable.role} (evidence: {variable.evidence})",
        "owner": variable.slot_of and checkpoint.naming.tidy(variable.slot_of),
        "slots": ", ".join(
            f"{slot.label.removeprefix(variable.label + checkpoint.naming.separator)} ({format_bytes(slot.bytes)})"
            for slot in slots
        ),
        "device": variable.device,
        "shard": variable.shard,
    }
    yield Text(printable(variable.label), "bold")
    yield _table({name: fact for name, fact in facts.items() if fact})


def describe_values(preview: Preview, width: int, colour: bool) -> Iterator[RenderableType]:
    tensor = preview.tensor
    if tensor.note:
        yield Text(printable(tensor.note))
        return
    if not tensor.variable.elements:
        yield Text("The tensor is empty.")
        return
    if tensor.quantization:
        yield Text(_describe_scaling(tensor.quantization))
    if tensor.statistics and tensor.variable.elements > 1:
        yield _statistics(tensor.statistics)
    if tensor.variable.elements > _FEW_VALUES:
        if tensor.histogram:
            yield _histogram(tensor.histogram)
        if preview.heat_map:
            yield draw_heat_map(preview.heat_map, colour)
    if tensor.values is not None:
        lines = array_text(tensor.values, width, abridged=tensor.abridged).split("\n")
        yield Text("\n".join(map(printable, lines)))


def _table(facts: dict[str, str]) -> Table:
    table = Table.grid(padding=(0, 2, 0, 0))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    for name, fact in facts.items():
        table.add_row(Text(name), Text(printable(fact)))
    return table


def _describe_scaling(scaling: Scaling) -> str:
    return (
        f"Quantized, with {plural(scaling.scales.size, 'scale')}. These are the stored values. "
        "A real value is (stored - zero point) x scale."
    )


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return str(value) if isinstance(value, int) else f"{value:.4g}"


def _statistics(statistics: Statistics) -> Text:
    text = Text()
    for name in ("min", "max", "mean", "std"):
        text.append(f"{name} ", "dim").append(f"{_number(getattr(statistics, name))}  ")
    text.append("\nzeros ", "dim").append(f"{statistics.zeros:,}")
    for name, count in (("NaN", statistics.nan), ("Inf", statistics.inf)):
        if count:
            text.append(f"  {name} {count:,}", "bold red")
        else:
            text.append(f"  {name} ", "dim").append("0")
    return text


def _histogram(bins: tuple[Bin, ...]) -> Text:
    """Each bar starts at the number beside it."""
    tallest = max(found.elements for found in bins) or 1
    edges = _edges(bins)
    width = max(map(len, edges))
    lines = []
    for edge, found in zip(edges, bins, strict=True):
        bar = "▇" * ceil(_BAR_CELLS * found.elements / tallest)
        lines.append(Text.assemble(f"{edge:>{width}} ", (bar, PARTS[0][2]), (f" {found.elements:,}", "dim")))
    return Text("\n").join(lines)


def _edges(bins: tuple[Bin, ...]) -> list[str]:
    """With enough digits to tell them apart."""
    for digits in range(3, 18):
        edges = [f"{found.low:.{digits}g}" for found in bins]
        if len(set(edges)) == len(edges):
            break
    return edges
