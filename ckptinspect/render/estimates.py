"""`estimate`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ckptinspect.analysis.devices import STAGES, Memory
from ckptinspect.analysis.estimates import Estimate, Estimates
from ckptinspect.render import columns
from ckptinspect.render.view import View
from ckptinspect.text import format_bytes, plural

if TYPE_CHECKING:
    from ckptinspect.render.screen import Screen


def estimates_view(result: Estimates, max_to_keep: int | None, dtype: str, with_memory: bool) -> View:
    def rows() -> list[dict[str, Any]]:
        return [_row(estimate, result.converted) for estimate in result.estimates]

    def draw(screen: Screen) -> None:
        table = [
            columns.text("optimizer"),
            columns.size("checkpoint_bytes", "checkpoint"),
            columns.number("overhead", None, "{:.2f}x".format),
            columns.size("inference_bytes", "inference"),
            columns.size("training_bytes", "training"),
        ]
        if result.adapter_bytes:
            table.insert(2, columns.size("adapter_checkpoint_bytes", "adapter checkpoint"))
        if max_to_keep:
            table.append(columns.size("run_bytes", f"{max_to_keep} kept"))
        table.append(columns.text("mark", "", styles={"in use": "green"}))
        screen.say((result.checkpoint or f"{result.elements:,} {dtype} parameters", "bold"))
        screen.say()
        screen.table(table, rows())
        screen.say()
        if with_memory:
            _draw_memory(screen, result)
        if result.devices > 1 and result.sharding == "none":
            _draw_shardings(screen, result)
        for note in result.notes:
            screen.say(note)
        if result.advice:
            screen.say()
            screen.say((result.advice, "bold"), wrap=False)

    return View(lambda: result, Estimate._fields, rows, draw)


def _draw_memory(screen: Screen, result: Estimates) -> None:
    title = "Memory on one device"
    if result.devices > 1:
        title = f"Memory on each of {plural(result.devices, 'device')}, with sharding {result.sharding}"
    table = [
        columns.text("optimizer"),
        columns.size("weight_bytes", "weights"),
        columns.size("master_bytes", "master copy"),
        columns.size("gradient_bytes", "gradients"),
        columns.size("slot_bytes", "slots"),
    ]
    if any(estimate.average_bytes for estimate in result.estimates):
        table.append(columns.size("average_bytes", "averages"))
    table += [columns.size("device_bytes", "total"), columns.number("decimal", "in GB", _gigabytes)]
    if result.device_memory is not None:
        title += f", out of {format_bytes(result.device_memory)} ({_gigabytes(result.device_memory)})"
        table += [columns.number("free_bytes", "for activations", _room), columns.text("verdict", "fits")]
    rows = [
        estimate._asdict() | {"decimal": estimate.device_bytes, "verdict": _verdict(estimate)}
        for estimate in result.estimates
    ]
    screen.say((title, "bold"))
    screen.say()
    screen.table(table, rows)
    screen.say()
    changes = [estimate for estimate in result.estimates if estimate.change]
    if changes and len(rows) > 1:  # for a single row, the advice at the end says it
        for estimate in changes:
            screen.say(f"{estimate.optimizer} would fit with {estimate.change}", wrap=False)
        screen.say()


def _draw_shardings(screen: Screen, result: Estimates) -> None:
    """For a result without sharding, whose parts are still whole."""
    rows = []
    for row in result.estimates:
        whole = Memory(row.weight_bytes, row.master_bytes, row.gradient_bytes, row.slot_bytes, row.average_bytes)
        totals = {stage: whole.on_one_of(result.devices, stage).total for stage in STAGES}
        rows.append({"optimizer": row.optimizer, **totals})
    screen.say(("The total on each device, by --sharding", "bold"))
    screen.say()
    screen.table([columns.text("optimizer"), *(columns.number(stage, None, _gigabytes) for stage in STAGES)], rows)
    screen.say()


def _gigabytes(size: int) -> str:
    """Decimal, as papers and data sheets give them."""
    return f"{size / 1e9:,.1f} GB" if size >= 10**8 else "<0.1 GB"


def _room(free: int) -> str:
    return format_bytes(free) if free >= 0 else f"{format_bytes(-free)} short"


def _verdict(estimate: Estimate) -> str:
    if estimate.fits:
        return "yes" if estimate.exact else "yes, roughly"
    return "no"


def _row(estimate: Estimate, is_rough: bool) -> dict[str, Any]:
    mark = ""
    if estimate.in_use:
        mark = "in use"
    elif not estimate.exact:
        mark = "rough" if is_rough else "at least"
    return estimate._asdict() | {"mark": mark}
