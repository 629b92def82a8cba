"""The views of `freeze`, `merge` and `run`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ckptinspect.graphs.ports import Port
from ckptinspect.render.graph import draw_ports
from ckptinspect.render.tensor import array_text, json_values
from ckptinspect.render.view import View
from ckptinspect.text import format_bytes, format_shape, plural

if TYPE_CHECKING:
    from ckptinspect.deploy.execute import Outputs
    from ckptinspect.deploy.freeze import Frozen
    from ckptinspect.render.screen import Screen

_CSV_FIELDS = ("kind", *Port._fields)
# An output with more values than this is null in JSON.
_MAX_JSON_VALUES = 100_000
# An output with more values than this is abridged on the screen.
_MAX_PRINTED_VALUES = 100


def frozen_view(frozen: Frozen) -> View:
    """The view of a graph that `freeze` or `merge` wrote."""

    def draw(screen: Screen) -> None:
        screen.say((f"Wrote {frozen.out}: {format_bytes(frozen.disk_bytes)}, {plural(frozen.nodes, 'node')}.", "bold"))
        for note in frozen.notes:
            screen.say(note)
        screen.say()
        draw_ports(screen, "input", frozen.inputs)
        screen.say()
        draw_ports(screen, "output", frozen.outputs)
        screen.say()
        screen.lines(_example_program(frozen))

    return View(lambda: frozen, _CSV_FIELDS, lambda: _csv_rows(frozen.inputs, frozen.outputs), draw)


def outputs_view(result: Outputs) -> View:
    """The view of what `run` computed."""

    def document() -> dict[str, Any]:
        values = {}
        for name, value in result.values.items():
            values[name] = json_values(value) if value.size <= _MAX_JSON_VALUES else None
        return result._asdict() | {"values": values}

    def draw(screen: Screen) -> None:
        screen.say((result.model, "bold"))
        for note in result.notes:
            screen.say(note)
        for port in result.inputs:
            screen.say(f"Fed {port.name}: {_dtype_and_shape(port)}")
        for port in result.outputs:
            value = result.values[port.name]
            screen.say()
            screen.say((port.name, "bold"), f": {_dtype_and_shape(port)}")
            screen.lines(array_text(value, screen.width, abridged=value.size > _MAX_PRINTED_VALUES))

    return View(document, _CSV_FIELDS, lambda: _csv_rows(result.inputs, result.outputs), draw)


def _csv_rows(inputs: Sequence[Port], outputs: Sequence[Port]) -> list[dict[str, Any]]:
    input_rows = [port._asdict() | {"kind": "input"} for port in inputs]
    output_rows = [port._asdict() | {"kind": "output"} for port in outputs]
    return input_rows + output_rows


def _example_program(frozen: Frozen) -> str:
    """Python code that loads and runs the graph, with `...` for the value of each required input."""
    lines = [
        "import tensorflow as tf",
        f"graph_def = tf.compat.v1.GraphDef.FromString(open({frozen.out!r}, 'rb').read())",
        "with tf.Graph().as_default(), tf.compat.v1.Session() as session:",
        "    tf.import_graph_def(graph_def, name='')",
    ]
    if frozen.init_op:
        lines.append(f"    session.run({frozen.init_op!r})")
    fetches = [port.tensor for port in frozen.outputs]
    required_inputs = [port for port in frozen.inputs if not port.optional]
    if required_inputs:
        lines.append(f"    outputs = session.run({fetches!r}, {{")
        for port in required_inputs:
            lines.append(f"        {port.tensor!r}: ...,  # {_dtype_and_shape(port)}")
        lines.append("    })")
    else:
        lines.append(f"    outputs = session.run({fetches!r})")
    return "\n".join(lines)


def _dtype_and_shape(port: Port) -> str:
    return f"{port.dtype} {format_shape(port.shape)}"
