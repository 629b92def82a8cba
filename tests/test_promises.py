"""The two promises to users: programs written against the release keep working, and what they stored keeps opening.

`tests/released/` holds what the release wrote and answered. Never edit it to make a test pass: fix the code, or, if
the release was wrong, add a row to `tests/promises/corrections.py`. `test_interface.py` covers names and arguments.
"""

import contextlib
import json
import re
from pathlib import Path

import numpy as np
import pytest

import ckptinspect
from tests.conftest import commands
from tests.promises import stored_files
from tests.promises.command_lines import COMMAND_LINES, FROZEN, parse_csv, run_command_line
from tests.promises.comparison import MISSING, Change, as_data, changes
from tests.promises.corrections import is_correction
from tests.promises.python_calls import PYTHON_CALLS, run_python_call, tensor_digests
from tests.promises.workspace import RELEASED, fill_workspace, working_in

ACCENTED = "stored/inputs/accented.safetensors"


def recorded(name):
    return json.loads((RELEASED / name).read_text())


RELEASED_COMMAND_LINES = recorded("command_lines.json")
RELEASED_PYTHON_CALLS = recorded("python_calls.json")
RELEASED_TENSORS = recorded("tensors.json")
RELEASED_POLICY_AUDIT = recorded("policy_audit.json")


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return fill_workspace(tmp_path_factory.mktemp("promises"))


@pytest.fixture(autouse=True)
def in_workspace(workspace):
    with working_in(workspace):
        yield


def assert_still_holds(released, today, case=""):
    broken = [change for change in changes(released, today) if not is_correction(case, change)]
    assert not broken, "\n".join(map(str, broken))


# Programs keep working.


def test_every_case_is_recorded():
    """After adding a case, run tests/released/make.py."""
    assert set(COMMAND_LINES) == RELEASED_COMMAND_LINES.keys()
    assert PYTHON_CALLS.keys() == RELEASED_PYTHON_CALLS.keys()
    assert stored_files.WRITTEN.keys() == RELEASED_TENSORS.keys()


@pytest.mark.parametrize("line", RELEASED_COMMAND_LINES)
def test_a_command_line_gives_what_it_gave(line):
    assert_still_holds(RELEASED_COMMAND_LINES[line], run_command_line(commands, line), line)


@pytest.mark.parametrize("name", RELEASED_PYTHON_CALLS)
def test_a_python_call_gives_what_it_gave(name):
    assert_still_holds(RELEASED_PYTHON_CALLS[name], run_python_call(name), name)


# Stored things keep opening, whole.


def assert_json_listing_opens(cli_json, path, original):
    saved = json.loads(Path(original).read_text("utf-8"))
    today = cli_json("ls", path)
    assert_still_holds(saved["variables"], today["variables"])
    assert today["optimizers"] == saved["optimizers"]
    assert not today["warnings"]


def assert_csv_listing_opens(cli, path, original):
    saved = parse_csv(Path(original).read_text("utf-8"))
    result = cli("ls", path, "--format", "csv")
    assert_still_holds(saved, parse_csv(result.stdout))
    assert not result.stderr


@pytest.mark.parametrize("name", stored_files.LISTINGS)
def test_a_saved_listing_opens_whole(cli, cli_json, name):
    json_path = f"stored/listings/{name}.json"
    csv_path = f"stored/listings/{name}.csv"
    assert_json_listing_opens(cli_json, json_path, original=json_path)
    assert_csv_listing_opens(cli, csv_path, original=csv_path)


def test_a_saved_listing_of_dotted_names_loses_nothing(cli_json):
    path = Path("stored/listings/dotted.json")
    saved = json.loads(path.read_text())["variables"]
    for variable in saved:
        assert variable.pop("scope") == ""  # the release found no scopes in dotted names, so these may be filled in
    assert_still_holds(saved, cli_json("ls", path)["variables"])


