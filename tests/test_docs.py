"""The manual's commands run, and its quoted output is what they print. UPDATE_DOCS=1 rewrites that output."""

import os
import re
import shlex
import shutil
import tomllib

import pytest
from click.testing import CliRunner

import ckptinspect
from ckptinspect.checks.policy import parse_policy
from ckptinspect.cli.main import cli
from ckptinspect.rules import Rule
from tests.support import FIXTURES, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TERMINAL = {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "100"}


def read(page):
    return page.read_text("utf-8")


def transcript(block):
    lines = []
    for command in re.findall(r"(?m)^\$ (.*)", block[1]):
        arguments, redirected, _ = command.partition(" > ")
        result = CliRunner().invoke(cli, shlex.split(arguments)[1:], env=TERMINAL, catch_exceptions=False)
        printed = re.sub(r"\x1b\[[\d;]*m", "", result.stderr + ("" if redirected else result.stdout))
        lines += [f"$ {command}", *map(str.rstrip, printed.splitlines())]
        lines += [f"[exit code {result.exit_code}]"] * bool(result.exit_code)
    return "\n".join(["```console", *lines, "```"])


@pytest.fixture
def clone(tmp_path, monkeypatch):
    for file in shutil.copytree(FIXTURES, tmp_path / "fixtures").rglob("*"):
        os.utime(file, (1_790_000_000,) * 2)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_quoted_output_is_true(page, clone):
    current = re.sub(r"(?s)```console\n(.*?)```", transcript, read(page))
    if os.environ.get("UPDATE_DOCS"):
        page.write_text(current, "utf-8")
    assert read(page) == current


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, clone):
    names = {}
    for source in re.findall(r"(?s)```python\n(.*?)```", read(page)):
        exec(source, names)
        for test in (value for name, value in names.items() if name.startswith("test_")):
            test()
    for source in re.findall(r"(?s)```toml\n(.*?)```", read(page)):
        assert parse_policy(tomllib.loads(source)).budgets
    for target in re.findall(r"\]\(([^)#]+)", read(page)):
        assert (page.parent / target).exists()


def test_every_rule_and_public_name_is_documented():
    assert set(re.findall(r"### `(.*)`", read(ROOT / "docs/audit.md"))) == set(Rule)
    assert set(ckptinspect.__all__) <= set(re.findall(r"`(\w+)", read(ROOT / "docs/python.md")))


def test_the_manual_names_only_flags_that_exist():
    flags = {
        name
        for command in [cli.get_command(None, name) for name in cli.list_commands(None)]
        for option in command.params
        for name in option.opts
    }
    prose = re.sub(
        r"pip install .*|.*benchmarks\.run.*", "", "".join(read(page) for page in PAGES if page.name != "benchmarks.md")
    )
    assert set(re.findall(r"(?<![-\w])--[a-z][\w-]+", prose)) - flags == {"--all_tensor_names"}


@pytest.mark.parametrize("command", cli.list_commands(None))
def test_each_commands_help_has_an_example_that_parses(command):
    examples = re.findall(rf"(?m)^ +ckptinspect {command} (.*)", CliRunner().invoke(cli, [command, "--help"]).stdout)
    assert examples and f"`{command}`" in read(ROOT / "README.md")
    for example in examples:
        cli.get_command(None, command).make_context(command, shlex.split(example))
