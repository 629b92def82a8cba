from tests import fuzzing
from tests.formats.samples_gguf import write


def damaged_header(chance, folder):
    write(folder / "m.gguf", prepare=lambda writer: writer.add_token_list(["a", "bc"]), split_max_tensors=3)
    file = chance.choice(sorted(folder.iterdir()))
    data = file.read_bytes()
    mutate = chance.choice([fuzzing.damaged_in_place, fuzzing.mutated_bytes])
    file.write_bytes(mutate(chance, data[:400]) + data[400:])
    return file


def test_the_only_outcomes_are_an_answer_and_our_own_error():
    assert fuzzing.search(damaged_header, 30) == ""
