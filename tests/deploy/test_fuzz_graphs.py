import os
import subprocess
import sys

from tests.support import ROOT


def test_freeze_and_run_give_an_answer_or_our_own_error():
    arguments = [os.environ.get("FUZZ_SEED", "0"), os.environ.get("FUZZ_ROUNDS", "15")]
    command = [sys.executable, "-m", "tests.deploy.fuzz_graphs", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr[-300:]
