"""The library leaves its caller's process as it was, and its workers do not outlive it."""

import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

from ckptinspect import run
from ckptinspect.formats.tensorflow import engine_worker
from tests.support import FIXTURES, ROOT

PARENT_OF_A_BUSY_WORKER = """
import threading, time
from ckptinspect.checks.executors import on_this_machine
with on_this_machine(1) as pool:
    pool.submit(print, "started", flush=True).result()
    pool.submit(time.sleep, 100)
    threading.Event().wait()
"""


def test_threads_keep_their_stderr_and_warning_filters(capfd):
    def job(_):
        run(FIXTURES / "averaged", random=True)
        os.write(2, b"still here\n")

    job(0)
    filters = list(warnings.filters)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(job, range(6)))
    job(0)
    assert capfd.readouterr().err.count("still here") == 8
    assert warnings.filters == filters


def test_workers_end_when_their_parent_is_killed():
    command = [sys.executable, "-c", PARENT_OF_A_BUSY_WORKER]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd=ROOT) as parent:
        first_line = parent.stdout.readline()
        parent.kill()
        # The pipe closes only when every process that inherited it has ended.
        parent.communicate(timeout=60)
    assert first_line.strip() == b"started"


def test_the_engine_ends_with_its_input_even_while_tensorflow_is_busy(tmp_path):
    (tmp_path / "tensorflow.py").write_text("import time; time.sleep(100)")
    command = [sys.executable, "-P", engine_worker.__file__, "model.ckpt"]
    done = subprocess.run(command, input=b"", env=os.environ | {"PYTHONPATH": str(tmp_path)}, timeout=60)
    assert done.returncode == 0