@pytest.mark.parametrize("ending", ["json", "csv"])
@pytest.mark.parametrize("name", stored_files.LISTINGS)
def test_a_saved_listing_stands_in_for_its_checkpoint(cli_json, name, ending):
    listing = Path(f"stored/listings/{name}.{ending}")
    checkpoint = stored_files.LISTINGS[name]
    assert ckptinspect.diff(listing, checkpoint).equal
    piped = cli_json("size", "-", input=listing.read_bytes())
    assert piped["overhead"] == ckptinspect.size(checkpoint).overhead


@pytest.mark.parametrize("encoding", stored_files.ENCODINGS)
def test_a_listing_opens_whole_in_each_encoding(cli, cli_json, encoding):
    folder = f"stored/encodings/{encoding}"
    assert_json_listing_opens(cli_json, f"{folder}/listing.json", original="stored/listings/accented.json")
    assert_csv_listing_opens(cli, f"{folder}/listing.csv", original="stored/listings/accented.csv")


@pytest.mark.parametrize(
    "policy",
    [
        *(f"encodings/{encoding}/policy.toml" for encoding in stored_files.ENCODINGS),
        *(f"policies/{name}" for name in stored_files.POLICY_SPELLINGS),
    ],
)
def test_a_policy_opens_whole(policy):
    assert_still_holds(RELEASED_POLICY_AUDIT, as_data(ckptinspect.audit(ACCENTED, policy=f"stored/{policy}")))


@pytest.mark.parametrize("encoding", stored_files.ENCODINGS)
def test_a_one_line_policy_keeps_its_accent(cli_json, encoding):
    policy = f"stored/encodings/{encoding}/short-policy.toml"
    cli_json("audit", ACCENTED, "--policy", policy, code=0)
    cli_json("audit", "stored/inputs/weights.safetensors", "--policy", policy, code=1)


@pytest.mark.parametrize("folder", ["nearest", "project"])
def test_a_policy_is_still_found_from_the_current_folder(cli_json, workspace, folder):
    with contextlib.chdir(f"stored/policies/{folder}"):
        (result,) = cli_json("audit", workspace / ACCENTED, code=1)["results"]
    (released,) = RELEASED_POLICY_AUDIT["results"]
    assert [finding["rule"] for finding in result["findings"]] == [finding["rule"] for finding in released["findings"]]


@pytest.mark.parametrize("name", RELEASED_TENSORS)
def test_a_written_file_opens_whole(name):
    path = f"stored/written/{name}"
    assert tensor_digests(path) == RELEASED_TENSORS[name]
    report = ckptinspect.verify(path)
    assert report.ok, report.results


def test_a_frozen_graph_still_computes_what_its_checkpoint_did():
    (output,) = ckptinspect.run(FROZEN, {"x": "fixtures/run/input.npy"}).values.values()
    np.testing.assert_allclose(output, np.load("fixtures/run/output.npy"), atol=1e-5)


# The test's own tools.


@pytest.mark.parametrize(
    ("today", "expected"),
    [
        ({"rows": [{"bytes": 4, "new": 1}], "notes": ["Other words."], "new": 2}, []),
        ({"rows": [{"bytes": 5}], "notes": []}, [Change("rows.0.bytes", 4, 5)]),
        ({"rows": [{"bytes": 4.0}], "notes": []}, [Change("rows.0.bytes", 4, 4.0)]),
        ({"rows": [{"size": 4}], "notes": []}, [Change("rows.0.bytes", 4, MISSING)]),
        ({"rows": [], "notes": []}, [Change("rows", [{"bytes": 4}], [])]),
        ({"rows": [{"bytes": 4}]}, [Change("notes", "<list>", MISSING)]),
    ],
)
def test_only_new_keys_and_new_wording_pass_the_comparison(today, expected):
    released = as_data({"rows": [{"bytes": 4}], "notes": ["Some words."]})
    assert list(changes(released, as_data(today))) == expected


def test_no_released_file_names_a_folder_of_the_machine_that_wrote_it():
    for file in [*RELEASED.glob("*.json"), *(RELEASED / "stored").rglob("*")]:
        if file.is_file():
            assert not re.search(rb"(?<!\w)/(tmp|home|root|work|var|Users)/", file.read_bytes()), file
