"""The only outcomes for a mutated model are an answer and our own error."""

import os

from tests import fuzzing
from tests.formats.samples_onnx import copy_model


def onnx(chance, folder):
    path = copy_model(chance.choice(["types", "branches", "exported", "quantized", "undecoded"]), folder)
    mutate = chance.choice([fuzzing.mutated_bytes, fuzzing.damaged_in_place, fuzzing.damaged_in_place])
    path.write_bytes(mutate(chance, path.read_bytes()))
    return path


def test_the_only_outcomes_are_an_answer_and_our_own_error(monkeypatch):
    monkeypatch.setitem(fuzzing.TARGETS, "onnx", onnx)
    first = int(os.environ.get("FUZZ_SEED", "0"))
    seeds = range(first, first + int(os.environ.get("FUZZ_ROUNDS", "25")))
    faults = [fault for seed in seeds for fault in fuzzing.faults("onnx", seed)]
    assert not faults, "\n".join(faults)
