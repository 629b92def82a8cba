"""`graph`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ckptinspect.analysis.graph import GraphSummary, NodeGroup
from ckptinspect.graphs.ports import FEEDER_OPS, Port
from ckptinspect.render import columns
from ckptinspect.render.columns import View
from ckptinspect.text import plural, some_of

if TYPE_CHECKING:
    from ckptinspect.render.screen import Screen


def draw_ports(screen: Screen, title: str, ports: Sequence[Port]) -> None:
    if not ports:
        screen.say(f"No {title} was found.")
        return
    renamed = any(port.tensor not in (port.name, f"{port.name}:0") for port in ports)
    screen.table(
        [
            columns.text("name", title, folds=True),
            *([columns.text("tensor")] if renamed else []),
            columns.text("dtype", unknown="?"),
            columns.shape(),
            columns.text("op", spare=True),
        ],
        (port._asdict() for port in ports),
    )


def graph_view(summary: GraphSummary, find: str | None, by: str | None) -> View:
    def rows() -> list[dict[str, Any]]:
        if by:
            return [group._asdict() for group in summary.groups]
        kinds = {"match": summary.matches} if find else {"input": summary.inputs, "output": summary.outputs}
        return [port._asdict() | {"kind": kind} for kind, ports in kinds.items() for port in ports]

    def draw(screen: Screen) -> None:
        screen.say((summary.graph, "bold"))
        signature = f"; signature {summary.signature}" if summary.signature else ""
        screen.say((plural(summary.nodes, "node") + signature, "dim"))
        screen.say()
        if find:
            draw_ports(screen, "matching node", summary.matches)
        if by:
            _draw_groups(screen, summary, by)
        if not find and not by:
            _draw_ends(screen, summary)

    return View(lambda: summary, NodeGroup._fields if by else ["kind", *Port._fields], rows, draw)


def _draw_ends(screen: Screen, summary: GraphSummary) -> None:
    draw_ports(screen, "input", summary.inputs)
    screen.say()
    certain = len(summary.chosen) == len(summary.outputs)
    draw_ports(screen, "output" if certain else "likely output", summary.outputs)
    notes = []
    if others := [key for key in summary.signatures if key != summary.signature]:
        notes.append(f"Other signatures: {some_of(others, 12)}. Pick one with --signature.")
    if summary.outputs and not certain:
        taken = f"`freeze` and `run` take {some_of(summary.chosen, 9)}." if summary.chosen else ""
        notes.append(f"The likeliest is first. {taken or 'Name yours with --output-node or --fetch.'}")
    if fed := [port.name for port in summary.inputs if port.op in FEEDER_OPS]:
        notes.append(f"A queue or iterator supplies the data; `freeze --input-node {fed[0]}` replaces it.")
    if notes:
        screen.say()
        screen.say(" ".join(notes))


def _draw_groups(screen: Screen, summary: GraphSummary, by: str) -> None:
    everything = sum(group.bytes for group in summary.groups)
    share = columns.number("share", None, "{:.1%}".format)
    screen.table(
        [columns.text("key", by, folds=True), columns.count("nodes"), columns.size("bytes"), share],
        (group._asdict() | {"share": group.bytes / (everything or 1)} for group in summary.groups),
        {"key": "total", "nodes": summary.nodes, "bytes": everything},
    )
    if summary.constants:
        screen.say()
        screen.table(
            [
                columns.text("name", "largest constants", folds=True),
                columns.text("dtype"),
                columns.shape(),
                columns.size("bytes"),
            ],
            (constant._asdict() for constant in summary.constants),
        )
