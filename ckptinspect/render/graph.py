"""The output of the `graph` command."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ckptinspect.analysis.graph_summary import Constant, GraphSummary, NodeGroup
from ckptinspect.graphs.ports import FEEDER_OPS, MAX_SIGNATURES_SHOWN, Port
from ckptinspect.render import columns
from ckptinspect.render.columns import Row
from ckptinspect.render.view import View
from ckptinspect.text import plural, some_of

if TYPE_CHECKING:
    from ckptinspect.render.screen import Screen

_MAX_CHOSEN_SHOWN = 9


def graph_view(summary: GraphSummary, find: str | None, by: str | None) -> View:
    """Show the groups with `by`, the matching nodes with `find`, and otherwise the inputs and outputs."""

    def rows() -> list[Row]:
        if by:
            return [group._asdict() for group in summary.groups]
        if find:
            return _port_rows("match", summary.matches)
        return _port_rows("input", summary.inputs) + _port_rows("output", summary.outputs)

    def draw(screen: Screen) -> None:
        _draw_heading(screen, summary)
        if find:
            draw_ports(screen, "matching node", summary.matches)
        if by:
            _draw_groups(screen, summary, by)
            _draw_constants(screen, summary.constants)
        if not find and not by:
            _draw_inputs_and_outputs(screen, summary)

    fields = NodeGroup._fields if by else ("kind", *Port._fields)
    return View(document=lambda: summary, fields=fields, rows=rows, draw=draw)


def draw_ports(screen: Screen, title: str, ports: Sequence[Port]) -> None:
    """A table of inputs or outputs. It has a `tensor` column only if that adds something to the names."""
    if not ports:
        screen.say(f"No {title} was found.")
        return
    table_columns = [columns.text("name", title, folds=True)]
    if any(port.tensor not in (port.name, f"{port.name}:0") for port in ports):
        table_columns.append(columns.text("tensor"))
    table_columns += [columns.text("dtype", unknown="?"), columns.shape(), columns.text("op", spare=True)]
    screen.table(table_columns, (port._asdict() for port in ports))


def _port_rows(kind: str, ports: Sequence[Port]) -> list[Row]:
    return [port._asdict() | {"kind": kind} for port in ports]


def _draw_heading(screen: Screen, summary: GraphSummary) -> None:
    details = plural(summary.nodes, "node")
    if summary.signature:
        details += f"; signature {summary.signature}"
    screen.say((summary.graph, "bold"))
    screen.say((details, "dim"))
    screen.say()


def _draw_inputs_and_outputs(screen: Screen, summary: GraphSummary) -> None:
    draw_ports(screen, "input", summary.inputs)
    screen.say()
    draw_ports(screen, "output" if _outputs_are_certain(summary) else "likely output", summary.outputs)
    notes = _notes(summary)
    if notes:
        screen.say()
        screen.say(" ".join(notes))


def _outputs_are_certain(summary: GraphSummary) -> bool:
    return summary.signature is not None or len(summary.chosen) == len(summary.outputs)


def _notes(summary: GraphSummary) -> list[str]:
    """Sentences on the choices that are left to the user."""
    notes = []
    other_signatures = [name for name in summary.signatures if name != summary.signature]
    if other_signatures:
        listed = some_of(other_signatures, MAX_SIGNATURES_SHOWN)
        notes.append(f"Other signatures: {listed}. Choose one with --signature.")
        if not summary.chosen:
            notes.append("There is no default signature, so `freeze` and `run` need that option.")

    if summary.outputs and not _outputs_are_certain(summary):
        notes.append("The most likely output is first.")
        if summary.chosen:
            notes.append(f"`freeze` and `run` use {some_of(summary.chosen, _MAX_CHOSEN_SHOWN)}.")
        else:
            notes.append("Choose the outputs with --output-node or --fetch.")

    feeders = [port.name for port in summary.inputs if port.op in FEEDER_OPS]
    if feeders:
        notes.append(
            "A queue or iterator supplies the data. To replace it with an input, "
            f"use `freeze --input-node {feeders[0]}`."
        )
    return notes


def _draw_groups(screen: Screen, summary: GraphSummary, by: str) -> None:
    total_bytes = sum(group.bytes for group in summary.groups)
    table_columns = [
        columns.text("key", by, folds=True),
        columns.count("nodes"),
        columns.size("bytes"),
        columns.number("share", None, "{:.1%}".format),
    ]
    rows = (group._asdict() | {"share": group.bytes / max(total_bytes, 1)} for group in summary.groups)
    total_row = {"key": "total", "nodes": summary.nodes, "bytes": total_bytes}
    screen.table(table_columns, rows, total_row)


def _draw_constants(screen: Screen, constants: Sequence[Constant]) -> None:
    if not constants:
        return
    table_columns = [
        columns.text("name", "largest constants", folds=True),
        columns.text("dtype"),
        columns.shape(),
        columns.size("bytes"),
    ]
    screen.say()
    screen.table(table_columns, (constant._asdict() for constant in constants))
