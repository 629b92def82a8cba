"""A damaged Orbax checkpoint gives an answer or our own error."""

import json
import shutil

from tests import fuzzing
from tests.support import FIXTURES


def damaged_checkpoint(chance, folder):
    case = chance.choice(["plain_zarr2", "plain_zarr3", "ocdbt_zarr3", "run/run_010"])
    copy = shutil.copytree(FIXTURES / "orbax" / case, folder / "ckpt")
    files = sorted(file for file in copy.rglob("*") if file.is_file())
    file = chance.choice(chance.choice([files, [file for file in files if file.name.endswith("METADATA")]]))
    data = file.read_bytes()
    if data.startswith(b"{") and chance.random() < 0.8:
        file.write_text(json.dumps(fuzzing.mutated_json(chance, json.loads(data))))
    else:
        file.write_bytes(fuzzing.mutated_bytes(chance, data))
    return copy


def test_the_only_outcomes_are_an_answer_and_our_own_error():
    assert fuzzing.search(damaged_checkpoint, 12) == ""
