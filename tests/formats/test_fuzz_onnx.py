"""The only outcomes for a mutated model are an answer and our own error."""

from tests import fuzzing
from tests.formats.samples_onnx import copy_model


def onnx(chance, folder):
    path = copy_model(chance.choice(["types", "branches", "exported", "quantized", "undecoded"]), folder)
    mutate = chance.choice([fuzzing.mutated_bytes, fuzzing.damaged_in_place, fuzzing.damaged_in_place])
    path.write_bytes(mutate(chance, path.read_bytes()))
    return path


def test_the_only_outcomes_are_an_answer_and_our_own_error():
    assert fuzzing.search(onnx, 25) == ""
