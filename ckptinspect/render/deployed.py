"""`freeze`, `merge` and `run`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ckptinspect.graphs.ports import Port
from ckptinspect.render.columns import View
from ckptinspect.render.graph import draw_ports
from ckptinspect.render.tensor import array_text, json_values
from ckptinspect.text import format_bytes, format_shape, plural

if TYPE_CHECKING:
    from ckptinspect.deploy.freeze import Frozen
    from ckptinspect.deploy.run import Outputs
    from ckptinspect.render.screen import Screen

_FIELDS = ("kind", *Port._fields)
_MOST_JSON_VALUES = 100_000


def _rows(inputs: Sequence[Port], outputs: Sequence[Port]) -> list[dict[str, Any]]:
    return [
        port._asdict() | {"kind": kind} for kind, ports in (("input", inputs), ("output", outputs)) for port in ports
    ]


def python_for(frozen: Frozen) -> str:
    required = [port for port in frozen.inputs if not port.optional]
    feeds = [f"        {port.tensor!r}: ...,  # {port.dtype} {format_shape(port.shape)}" for port in required]
    fetches = [port.tensor for port in frozen.outputs]
    lines = [
        "import tensorflow as tf",
        f"graph_def = tf.compat.v1.GraphDef.FromString(open({frozen.out!r}, 'rb').read())",
        "with tf.Graph().as_default(), tf.compat.v1.Session() as session:",
        "    tf.import_graph_def(graph_def, name='')",
        *([f"    session.run({frozen.init_op!r})"] if frozen.init_op else []),
        *(
            [f"    outputs = session.run({fetches!r}, {{", *feeds, "    })"]
            if feeds
            else [f"    outputs = session.run({fetches!r})"]
        ),
    ]
    return "\n".join(lines)


def frozen_view(frozen: Frozen) -> View:
    def draw(screen: Screen) -> None:
        screen.say((f"Wrote {frozen.out}: {format_bytes(frozen.disk_bytes)}, {plural(frozen.nodes, 'node')}.", "bold"))
        for note in frozen.notes:
            screen.say(note)
        for title, ports in (("input", frozen.inputs), ("output", frozen.outputs)):
            screen.say()
            draw_ports(screen, title, ports)
        screen.say()
        screen.lines(python_for(frozen))

    return View(lambda: frozen, _FIELDS, lambda: _rows(frozen.inputs, frozen.outputs), draw)


def outputs_view(result: Outputs) -> View:
    def document() -> dict[str, Any]:
        values = {name: json_values(v) if v.size <= _MOST_JSON_VALUES else None for name, v in result.values.items()}
        return result._asdict() | {"values": values}

    def draw(screen: Screen) -> None:
        screen.say((result.model, "bold"))
        for note in result.notes:
            screen.say(note)
        for port in result.inputs:
            screen.say(f"Fed {port.name}: {port.dtype} {format_shape(port.shape)}")
        for port in result.outputs:
            screen.say()
            screen.say((port.name, "bold"), f": {port.dtype} {format_shape(port.shape)}")
            screen.lines(
                array_text(result.values[port.name], screen.width, abridged=result.values[port.name].size > 100)
            )

    return View(document, _FIELDS, lambda: _rows(result.inputs, result.outputs), draw)
