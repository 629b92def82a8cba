import csv
import io
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import numpy as np
import pytest
import xmlschema
from rich.cells import cell_len

from ckptinspect import scan
from ckptinspect.render import screen
from tests.support import FIXTURES, ROOT, RUN, noise, save

AWKWARD = [
    "[bold red]x[/]",
    "\x1b[2Jclear",
    "two\nlines",
    "=1+1",
    "../up",
    "</script><b>",
    b"bad\xff",
    "层/权重",
    "\u202egnp",
]
TERMINAL = {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "80"}


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    import tensorflow as tf

    prefix, names = tmp_path_factory.mktemp("awkward") / "model", [tf.compat.as_bytes(name) for name in AWKWARD]
    return save(prefix, dict.fromkeys(names, np.float32([np.nan, 1])))


def plain(text):
    return re.sub(r"\x1b\[[\d;]*m", "", text)


@pytest.mark.parametrize("form", ["table", "csv", "json"])
@pytest.mark.parametrize(
    "command",
    [
        ["ls", "-l"],
        ["ls", "--tree"],
        ["size", "--by-scope"],
        ["show", "*"],
        ["audit"],
        ["diff", RUN],
        ["strip", "--dry-run", "--rename", "=x"],
    ],
)
def test_names_stay_text(cli, awkward, command, form):
    text = cli(command[0], awkward, *command[1:], "--format", form, code=int(command[0] in ("audit", "diff"))).stdout
    assert all(line.isprintable() for line in text.split("\n"))
    if form == "csv":
        assert not [cell for row in csv.reader(io.StringIO(text)) for cell in row if cell.startswith(("=", "+", "@"))]
    elif command == ["ls", "-l"]:
        assert "[bold red]x[/]" in text


def test_json_names_are_exact(cli_json, awkward):
    names = {row["name"].encode("utf-8", "surrogateescape") for row in cli_json("ls", awkward)["variables"]}
    assert names == {name if isinstance(name, bytes) else name.encode() for name in AWKWARD}


@pytest.mark.parametrize("env", [{}, TERMINAL | {"COLUMNS": "200"}])
def test_a_long_table_looks_like_a_short_one(cli, awkward, monkeypatch, env):
    by_rich = cli("ls", awkward, env=env).stdout
    monkeypatch.setattr(screen, "RICH_ROWS", 0)
    lines = [
        [line.rstrip() for line in plain(text).split("\n")] for text in (by_rich, cli("ls", awkward, env=env).stdout)
    ]
    assert lines[0] == lines[1]


@pytest.mark.parametrize("command", [["ls"], ["size", "--by-scope", "--depth", "9"], ["estimate"], ["audit"]])
def test_a_narrow_terminal_loses_no_name_and_a_pipe_cuts_none(cli, tmp_path, monkeypatch, command):
    scope = "model/encoder/layer_11/attention/output/projection"
    monkeypatch.chdir(tmp_path)
    save("m", {f"{scope}/{name}": noise(3, 3) for name in ("kernel", "kernel/Adam", "kernel/Adam_1")})
    narrow, piped = cli(*command, env=TERMINAL).stdout, cli(*command).stdout
    assert max(map(cell_len, plain(narrow).split("\n"))) <= 80 and "\x1b[" in narrow and "\x1b" not in piped
    if command == ["ls"]:
        assert f"{scope}/kernel/Adam_1" in piped and f"{scope.rpartition('/')[0]}\n …/projection/kernel " in plain(
            narrow
        )


def test_no_color(cli):
    assert not re.search(r"\x1b\[(?:\d;)?3\d", cli("ls", RUN, env=TERMINAL | {"NO_COLOR": "1"}).stdout)


def test_filters_and_order(cli, cli_json):
    def names(*flags):
        return [row["name"] for row in cli_json("ls", RUN, *flags)["variables"]]

    assert names("--set", "trainable", "--top", 2) == ["fc1/weights", "fc2/weights"]
    assert names("--role", "state", "--role", "optimizer", "--exclude", "beta2*", "--sort", "role") == [
        "norm/moving_mean",
        "norm/moving_variance",
        "beta1_power",
    ]
    assert names("--include", "head/biases:0") == ["head/biases"]
    assert re.search(r"\(24 more\).*\n─+\n26 tensors +38,977 ", cli("ls", RUN, "--top", 2).stdout)


@pytest.mark.parametrize(
    ("command", "rows"),
    [
        (["ls"], 26),
        (["size"], 5),
        (["size", "--by", "dtype"], 2),
        (["estimate"], 8),
        (["du"], 2),
        (["verify"], 0),
        (["audit"], 2),
        (["graph", "--find", "x"], None),
    ],
)
def test_csv_is_one_rectangle_of_plain_values(cli, command, rows):
    header, *body = csv.reader(io.StringIO(cli(command[0], RUN, *command[1:], "--format", "csv").stdout))
    assert rows in (None, len(body)) and all(len(row) == len(header) for row in body)
    assert all(
        re.fullmatch(r"\d*", row[place]) for row in body for place, key in enumerate(header) if key.endswith("bytes")
    )


def test_the_dataframe_and_the_repr():
    checkpoint = scan(FIXTURES / "v1_format")
    frame = checkpoint.to_dataframe()
    assert checkpoint.select(include="fc/b*") == checkpoint.select(include=["fc/b*"]) != checkpoint.select()
    assert frame.groupby("role")["bytes"].sum().to_dict() == {"bookkeeping": 8, "slot": 168, "trainable": 84}
    assert frame["stored_bytes"].isna().all() and "7 variables, 260 B, 84 B for inference, optimizer rmsprop" in repr(
        checkpoint
    )


@pytest.mark.parametrize("flags", [[], ["--strict"], ["--quick"], ["--ignore", "*"]])
def test_junit_and_sarif_are_valid(cli, awkward, flags):
    code = 0 if flags[:1] in (["--quick"], ["--ignore"]) else 1
    junit, sarif = (
        cli("audit", awkward, RUN, *flags, "--format", form, code=code).stdout for form in ("junit", "sarif")
    )
    xmlschema.validate(junit, str(ROOT / "tests/schemas/junit-10.xsd"))
    jsonschema.validate(json.loads(sarif), json.loads(Path(ROOT / "tests/schemas/sarif-2.1.0.json").read_bytes()))
    failures = int(ElementTree.fromstring(junit).get("failures"))
    assert failures == code + (flags == ["--strict"])
    assert sum(result["level"] == "error" for result in json.loads(sarif)["runs"][0]["results"]) == code
