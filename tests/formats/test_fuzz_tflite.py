"""Damaged TFLite files give an answer or our own error."""

from tests import fuzzing
from tests.support import FIXTURES


def damaged_model(chance, folder):
    data = bytearray(chance.choice(sorted((FIXTURES / "tflite").iterdir())).read_bytes())
    for _ in range(chance.randint(1, 3)):
        # The tables are at both ends, and mostly weights lie between.
        start = chance.randrange(-1500, 500) // 4 * 4 % (len(data) - 4)
        data[start : start + 4] = chance.choice(fuzzing.NUMBERS).to_bytes(4, "little", signed=True)
    (folder / "m.tflite").write_bytes(data)
    return folder / "m.tflite"


def test_the_only_outcomes_are_an_answer_and_our_own_error():
    assert fuzzing.search(damaged_model, 25) == ""
