"""The browser, driven by Textual's pilot. Tests wait for conditions, never for a length of time."""

import asyncio
import sys
import threading
import time

import numpy as np
import pytest
from safetensors.numpy import save_file

from ckptinspect import scan
from ckptinspect.browse import loader
from ckptinspect.browse.app import Browser
from ckptinspect.browse.tree import ScopeTree
from ckptinspect.cli import browse as browse_command
from tests.support import FIXTURES, RUN, copied, flip, noise, shard_of

PATIENCE_SECONDS = 60


def drive(path, script, size=(160, 60)):
    async def run():
        async with Browser(scan(path)).run_test(size=size) as pilot:
            await script(pilot)

    asyncio.run(run())


def lines_on_screen(pilot):
    return pilot.app.screen._compositor.render_strips()


def text_on_screen(pilot):
    return "\n".join(line.text for line in lines_on_screen(pilot))


async def sees(pilot, *texts):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not all(text in text_on_screen(pilot) for text in texts):
        assert time.monotonic() < deadline, text_on_screen(pilot)
        await pilot.pause()


def tree_of(pilot):
    return pilot.app.query_one(ScopeTree)


def select(pilot, key):
    """Open the tree down to a tensor, and put the cursor on it."""
    tree = tree_of(pilot)
    row = tree.outline.checkpoint.source.entries.row_of[key]
    node = tree.outline.root
    while node.row != row:
        node.is_open = True
        (node,) = (child for child in node.children if row in child.rows)
    tree.show_outline(tree.outline)
    tree.action_move(tree.lines.index(node))


def written(folder, tensors):
    save_file(tensors, folder / "model.safetensors")
    return folder / "model.safetensors"


def test_keys_move_open_sort_and_filter(tmp_path):
    sizes = {"a.bias": 1, "a.weight": 8, "b.bias": 2, "b.weight": 16, "c.weight": 32}

    async def script(pilot):
        tree = tree_of(pilot)

        async def names_after(*keys):
            await pilot.press(*keys)
            return [node.name for node in tree.lines]

        await sees(pilot, "236 B in 5 tensors", "q Quit")
        assert await names_after() == ["c.weight", "b", "a"]
        assert await names_after("down", "right") == ["c.weight", "b", "weight", "bias", "a"]
        await sees(pilot, "b.weight", "float32 [16]", "mean")
        assert await names_after("left", "n") == ["a", "b", "c.weight"]
        assert await names_after("n") == ["c.weight", "b", "a"]
        assert tree.selected.name == "b"
        assert await names_after("/", *"BI", "enter") == ["b.bias", "a.bias"]
        await sees(pilot, "12 B in 2 tensors matching 'BI'")
        assert await names_after("/", "q", "/", "enter", "right", "left", "s") == []
        await sees(pilot, "No tensor matches", "q/'")
        assert await names_after("escape") == ["c.weight", "b", "a"]
        await pilot.press("?")
        await sees(pilot, "Clear the filter")

    drive(written(tmp_path, {name: noise(size) for name, size in sizes.items()}), script, size=(80, 30))


def test_the_cursor_stays_in_view(tmp_path):
    async def script(pilot):
        await pilot.press("end")
        await sees(pilot, "w499  float32")
        await pilot.press("s")
        await sees(pilot, "reversed", "w499  float32", "w498  float32")

    drive(written(tmp_path, {f"w{n}": noise(2) for n in range(500)}), script, size=(80, 24))


