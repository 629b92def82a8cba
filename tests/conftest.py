import json
import os
from importlib.resources import files

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from ckptinspect.cli.main import cli as commands

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
for variable in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE"):
    os.environ.pop(variable, None)
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def cli():
    """Runs a command in this process, and checks its exit code."""

    def call(*arguments, code=0, **options):
        result = CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False, **options)
        assert result.exit_code == code, result.output
        return result

    return call


@pytest.fixture
def cli_json(cli):
    """Every JSON document that a test asks for is held to its published schema."""
    import jsonschema

    def call(command, *arguments, **options):
        document = json.loads(
            cli(command, *arguments, "--format", "json", **options).stdout, parse_constant=pytest.fail
        )
        schema = json.loads(files("ckptinspect").joinpath("schemas", f"{command}.json").read_text())
        jsonschema.validate(document, schema)
        assert list(document) == schema["required"]
        return document

    return call
