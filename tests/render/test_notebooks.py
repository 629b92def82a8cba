"""Results in Python: `repr`, the HTML display, `to_dict`, `to_dataframe`, and a checkpoint as a collection."""

import csv
import io
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest

import ckptinspect as ck
from ckptinspect.render.data import write_csv
from tests.promises.python_calls import EVERY_RESULT, FROZEN
from tests.promises.workspace import fill_workspace
from tests.support import FIXTURES, RUN, noise

MARKUP = "<img src=x onerror=alert(1)></td><script>$x$&amp;"
FIRST = "fixtures/run/model.ckpt-50"
# The arguments of a command, and the call that does the same.
CASES = {
    "audit": ("audit fixtures/run", lambda: ck.audit("fixtures/run")),
    "average": ("average fixtures/run --last 2 -o out/m", lambda: ck.average("fixtures/run", "out/m", last=2)),
    "diff": (f"diff {FIRST} fixtures/run --values", lambda: ck.diff(FIRST, "fixtures/run", values=True)),
    "du": ("du fixtures/run", lambda: ck.du("fixtures/run")),
    "estimate": ("estimate fixtures/run --max-to-keep 3", lambda: ck.estimate("fixtures/run", max_to_keep=3)),
    "estimate --quantize": (
        "estimate fixtures/run --quantize tflite-int8",
        lambda: ck.estimate("fixtures/run", quantize=["tflite-int8"]),
    ),
    "export": ("export fixtures/run -o out/w.npz", lambda: ck.export("fixtures/run", "out/w.npz")),
    "freeze": ("freeze fixtures/run -o out/m.pb", lambda: ck.freeze("fixtures/run", "out/m.pb")),
    "history": ("history fixtures/run", lambda: ck.history("fixtures/run")),
    "inspect_graph": (f"graph {FROZEN}", lambda: ck.inspect_graph(FROZEN)),
    "graph --find": (f"graph {FROZEN} --find absent", lambda: ck.inspect_graph(FROZEN, find="absent")),
    "graph --by": (f"graph {FROZEN} --by op", lambda: ck.inspect_graph(FROZEN, by="op")),
    "merge": (f"merge a={FROZEN} b={FROZEN} -o out/m.pb", lambda: ck.merge({"a": FROZEN, "b": FROZEN}, "out/m.pb")),
    "prune": ("prune fixtures/run --keep-last 1", lambda: ck.prune("fixtures/run", keep_last=1)),
    "run": (f"run {FROZEN} --feed x=fixtures/run/input.npy", lambda: ck.run(FROZEN, {"x": "fixtures/run/input.npy"})),
    "scan": ("ls fixtures/run", lambda: ck.scan("fixtures/run")),
    "show": ("show fixtures/run head/*", lambda: ck.show("fixtures/run", "head/*")),
    "size": ("size fixtures/run", lambda: ck.size("fixtures/run")),
    "size --by": ("size fixtures/run --by scope", lambda: ck.size("fixtures/run", by="scope")),
    "strip": ("strip fixtures/run -o out/m", lambda: ck.strip("fixtures/run", "out/m")),
    "verify": ("verify damaged/flipped", lambda: ck.verify("damaged/flipped")),
}
FAILING = {"diff", "verify"}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return fill_workspace(tmp_path_factory.mktemp("notebooks"))


def rows_of(text):
    return list(csv.reader(io.StringIO(text)))


def as_csv(frame):
    text = io.StringIO()
    write_csv(list(frame.columns), frame.astype(object).where(frame.notna(), None).to_dict("records"), text)
    return text.getvalue()


def test_every_call_has_a_case():
    assert EVERY_RESULT.keys() - CASES.keys() == {"stats"}


@pytest.mark.parametrize("name", CASES)
def test_a_result_equals_its_commands_output_also_after_pickling(name, workspace, monkeypatch, cli, cli_json):
    monkeypatch.chdir(workspace)
    command, call = CASES[name]

    def with_nothing_written(action, *arguments, **options):
        shutil.rmtree("out", ignore_errors=True)
        (workspace / "out").mkdir()
        return action(*arguments, **options)

    code = int(name in FAILING)
    document = with_nothing_written(cli_json, *command.split(), code=code)
    table = with_nothing_written(cli, *command.split(), "--format", "csv", code=code).stdout
    original = with_nothing_written(call)
    for result in (original, pickle.loads(pickle.dumps(original))):
        assert result.to_dict() == document
        assert sorted(rows_of(as_csv(result.to_dataframe()))) == sorted(rows_of(table))
        assert repr(result).startswith(f"<{type(result).__name__} ")
        assert result._repr_html_() == original._repr_html_()


