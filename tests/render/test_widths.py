import json
import re

import pytest
from rich.cells import cell_len

from ckptinspect import CkptError, scan
from tests.support import CORPUS, RUN, corpus_cases

TERMINAL = {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "80"}
CASES = [case for kind in ("labelled", "other", "public") for case in corpus_cases(kind)]
CASES += [pytest.param({"path": folder}, id=folder.name) for folder in sorted(CORPUS.glob("wild/*/"))]


def drawn(cli, *arguments, code=0):
    return re.sub(r"\x1b\[[\d;]*m", "", cli(*arguments, env=TERMINAL, code=code).stdout)


def too_wide(text):
    """A path or name in a sentence is never broken, so that it can be copied."""
    return [line for line in text.splitlines() if cell_len(line) > 80 and " " in line.strip()]


def words(text):
    return set(re.findall(r"\w+", text))


@pytest.mark.parametrize("case", CASES)
def test_no_row_wraps_and_no_word_is_split(cli, case):
    try:
        scan(case["path"])
    except CkptError:
        pytest.skip("it cannot be opened")
    for command in (["ls"], ["ls", "--tree"], ["size", "--by-scope"]):
        narrow = drawn(cli, *command, case["path"])
        assert not too_wide(narrow)
        piped = cli(*command, case["path"]).stdout
        assert words(re.sub("A wider terminal.*", "", narrow)) <= words(piped)


@pytest.mark.parametrize("command", [["du"], ["history"], ["estimate"], ["ls", "--stats"]])
def test_other_tables_fit(cli, command):
    assert not too_wide(drawn(cli, *command, RUN))


@pytest.mark.skipif(not CORPUS.exists(), reason="the corpus is absent")
def test_shape_constants_are_one_row(cli):
    path = CORPUS / "public/frozen-fsrcnn"
    for command in (["ls"], ["ls", "--tree"], ["size", "--by-scope"]):
        text = cli(*command, path).stdout
        assert re.search(r"\(8 shape constants\) .* 44 B", text) and "NCHW" not in text
        assert "NCHW" in cli(*command, path, "--no-fold").stdout


@pytest.mark.skipif(not CORPUS.exists(), reason="the corpus is absent")
def test_slots_without_a_known_weight_are_pointed_out(cli):
    path = CORPUS / "other/hf_trainer_llama"
    variables = json.loads(cli("ls", path, "--format", "json").stdout)["variables"]
    count = sum(row["role"] == "slot" and not row["slot_of"] for row in variables)
    assert re.search(rf"incomplete: .* {count} slots .* under \(optimizer\)", cli(path).stdout)
    assert "incomplete" not in cli(RUN).stdout
