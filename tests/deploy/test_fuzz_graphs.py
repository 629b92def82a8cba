import os
import subprocess
import sys

from tests.deploy import fuzz_graphs
from tests.support import ROOT


def test_seeds_that_once_crashed():
    frozen = fuzz_graphs.frozen_fixtures()
    # A restored node that is missing, and a call that lists too few types.
    for seed in (8812851, 8813429):
        assert not list(fuzz_graphs.faults(seed, frozen))


def test_freeze_and_run_give_an_answer_or_our_own_error():
    arguments = [os.environ.get("FUZZ_SEED", "0"), os.environ.get("FUZZ_ROUNDS", "15")]
    command = [sys.executable, "-m", "tests.deploy.fuzz_graphs", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr[-300:]
