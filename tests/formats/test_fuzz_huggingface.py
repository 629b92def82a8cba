"""A damaged Hugging Face folder gives an answer or our own error."""

import shutil

import pytest

from tests import fuzzing
from tests.formats.samples_huggingface import FOLDERS
from tests.formats.test_fuzz_torch import damaged_bytes, mutated_pickle, rezipped
from tests.runs.pruning import make_run


def damaged_folder(chance, folder):
    copy = shutil.copytree(FOLDERS / chance.choice(["llama", "lora", "sharded"]), folder / "checkpoint-2")
    file = chance.choice(sorted(copy.iterdir()))
    if file.suffix == ".json":
        fuzzing.mutate_json_file(chance, file)
    elif file.name == "optimizer.pt":
        file.write_bytes(rezipped(file.read_bytes(), lambda saved: mutated_pickle(chance, saved)))
    else:
        file.write_bytes(damaged_bytes(chance, file.read_bytes()))
    return copy


def trainer_state(chance, folder):
    run = folder / "run"
    fuzzing.mutate_json_file(chance, run / chance.choice(make_run("trainer", run, 2)) / "trainer_state.json")
    commands = [["history", run], ["du", run], ["size", run], ["audit", run]]
    return [chance.choice(commands), ["prune", run, "--keep-last", "1", "--apply"]]


@pytest.mark.parametrize(("target", "rounds"), [(damaged_folder, 12), (trainer_state, 4)])
def test_the_only_outcomes_are_an_answer_and_our_own_error(target, rounds):
    assert fuzzing.search(target, rounds) == ""
