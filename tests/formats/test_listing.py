import contextlib
import csv
import io
import pprint

import pytest
import tensorflow as tf
from tensorflow.python.tools.inspect_checkpoint import print_tensors_in_checkpoint_file

from ckptinspect import CkptError, scan, size
from tests.support import FIXTURES, RUN, noise, save

PREFIX = str(RUN / "model.ckpt-100")
AS_PEOPLE_SAVE_IT = {
    "clean": str.encode,
    "crlf and bom": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "blank lines, no last newline": lambda text: ("\n" + text.replace("\n", "\n\n").rstrip()).encode(),
}


def printed(prefix=PREFIX, **options):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        print_tensors_in_checkpoint_file(prefix, "", **({"all_tensors": False} | options))
    return text.getvalue()


def facts(path):
    return sorted((v.name, v.dtype, v.shape, v.bytes, v.role, v.slot_of) for v in scan(path).variables)


@pytest.mark.parametrize("saving", AS_PEOPLE_SAVE_IT.values(), ids=AS_PEOPLE_SAVE_IT)
@pytest.mark.parametrize("form", ["default", "names", "values", "csv", "json"])
def test_a_listing_gives_the_checkpoints_answer(cli, tmp_path, form, saving):
    log = "2024-01-01 10:00:00.1: I tensorflow/core/platform/cpu_feature_guard.cc:210] This binary is optimized\n"
    options = {"default": {}, "names": {"all_tensor_names": True}, "values": {"all_tensors": True}}
    text = log + printed(**options[form]) if form in options else cli("ls", RUN, "--format", form).stdout
    (tmp_path / "params.txt").write_bytes(saving(text))
    assert facts(tmp_path / "params.txt") == facts(RUN)


@pytest.mark.parametrize("names_only", [True, False])
def test_the_listing_of_a_partitioned_checkpoint(tmp_path, names_only):
    (tmp_path / "params.txt").write_text(printed(str(FIXTURES / "averaged/model.ckpt"), all_tensor_names=names_only))
    assert facts(tmp_path / "params.txt") == facts(FIXTURES / "averaged")


@pytest.mark.parametrize(
    ("specs", "shape"),
    [
        (["300 4 0,100:-", "300 4 100,200:-"], (300, 4)),
        (["300 4 -:0,1", "300 4 -:1,3"], (300, 4)),
        (["300 4 0,10:-", "300 4 10,290:0,1", "300 4 10,290:1,3"], (1200,)),
    ],
)
def test_slices_are_joined_as_far_as_their_shapes_tell(tmp_path, specs, shape):
    extents = [zip(spec.split()[-1].split(":"), (300, 4), strict=True) for spec in specs]
    parts = [("w", noise(*(n if part == "-" else int(part.split(",")[1]) for part, n in e))) for e in extents]
    (tmp_path / "params.txt").write_text(printed(str(save(tmp_path / "model", parts, specs))))
    listing = scan(tmp_path / "params.txt")
    assert [(v.name, v.shape) for v in listing.variables] == [("w", shape)] and "inferred" in listing.warnings[0]


@pytest.mark.parametrize("line", ["w (DT_FLOAT) [3,4]", "tensor: w (float32) [3, 4]", "[('w', [3, 4])]"])
@pytest.mark.parametrize(
    "before",
    [
        "INFO:tensorflow:",
        "W0101 12:00:00.0 1 x.py:3] ",
        "2024-01-01 12:00:00,123 - INFO - ",
        "2024-01-01T12:00:00.1234567Z ",
        'Traceback (most recent call last):\n  File "x.py", line 3, in <module>\n    main(1)\n',
    ],
)
def test_a_variable_in_a_log_is_read(cli_json, before, line):
    rows = cli_json("ls", "-", input=f"{before}{line}\n")["variables"]
    assert [(row["name"], row["shape"]) for row in rows] == [("w", [3, 4])]


@pytest.mark.parametrize("form", ["csv", "json"])
@pytest.mark.parametrize("fixture", ["run", "keras2/model.h5", "keras3/model.keras", "keras3/model.weights.h5"])
def test_our_listing_gives_its_sources_estimates(cli, cli_json, fixture, form):
    listing = cli("ls", FIXTURES / fixture, "--format", form).stdout
    assert (
        cli_json("estimate", "-", input=listing)["estimates"] == cli_json("estimate", FIXTURES / fixture)["estimates"]
    )


def test_an_assumed_dtype_is_no_difference(cli):
    cli("diff", RUN, "-", input=str(tf.train.list_variables(PREFIX)))


@pytest.mark.parametrize("show", [str, pprint.pformat, lambda pairs: "\n".join(f"{n} {s}" for n, s in pairs)])
def test_without_dtypes_float32_is_assumed_and_said(cli_json, show):
    sizes = cli_json("size", "-", input=show(tf.train.list_variables(PREFIX)))
    assert sizes["sets"]["inference"] == size(RUN).sets["inference"]._asdict()
    assert "float32 is assumed" in sizes["warnings"][0] and sizes["disk_bytes"] is None


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_our_csv_saved_again_by_a_spreadsheet(cli, tmp_path, delimiter):
    rows = list(csv.reader(io.StringIO(cli("ls", FIXTURES / "keras3/model.keras", "--format", "csv").stdout)))
    with (tmp_path / "a.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=delimiter).writerows([*([*row, ""] for row in rows), [""] * 15])
    assert facts(tmp_path / "a.csv") == facts(FIXTURES / "keras3/model.keras")


@pytest.mark.parametrize(
    "line",
    [
        *("w (DT_FLOAT) [3,", "w (DT_NOPE) [3]", "w [3, None]", "tensor: w", "w 4,5]", "w (DT_FLOAT) [-1]", "w (DT"),
        *("w (float32)", "w (float32) [3, 4", "w (float32) 3,4]", "w (DT_FLOAT) [3]v (DT_FLOAT) [5]"),
    ],
)
def test_an_unreadable_variable_is_an_error_with_its_line(tmp_path, line):
    (tmp_path / "params.txt").write_text(f"a (DT_FLOAT) [2]\n\n{line}\n")
    with pytest.raises(CkptError, match="line 3"):
        scan(tmp_path / "params.txt")


def test_log_words_in_and_before_names(tmp_path):
    (tmp_path / "params.txt").write_text("INFO/w [3]\nINFO:tensorflow:b (DT_FLOAT) [4]\nINFO Restoring [1]\n")
    assert scan(tmp_path / "params.txt").by_name.keys() == {"INFO/w", "b"}


def test_our_own_output_after_a_warning_or_cut_short(cli, cli_json):
    as_json, as_csv = (cli("ls", RUN, "--format", form).stdout for form in ("json", "csv"))
    assert len(cli_json("ls", "-", input=f"warning: something\n{as_json}")["variables"]) == 26
    assert "the row is incomplete" in cli("ls", "-", input=as_csv[:-30], code=2).stderr
    assert "line 28" in cli("ls", "-", input=f"{as_csv}w", code=2).stderr


def test_an_empty_listing(cli):
    assert "it is empty" in cli("estimate", "-", input="\n", code=2).stderr
