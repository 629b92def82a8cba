"""Every command and every option explains itself."""

import click
import pytest

from ckptinspect.cli.main import cli

CONTEXT = click.Context(cli)


@pytest.mark.parametrize("name", cli.list_commands(CONTEXT))
def test_the_command_and_each_of_its_options_have_help(name):
    command = cli.get_command(CONTEXT, name)
    options = [option for option in command.params if isinstance(option, click.Option) and not option.hidden]
    assert command.help
    assert options
    assert [option.opts for option in options if not (option.help or "").strip()] == []
