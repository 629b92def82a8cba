import csv
import io
import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ckptinspect.render.history import history_view
from ckptinspect.render.history_spark import sparkline
from ckptinspect.render.screen import Screen
from tests.render.histories import large_history, write_run


@pytest.fixture
def run(tmp_path):
    return write_run(tmp_path / "run")


def test_the_table_ends_with_the_answer(cli, run):
    text = cli("history", run, code=1).stdout
    assert re.search(r"400  model-400.npz .* suspect ", text) and re.search(r"norm   ▁▁▁[▄▅]█!", text)
    assert f"Last good: {run / 'model-300.npz'}\nFirst bad: {run / 'model-400.npz'}\n" in text
    assert "\n  fc1/kernel: " in text and "model-600.npz is non-finite: " in text


def test_a_healthy_run_exits_0_and_is_the_current_folder_by_default(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(write_run(tmp_path / "run", steps=3))
    text = cli("history").stdout
    assert "3 checkpoints: 3 ok." in text and "First bad" not in text


def test_a_damaged_step_gives_its_reason(cli, tmp_path):
    last = write_run(tmp_path / "run", steps=3) / "model-300.npz"
    last.write_bytes(last.read_bytes()[:500])
    assert "model-300.npz is damaged: " in cli("history", last.parent, code=1).stdout


def test_by_scope_names_what_never_moved(cli, run):
    text = cli("history", run, "--by-scope", code=1).stdout
    assert re.search(r"(?m)^embedding .* ▁▁▁▁▁ +no$", text) and re.search(r"(?m)^fc1 .*! +yes$", text)
    assert "1 of 3 scopes never moved: embedding." in text


def test_json(cli_json, run):
    document = cli_json("history", run, code=1)
    assert document["last_good"] == document["steps"][2]["checkpoint"]
    assert document["first_bad"]["variables"][0]["name"] == "fc1/kernel"
    assert document["steps"][-1]["weight_norm"] is None


def test_csv_has_a_row_for_each_step_and_variable_or_scope(cli, run):
    rows = list(csv.DictReader(io.StringIO(cli("history", run, "--format", "csv", code=1).stdout)))
    cells = {(row["step"], row["name"]): row for row in rows}
    before, after = (np.load(run / f"model-{step}.npz")["head/kernel"] for step in (100, 200))
    assert len(rows) == len(cells) == 18 and cells["600", "fc1/kernel"]["non_finite"] == "1"
    assert float(cells["200", "head/kernel"]["change"]) == pytest.approx(np.linalg.norm(after - before), rel=1e-4)
    rows = list(csv.DictReader(io.StringIO(cli("history", run, "--by-scope", "--format", "csv", code=1).stdout)))
    assert [row["scope"] for row in rows] == ["embedding", "fc1", "head"] * 6


def test_a_name_stays_text(cli, tmp_path):
    run = write_run(tmp_path / "run", name="=[red]\x1b[2J/kernel")
    assert "=[red]\\x1b[2J/kernel" in cli("history", run, "--by-scope", code=1).stdout
    assert ",=" not in cli("history", run, "--format", "csv", code=1).stdout


@pytest.mark.parametrize("option", ["--html", "--out"])
def test_a_file_is_replaced_only_with_force_and_an_input_never(cli, run, tmp_path, option):
    (tmp_path / "old").write_text("old")
    assert "--force" in cli("history", run, option, tmp_path / "old", code=2).stderr
    assert (tmp_path / "old").read_text() == "old"
    cli("history", run, option, tmp_path / "old", "--force", code=1)
    assert "model-300.npz" in (tmp_path / "old").read_text("utf-8")
    saved = (run / "model-100.npz").read_bytes()
    assert "replace the input" in cli("history", run, option, run / "model-100.npz", "--force", code=2).stderr
    assert (run / "model-100.npz").read_bytes() == saved


def test_the_page_needs_a_file_of_its_own(cli, run, tmp_path):
    assert "same file" in cli("history", run, "--html", tmp_path / "a", "-o", tmp_path / "a", "--force", code=2).stderr
    assert "name of a file" in cli("history", run, "--html", "-", code=2).stderr


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_a_long_run_fits_80_columns_in_any_encoding(monkeypatch, encoding):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "80"}.items():
        monkeypatch.setenv(name, value)
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    history_view(large_history(layers=30), by_scope=True).draw(Screen(stream))
    stream.seek(0)
    text = re.sub(r"\x1b\[[\d;]*m", "", stream.read())
    assert max(map(len, text.splitlines())) <= 80
    assert "9 variables went wrong first" in text and "w4: NaN" in text and "w5" not in text


def test_a_sparkline_keeps_spikes_and_tells_zero_from_small():
    assert sparkline([1.0] * 99 + [2.0] + [1.0] * 100, 4) == "▁█▁▁"
    assert sparkline([None, 0.0, 1e-9, 1.0, math.nan], 9, from_zero=True) == " ▁▂█!"


@given(st.lists(st.floats(0, allow_infinity=False), max_size=20), st.booleans())
def test_a_larger_value_never_gets_a_lower_bar(values, from_zero):
    bars = sparkline(sorted(values), 20, from_zero=from_zero)
    assert len(bars) == len(values) and list(bars) == sorted(bars) and "!" not in bars