def test_odd_values_and_names(tmp_path):
    broken = noise(8, 8)
    broken[0, :3] = np.nan, np.nan, np.inf
    odd_name = "[bold]x[@click=app]\x1b[2J"
    cases = {
        "broken": (broken, ["NaN 2", "Inf 1", "! NaN or Inf"]),
        "all_nan": (np.full(50, np.nan, np.float32), ["NaN 50", "min -"]),
        "empty": (noise(0, 3), ["The tensor is empty."]),
        "scalar": (np.array(12345), ["12345"]),
        "same": (np.full((9, 9), 7, np.int8), ["min 7  max 7", "█ 7"]),
        "flags": (np.arange(60) % 3 == 0, ["zeros 40"]),
        "huge": (np.array([-1.7e308, 1.7e308] * 400), ["█ 1.7e+308"]),
        odd_name: (noise(2), ["[bold]x[@click=app]\\x1b[2J"]),
    }

    async def script(pilot):
        for key, (_, expected) in cases.items():
            select(pilot, key)
            await sees(pilot, *expected)
        assert "\x1b" not in text_on_screen(pilot)

    drive(written(tmp_path, {key: values for key, (values, _) in cases.items()}), script)


@pytest.mark.parametrize(
    ("fixture", "dtype", "expected"), [("tflite/int8.tflite", "int8", "Quantized"), ("keras2/objects", "string", "b'")]
)
def test_quantized_and_string_tensors(fixture, dtype, expected):
    key = next(variable.name for variable in scan(FIXTURES / fixture).variables if variable.dtype == dtype)

    async def script(pilot):
        select(pilot, key)
        await sees(pilot, expected)

    drive(FIXTURES / fixture, script)


def test_a_listing_has_no_values(tmp_path, cli):
    cli("ls", RUN, "--format", "json", "-o", tmp_path / "listing.json")
    slot = scan(RUN).with_role("slot")[0]

    async def script(pilot):
        select(pilot, slot.slot_of)
        await sees(pilot, "slots", "no values")

    drive(tmp_path / "listing.json", script)


def test_damage_and_warnings_are_shown(tmp_path):
    prefix = copied("run", tmp_path) / "model.ckpt-100"
    flip(shard_of(prefix), 0)
    shard_of(prefix).write_bytes(shard_of(prefix).read_bytes()[:-1])
    checkpoint = scan(prefix)

    async def script(pilot):
        select(pilot, checkpoint.variables[0].name)
        await sees(pilot, "checksum", "(press w)")
        await pilot.press("w")
        await sees(pilot, "Back", checkpoint.warnings[0].split()[-1])

    drive(prefix, script)


def test_keys_and_quitting_do_not_wait_for_a_read(tmp_path, monkeypatch):
    started, release, ended = threading.Event(), threading.Event(), threading.Event()
    finished = []
    real_preview = loader.preview_tensor

    def slow_preview(*arguments):
        started.set()
        release.wait(PATIENCE_SECONDS)
        try:
            finished.append(real_preview(*arguments))
        finally:
            ended.set()

    async def script(pilot):
        assert await asyncio.to_thread(started.wait, PATIENCE_SECONDS)
        await pilot.press("down")
        await sees(pilot, "type   float32 [3]", "Reading the values")
        await pilot.press("q")

    monkeypatch.setattr(loader, "preview_tensor", slow_preview)
    drive(written(tmp_path, {"a": noise(9), "b": noise(3)}), script)
    assert not ended.is_set()
    release.set()
    assert ended.wait(PATIENCE_SECONDS)
    assert finished == []


def test_no_color_draws_the_heat_map_in_shades(tmp_path, monkeypatch):
    async def script(pilot):
        await sees(pilot, "0 ·░▒▓█ 47")

    monkeypatch.setenv("NO_COLOR", "1")
    drive(written(tmp_path, {"ramp": np.arange(48.0)}), script)


def test_without_a_terminal_it_points_to_ls(cli):
    import shlex

    message = cli("browse", RUN, "--step", 50, code=2).stderr
    arguments = shlex.split(message.partition("run: ckptinspect")[2])
    assert "--tree" in arguments
    assert "model.ckpt-50" in cli(*arguments).stdout


def test_without_textual_it_names_the_extra(cli, monkeypatch):
    monkeypatch.setattr(browse_command, "_has_terminal", lambda: True)
    monkeypatch.setitem(sys.modules, "textual", None)
    assert "pip install textual" in cli("browse", RUN, code=2).stderr