def test_stats_has_the_rows_of_ls_stats(cli):
    stats = ck.stats(RUN)
    table = cli("ls", RUN, "--stats", "--format", "csv").stdout
    # Parsed, because an integer's minimum is a float in a column of floats.
    assert pd.read_csv(io.StringIO(as_csv(stats.to_dataframe()))).equals(pd.read_csv(io.StringIO(table)))
    assert stats.to_dict()["tensors"]["head/weights"] == stats.tensors["head/weights"]._asdict()


def test_a_part_of_a_result_is_its_entry_in_the_json():
    tensors, report = ck.show(RUN, "head/*"), ck.audit(RUN)
    assert [tensor.to_dict() for tensor in tensors] == tensors.to_dict()["variables"]
    assert [result.to_dict() for result in report.results] == report.to_dict()["results"]
    assert "optimizer-state" in repr(report)


def test_a_result_is_still_a_named_tuple():
    sizes = ck.size(RUN, by="role")
    assert sizes == tuple(sizes) == ck.Sizes(**sizes._asdict())
    assert sizes._replace(format="other").to_dataframe().equals(sizes.to_dataframe())
    with pytest.raises(AttributeError):
        sizes.format = "other"


@pytest.fixture(scope="module")
def large_results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large") / ("long" * 50)
    folder.mkdir()
    a, b = folder / "a.npz", folder / "b.npz"
    names = [f"{MARKUP}{'x' * n}/w" for n in range(400)]
    np.savez(a, **{name: noise(2, seed=n) for n, name in enumerate(names)})
    np.savez(b, **{name: np.float32([np.nan, n]) for n, name in enumerate(names)})
    shown = ck.show(a, "*")
    audited = ck.audit(b)
    stripped = ck.strip(a, dry_run=True, exclude=["*xx*"])
    compared = ck.diff(a, b, values=True)
    return [ck.scan(a), ck.size(a, by="scope"), ck.stats(a), compared, shown, shown[-1], audited, stripped]


def test_the_repr_and_the_display_are_short_for_a_large_model(large_results):
    for result in large_results:
        assert len(repr(result)) < 400
        assert len(result._repr_html_()) < 100_000
    assert "360 more rows" in large_results[2]._repr_html_()


def test_names_stay_text_in_a_browser(large_results, open_page, tmp_path):
    for result in large_results:
        (tmp_path / "cell.html").write_text('<meta charset="utf-8">' + result._repr_html_(), "utf-8")
        page = open_page(tmp_path / "cell.html")
        assert page.locator("img, script").count() == 0
        assert "<img src=x onerror=alert(1)><" in page.inner_text("body")


def test_a_checkpoint_is_a_collection_of_variables():
    checkpoint = ck.scan(FIXTURES / "keras2/objects")
    assert len(checkpoint) == len(checkpoint.variables) and list(checkpoint) == checkpoint.variables
    assert any(variable.label != variable.name for variable in checkpoint)
    for variable in checkpoint:
        assert checkpoint[variable.name] == checkpoint[variable.label] == variable
        assert variable in checkpoint and variable.name in checkpoint and variable.label in checkpoint
    assert "*" not in checkpoint and 0 not in checkpoint
    with pytest.raises(TypeError, match="key or a label"):
        checkpoint[0]


def test_a_missing_name_is_a_key_error_with_a_suggestion():
    with pytest.raises(KeyError, match=r"Did you mean '?head/weights") as raised:
        ck.scan(RUN)["head/wieghts"]
    assert isinstance(raised.value, ck.NotFoundError) and str(raised.value).startswith(str(RUN))


def test_an_empty_checkpoint_is_true(tmp_path):
    (tmp_path / "empty.safetensors").write_bytes((2).to_bytes(8, "little") + b"{}")
    checkpoint = ck.scan(tmp_path / "empty.safetensors")
    assert checkpoint and len(checkpoint) == 0
    assert checkpoint.to_dict()["variables"] == [] and "0 tensors" in checkpoint._repr_html_()
