"""Programs are written against what `interface.txt` lists, so it may only grow. UPDATE_INTERFACE=1 rewrites it.

`released/interface.json` is the interface of the release. Whatever `interface.txt` says, today's must still hold it.
"""

import inspect
import json
import os
from pathlib import Path

import pytest

import ckptinspect
from tests.conftest import commands
from tests.promises.comparison import changes
from tests.promises.interface import find_interface
from tests.promises.python_calls import EVERY_RESULT
from tests.promises.workspace import RELEASED, fill_workspace

PINNED = Path(__file__).with_name("interface.txt")
RELEASED_INTERFACE = json.loads((RELEASED / "interface.json").read_text())


@pytest.fixture(scope="module")
def interface(tmp_path_factory):
    return find_interface(commands, fill_workspace(tmp_path_factory.mktemp("interface")))


def test_the_interface_is_as_pinned(interface):
    lines = list(interface.lines())
    if os.environ.get("UPDATE_INTERFACE"):
        PINNED.write_text("\n".join(lines) + "\n")
    assert lines == PINNED.read_text().splitlines()


def test_nothing_released_is_removed_or_moved_or_given_another_default(interface):
    assert list(changes(RELEASED_INTERFACE, interface.as_data())) == []


@pytest.mark.parametrize("section", ["names", "commands"])
def test_what_is_added_to_a_released_function_or_command_is_optional(interface, section):
    today = interface.as_data()[section]
    for name, released_parameters in RELEASED_INTERFACE[section].items():
        for added in today[name].keys() - released_parameters.keys():
            assert today[name][added].get("optional"), f"{name} requires {added}"


def test_the_result_of_every_function_is_pinned():
    functions = {name for name in ckptinspect.__all__ if inspect.isfunction(getattr(ckptinspect, name))}
    without_named_tuples = {"scan", "load_checkpoint", "report"}
    assert functions - without_named_tuples == EVERY_RESULT.keys()
