import os
import subprocess
import sys

import pytest

from tests.fuzzing import TARGETS
from tests.support import ROOT

# Enough to keep the slower targets working. `make fuzz` does the searching.
ROUNDS = {"hdf5": "12", "zip_bytes": "12", "odd_header": "12"}


@pytest.mark.parametrize("target", TARGETS)
def test_the_only_outcomes_are_an_answer_and_our_own_error(target):
    arguments = [target, os.environ.get("FUZZ_SEED", "0"), os.environ.get("FUZZ_ROUNDS", ROUNDS.get(target, "40"))]
    done = subprocess.run([sys.executable, "-m", "tests.fuzzing", *arguments], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stdout or done.stderr[-3000:]
