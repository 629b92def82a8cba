import contextlib
import csv
import io
import pprint

import pytest
import tensorflow as tf
from tensorflow.python.tools.inspect_checkpoint import print_tensors_in_checkpoint_file

from ckptinspect import CkptError, scan, size
from tests.support import FIXTURES, RUN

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


def test_the_listing_of_a_partitioned_checkpoint(tmp_path):
    (tmp_path / "params.txt").write_text(printed(str(FIXTURES / "averaged/model.ckpt"), all_tensor_names=True))
    assert facts(tmp_path / "params.txt") == facts(FIXTURES / "averaged")


@pytest.mark.parametrize("show", [str, pprint.pformat, lambda pairs: "\n".join(f"{n} {s}" for n, s in pairs)])
def test_without_dtypes_float32_is_assumed_and_said(cli_json, show):
    sizes = cli_json("size", "-", input=show(tf.train.list_variables(PREFIX)))
    assert sizes["sets"]["inference"] == size(RUN).sets["inference"]._asdict()
    assert "taken as float32" in sizes["warnings"][0] and sizes["disk_bytes"] is None


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_our_csv_saved_again_by_a_spreadsheet(cli, tmp_path, delimiter):
    rows = list(csv.reader(io.StringIO(cli("ls", FIXTURES / "keras3/model.keras", "--format", "csv").stdout)))
    with (tmp_path / "a.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=delimiter).writerows([*([*row, ""] for row in rows), [""] * 15])
    assert facts(tmp_path / "a.csv") == facts(FIXTURES / "keras3/model.keras")


@pytest.mark.parametrize(
    "line", ["w (DT_FLOAT) [3,", "w (DT_NOPE) [3]", "w [3, None]", "tensor: w", "w 4,5]", "w (DT_FLOAT) [-1]"]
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
    assert "cut short" in cli("ls", "-", input=as_csv[:-30], code=2).stderr


def test_an_empty_listing(cli):
    assert "it is empty" in cli("estimate", "-", input="\n", code=2).stderr
