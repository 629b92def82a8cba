"""The command with closed or full streams, and when it is told to stop."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support import COMMAND, RUN

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and Linux's signals")

# Runs a command, and sends itself a signal twice, as `timeout` does, just before the output is moved into place.
STOPPED = """
import signal, sys
from ckptinspect.cli.main import main
from ckptinspect.storage import atomic

number, move = int(sys.argv.pop(1)), atomic._move_into_place

def stop(*arguments, **options):
    try:
        signal.raise_signal(number)
    finally:
        signal.raise_signal(number)
    move(*arguments, **options)

atomic._move_into_place = stop
main()
"""
# Both signals arrive within one call to C, so no Python handler runs between them.
STUCK = """
import ctypes, sys
from ckptinspect.storage.signals import handle_signals

handle_signals()
list(map(ctypes.CDLL(None)["raise"], [int(sys.argv[1])] * 2))
"""


def redirected(redirection, *arguments):
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", *COMMAND, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(("redirection", "arguments"), [(">&-", ["ls", RUN]), (">/dev/full", ["--version"])])
def test_output_that_cannot_be_written_is_an_error(redirection, arguments):
    done = redirected(redirection, *arguments)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "cannot be written" in done.stderr


@pytest.mark.parametrize("redirection", ["2>&- <&-", "2>/dev/full"])
def test_a_lost_message_does_not_change_the_exit_code(tmp_path, redirection):
    done = redirected(redirection, "ls", tmp_path / "absent")
    assert (done.returncode, done.stdout) == (2, "")


@pytest.mark.parametrize(
    ("name", "handler", "code", "left"),
    [
        ("SIGHUP", signal.SIG_DFL, 130, []),
        ("SIGTERM", signal.SIG_DFL, 130, []),
        ("SIGHUP", signal.SIG_IGN, 0, ["a.npz"]),
    ],
)
def test_a_stop_clears_up_unless_the_signal_is_ignored(tmp_path, name, handler, code, left):
    number = signal.Signals[name]
    command = [sys.executable, "-c", STOPPED, str(int(number)), "export", RUN, "-o", tmp_path / "a.npz"]
    done = subprocess.run(command, capture_output=True, timeout=120, preexec_fn=lambda: signal.signal(number, handler))
    assert (done.returncode, os.listdir(tmp_path)) == (code, left)


def test_a_second_signal_ends_a_process_that_is_stuck_in_a_library():
    done = subprocess.run([sys.executable, "-c", STUCK, str(int(signal.SIGTERM))], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (-signal.SIGTERM, b"")
