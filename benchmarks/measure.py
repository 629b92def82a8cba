"""The time and the peak memory of whole processes."""

import os
import shlex
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
MIB = 1 << 20
MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024
TIME_LIMIT = 120
# A command that is quicker than this runs three times in each round, because its time varies more.
QUICK_SECONDS = 1


class Command(NamedTuple):
    words: tuple
    # The folder from which it imports ckptinspect.
    code: Path = ROOT

    def __str__(self):
        return shlex.join(map(str, self.words))


class Cost(NamedTuple):
    seconds: float
    mib: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.mib:,.0f} MiB"


def once(command, out, add_children=False):
    """The cost of one run, or None if it failed. The folder `out` is emptied first.

    The peak is that of the largest process. With `add_children`, it is that of all its processes together.
    """
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    with tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        child = subprocess.Popen(
            list(map(str, command.words)),
            cwd=command.code,
            # Unbuffered output would slow a baseline that prints line by line.
            env=os.environ | {"PYTHONPATH": str(command.code), "PYTHONUNBUFFERED": ""},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
        )
        timer = threading.Timer(TIME_LIMIT, os.kill, (child.pid, signal.SIGKILL))
        timer.daemon = True
        timer.start()
        together = sample_memory(child.pid) if add_children else 0
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        timer.cancel()
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            errors.seek(0)
            message = errors.read()[-500:].decode(errors="replace")
            print(f"Exit code {child.returncode} after {seconds:.0f} s: {command}\n{message}", file=sys.stderr)
            return None
    return Cost(seconds, max(together, usage.ru_maxrss * MAXRSS_UNIT) / MIB)


def sample_memory(pid):
    """The most bytes that a process and its children hold at one time. Returns when the process ends."""
    import psutil

    process, peak = psutil.Process(pid), 0
    while process.status() != psutil.STATUS_ZOMBIE:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.005)
    return peak


def in_turns(commands, out, rounds):
    """Each command's median time and highest peak, or None. They take turns, so that a busy spell slows them all."""
    runs = {command: [] for command in commands}
    for _ in range(rounds):
        for command, costs in runs.items():
            if None in costs:
                continue
            cost = once(command, out)
            costs.append(cost)
            if cost and cost.seconds < QUICK_SECONDS:
                costs += [once(command, out), once(command, out)]
    return {command: summary(costs) for command, costs in runs.items()}


def summary(costs):
    if None in costs:
        return None
    return Cost(statistics.median(cost.seconds for cost in costs), max(cost.mib for cost in costs))
