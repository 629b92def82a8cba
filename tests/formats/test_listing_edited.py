"""Our own listings after a person, a spreadsheet or pandas has saved them again, and text that is no listing."""

import io
import json

import pandas as pd
import pytest

from ckptinspect import CkptError, scan
from ckptinspect.errors import ForeignError
from ckptinspect.spreadsheet import whole_number
from tests.support import FIXTURES, ROOT

COUNTS = ["elements", "bytes", "stored_bytes", "parameters"]
HEADER = "name,dtype,shape,bytes,stored_bytes,role,evidence,parameters\n"


@pytest.fixture
def read(tmp_path):
    def scan_text(text):
        (tmp_path / "listing.txt").write_text(text, encoding="utf-8")
        return scan(tmp_path / "listing.txt")

    return scan_text


def facts(checkpoint):
    return sorted(variable._replace(shard=None) for variable in checkpoint.variables)


def formatted(frame, form):
    return frame.assign(**{title: frame[title].map(form.format, na_action="ignore") for title in COUNTS})


CSV_EDITS = {
    "index column": lambda frame: frame.to_csv(),
    "NA for empty cells": lambda frame: frame.to_csv(na_rep="NA"),
    "one decimal": lambda frame: formatted(frame, "{:.1f}").to_csv(),
    "six decimals": lambda frame: formatted(frame, "{:f}").to_csv(),
    "scientific, not rounded": lambda frame: formatted(frame, "{:.5E}").to_csv(),
    "thousands and semicolons": lambda frame: formatted(frame, "{:,.2f}").to_csv(sep=";"),
    "capitals": lambda frame: frame.assign(
        **{title: frame[title].str.upper() for title in ("role", "dtype", "sets", "evidence")}
    ).to_csv(),
    "reordered, with another column": lambda frame: frame[frame.columns[::-1]].assign(checked="TRUE").to_csv(),
    "padded": lambda frame: frame.map(" {} ".format, na_action="ignore").to_csv(),
}


@pytest.mark.parametrize("fixture", ["keras2/objects", "onnx/types.onnx"])
def test_an_edited_csv_gives_the_same_variables(cli, read, fixture):
    text = cli("ls", FIXTURES / fixture, "--format", "csv").stdout
    expected = facts(read(text))
    for name, edit in CSV_EDITS.items():
        assert facts(read(edit(pd.read_csv(io.StringIO(text))))) == expected, name


def test_an_edited_json_gives_the_same_variables(cli, read):
    text = cli("ls", FIXTURES / "keras2/objects", "--format", "json").stdout
    expected = facts(read(text))
    document = json.loads(text, parse_int=float) | {"schema": "1"}
    for row in document["variables"]:
        row["role"] = row["role"].upper()
    as_text = document["variables"][1]
    as_text["shape"] = [f"{length:.0f}" for length in as_text["shape"]]
    assert facts(read(json.dumps(document))) == expected
    assert facts(read(pd.DataFrame(document["variables"]).to_json(orient="records", indent=1))) == expected


@pytest.mark.parametrize(
    ("cell", "count"),
    [
        *[("8.0", 8), ("8,00", 8), ("3409.000", 3409), ("1,024", 1024), ("1.024,00", 1024), ("1 000 000", 10**6)],
        *[("10,48,576", 2**20), ("1.024E+03", 1024), ("1,024E+03", 1024), ("0.000", 0)],
        *[(cell, None) for cell in ("1.2E+07", "8.000", "8,000", "8.5", "1.5E+00", "1,024.500", "TRUE", "-1", "")],
    ],
)
def test_a_count_is_exact_or_unknown(cell, count):
    assert whole_number(cell) == count


def test_the_shape_settles_a_rounded_or_ambiguous_count(read):
    rows = 'a,int4,"[5000, 4937]",1.23E+07,1.23E+07,trainable,name,2.47E+07\n'
    rows += 'b,int8,[8000],"8,000","8,000",state,name,"8,000"\n'
    listing = read(HEADER + rows)
    counts = [(v.bytes, v.stored_bytes, v.parameters) for v in listing.variables]
    assert counts == [(12_342_500, None, 24_685_000), (8000, 8000, 8000)] and not listing.warnings


@pytest.mark.parametrize("dtype", ["string", "q4_0"])
def test_a_rounded_size_that_the_shape_does_not_give_is_left_out_and_named(read, dtype):
    listing = read(f"{HEADER}w,{dtype},[64],1.2E+07,1.2E+07,state,name,64\n")
    assert listing.variables[0].bytes is None and "'1.2E+07' of w is rounded" in listing.warnings[-1]


def test_a_rounded_count_of_packed_parameters_is_unknown(read):
    listing = read(f"{HEADER}w,int8,[6000000],6E+06,6E+06,trainable,name,1.2E+07\n")
    assert listing.variables[0].parameters is None and "exact number of parameters of w" in listing.warnings[0]


def test_a_scope_can_have_the_name_of_an_empty_cell(read):
    listing = read("name,dtype,shape,role,scope,device\nNA/w,float32,[2],trainable,NA,None\n")
    assert (listing.variables[0].scope, listing.variables[0].device) == ("NA", None)


def test_a_markdown_table_is_refused_as_such(cli, read):
    with pytest.raises(CkptError, match="is a Markdown table"):
        read(cli("ls", FIXTURES / "run", "--format", "markdown").stdout)
    assert read("name|shape\n-|[2]\n").by_name.keys() == {"-"}


def test_two_columns_of_one_name_must_agree(read):
    assert read("name,shape,name,note,note\nw,[2],w,a,b\n").by_name.keys() == {"w"}
    with pytest.raises(CkptError, match="line 2: two columns are called 'shape'"):
        read("name,shape,shape\nw,[2],[3]\n")


@pytest.mark.parametrize(
    ("schema", "cause"), [(2, "newer"), *((odd, "not a version number") for odd in ("one", None, True, [1], 0, 1.5))]
)
def test_only_a_higher_schema_is_from_a_newer_release(read, schema, cause):
    with pytest.raises(CkptError, match=cause):
        read(json.dumps({"schema": schema, "variables": []}))


@pytest.mark.parametrize("name", ["README.md", "pyproject.toml", ".gitignore", "docs/ci.md", "tests/support.py"])
def test_other_text_is_no_listing(name):
    with pytest.raises(ForeignError, match="is not a checkpoint or a listing"):
        scan(ROOT / name)


@pytest.mark.parametrize("good", ["a (DT_FLOAT) [2]", "a [2]", "a []", "('a', [2])", "tensor: a (float32) [2]"])
def test_a_bad_line_of_a_listing_in_a_log_is_named(read, good):
    log = "Loading the model\n" * 5
    assert read(f"{log}{good}\n").by_name.keys() == {"a"}
    with pytest.raises(CkptError, match="line 7: cannot read 'fc/w'"):
        read(f"{log}{good}\nfc/w\n")
