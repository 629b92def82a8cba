"""Damaged baselines, shard indexes and journals give an answer or our own error."""

import csv
import functools
import io
import json

import pytest
from click.testing import CliRunner

from ckptinspect import CkptError
from ckptinspect.cli.main import cli
from ckptinspect.runs.prune_journal import Job, Journal
from ckptinspect.storage.in_place import stamp_of
from tests import fuzzing
from tests.runs.pruning import make_run
from tests.support import FIXTURES, copied

LISTED = ["keras2/saved_model", "torch/tied.pt", "tflite/int8.tflite", "onnx/quantized.onnx", "huggingface/lora"]
INDEXES = [
    "keras3/sharded.weights.json",
    "torch/sharded/pytorch_model.bin.index.json",
    "huggingface/sharded/model.safetensors.index.json",
]
CELLS = [*fuzzing.WORDS, "TRUE", "8.0", "1.2E+07", "1,024", "-1", "9" * 19, "[0]", "[]", "slot", "string", "q4_0"]


@functools.cache
def listing_of(fixture, form):
    return CliRunner().invoke(cli, ["ls", str(FIXTURES / fixture), "--format", form]).stdout


def baseline(chance, folder):
    fixture = chance.choice(LISTED)
    document = json.loads(listing_of(fixture, "json"))
    for _ in range(chance.randint(1, 3)):
        fuzzing.mutated_json(chance, chance.choice([document, document["variables"]]) if document["variables"] else [])
        if not isinstance(document["variables"], list):
            break
    (folder / "old.json").write_text(json.dumps(document))
    audit = ["audit", FIXTURES / fixture, "--baseline", "old.json", "--max-growth", "5%"]
    return [audit, chance.choice(fuzzing.usual_commands(chance, "old.json"))]


def edited_cells(chance, folder):
    rows = list(csv.reader(io.StringIO(listing_of(chance.choice(LISTED), "csv"))))
    for _ in range(chance.randint(1, 4)):
        column = chance.randrange(len(rows[0]))
        chance.choice(rows)[column] = chance.choice([chance.choice(CELLS), chance.choice(rows)[0], ""])
    with (folder / "list.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=chance.choice(",;\t")).writerows(rows)
    return folder / "list.csv"


def shard_index(chance, folder):
    index = copied(chance.choice(INDEXES), folder)
    fuzzing.mutate_json_file(chance, index)
    return index


def journal(chance, folder):
    """As if `prune` had been killed after it deleted the first file of a checkpoint."""
    run = folder / "run"
    name = make_run("bundle", run, 2)[0]
    files = sorted(run.glob(f"{name}.*"))
    stamps = {file.name: stamp_of(file) for file in files}
    if chance.random() < 0.3:
        stamps[chance.choice([word for word in fuzzing.JSON_VALUES if isinstance(word, str)])] = stamp_of(files[0])
    deletes = chance.random() < 0.5
    record = Journal(run)
    record.prepare()
    record.write(Job(name, 1, deletes, stamps, {} if deletes else stamps))
    files[0].unlink()
    fuzzing.mutate_json_file(chance, record.file)
    return [["prune", run, "--keep-last", "1", *chance.choice([[], ["--apply"]])], ["du", run]]


@pytest.mark.parametrize("target", [baseline, edited_cells, shard_index, journal])
def test_the_only_outcomes_are_an_answer_and_our_own_error(target):
    assert fuzzing.search(target, 8) == ""


@pytest.mark.parametrize("old", [{"a": [float("inf"), 1]}, {"a\ud800": [1, 1]}], ids=["infinite size", "no file name"])
def test_a_journal_with_an_impossible_file_is_refused(tmp_path, old):
    record = Journal(tmp_path)
    record.prepare()
    record.write(Job("a", 1, True, old, {}))
    with pytest.raises(CkptError, match="cannot be parsed"):
        record.unfinished()
