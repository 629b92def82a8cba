"""Command lines that a script written against the release might run, and what such a script can see of them."""

import csv
import io
import json
import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

from click.testing import CliRunner

from tests.promises.comparison import as_data
from tests.support import EVERY_FIXTURE

ARRAY_FILES = ["stored/inputs/weights.safetensors", "stored/inputs/weights.npz", "stored/inputs/kernel.npy"]
FROZEN = "stored/written/model.pb"
EVERY_FORMAT = [*(f"fixtures/{name}" for name in EVERY_FIXTURE), *ARRAY_FILES, FROZEN]

IN_JSON_AND_CSV = [
    # From the README and the manual.
    "size fixtures/run --by-scope",
    "ls fixtures/run --include 'head/*'",
    "ls fixtures/keras3/model.keras --set inference --top 3",
    "show fixtures/run 'fc1/weights[:2, :4]'",
    "estimate fixtures/run",
    "estimate --params 7B --optimizer adam --optimizer sgd+momentum --cast bfloat16 --max-to-keep 5",
    "du fixtures/run fixtures/keras3",
    "verify fixtures/run fixtures/keras2/model.h5",
    "verify --recursive fixtures/run fixtures/averaged --jobs 1",
    "audit fixtures/run --max-overhead 1.1",
    "strip fixtures/run -o out/small/model.ckpt",
    "export fixtures/keras3/model.keras -o out/weights.safetensors --cast float16",
    "diff fixtures/run/model.ckpt-50 fixtures/run/model.ckpt-100 --values --set inference --atol 0.02",
    "graph fixtures/run",
    "freeze fixtures/run -o out/model.pb --const is_training=false",
    f"audit {FROZEN} --strict",
    f"diff fixtures/run {FROZEN} --values",
    f"run {FROZEN} --feed x=fixtures/run/input.npy -o out/outputs.npz",
    f"merge old={FROZEN} new={FROZEN} --share-input x -o out/both.pb",
    # Results that are corrected.
    "ls stored/inputs/dotted.safetensors",
    "size stored/inputs/dotted-weights.safetensors --by-scope",
    "estimate stored/inputs/weights.safetensors --optimizer adam",
]
IN_JSON = [
    *(f"ls {path}" for path in EVERY_FORMAT),
    *(f"size {path} --by-scope" for path in EVERY_FORMAT),
    *(f"audit {path}" for path in EVERY_FORMAT),
    "ls fixtures/run --step 50 --role state --role bookkeeping --exclude '*variance' --sort size",
    "size fixtures/run --by dtype",
    "size fixtures/run --by scope --depth 1 --top 2 --set inference",
    "show fixtures/run head/biases --all",
    "show stored/inputs/weights.npz dense/kernel",
    "estimate fixtures/keras3/model.keras --optimizer adam --with-ema --mixed-precision",
    "estimate fixtures/run --optimizer adam --frozen 'fc1/*'",
    "estimate stored/inputs/weights.npz --optimizer adam",
    "estimate stored/inputs/weights.safetensors --optimizer adam --style tf1",
    "diff stored/inputs/weights.safetensors stored/inputs/weights.npz --values",
    "graph fixtures/lookup --signature serving_default",
    f"graph {FROZEN} --find 'head/*' --by op --top 3",
    "verify damaged/short",
    "verify damaged/flipped",
    "verify damaged/flipped --quick",
    "audit stored/inputs/non-finite.npz",
    "audit fixtures/run --max-bytes 1KB --max-params 1k --scope-budget fc1=1KiB --allow-dtype float16",
    "audit fixtures/run --require teacher --forbid 'head/*' --severity training-switch=error --ignore optimizer-state",
    "strip fixtures/run --dry-run --keep global_step",
    "strip fixtures/averaged -o out/model.ckpt --ema use",
    "export fixtures/run -o out/weights.npz --include 'head/*' --rename head=top",
    "export fixtures/keras3/model.keras -o out/weights --to npy --keys",
    "freeze fixtures/lookup -o out/lookup.pb",
    "freeze --input_checkpoint fixtures/run/model.ckpt-100 --input_meta_graph fixtures/run/model.ckpt-100.meta"
    " --output_node_names probabilities --const is_training=false --output_graph out/model.pb",
    # Of commands joined by &&, the last is compared.
    "strip fixtures/keras2/saved_model -o out/release && audit out/release --strict --max-bytes 500MB",
    "strip fixtures/run -o out/theirs/model.ckpt --rename '=tower/' --exclude 'head/*'"
    " && diff out/theirs/model.ckpt fixtures/run/model.ckpt-100.meta",
]
AS_WRITTEN = [
    "audit fixtures/run --strict --format sarif",
    "audit fixtures/run --strict --format junit",
    "report fixtures/run -o out/report.html",
    "ls fixtures/run",
    "ls fixtures/run -o out/listing.txt && ls fixtures/run --tree --long -o out/listing.txt --force",
    "--version",
    # Jobs that cannot be done.
    "ls fixtures/run -o out/listing.txt && ls fixtures/run -o out/listing.txt",
    "ls absent",
    "ls fixtures/run --step 7",
    "ls fixtures/run --no-such-flag",
    "show fixtures/run absent",
    "verify absent",
    "audit fixtures/run --ignore no-such-rule",
    "export damaged/flipped -o out/weights.npz --set global",
    "freeze fixtures/keras3/model.keras -o out/model.pb",
]
COMMAND_LINES = [
    *(f"{line} --format json" for line in IN_JSON_AND_CSV + IN_JSON),
    *(f"{line} --format csv" for line in IN_JSON_AND_CSV),
    *AS_WRITTEN,
]


def run_command_line(commands, line: str) -> dict:
    """The exit code, the machine-readable output and the names of the files written. `commands` is the click group."""
    for command in line.split(" && "):
        arguments = shlex.split(command)
        result = CliRunner().invoke(commands, arguments, catch_exceptions=False)
    outcome = {"exit_code": result.exit_code}
    if "--format" in arguments and result.stdout:
        parse = PARSERS[arguments[arguments.index("--format") + 1]]
        outcome["output"] = as_data(parse(result.stdout))
    outcome["written"] = sorted(file.as_posix() for file in Path("out").rglob("*") if file.is_file())
    return outcome


def parse_csv(text: str) -> dict:
    """Columns are given with their positions, so that a new one can only come last."""
    reader = csv.DictReader(io.StringIO(text))
    rows = [{column: _parse_cell(cell) for column, cell in row.items()} for row in reader]
    return {"columns": {column: position for position, column in enumerate(reader.fieldnames)}, "rows": rows}


def _parse_cell(cell: str) -> str | float:
    is_float = re.fullmatch(r"-?\d+\.\d+(e[-+]\d+)?", cell)
    return float(cell) if is_float else cell


def _parse_sarif(text: str) -> dict:
    """The tool's list of rules is left to the test of the interface, since it may grow."""
    document = json.loads(text)
    for run in document["runs"]:
        del run["tool"]
    return document


def _parse_junit(text: str) -> list[dict]:
    return [{"tag": element.tag, **element.attrib} for element in ElementTree.fromstring(text).iter()]


PARSERS = {"json": json.loads, "csv": parse_csv, "sarif": _parse_sarif, "junit": _parse_junit}
