"""Run a `browse` command in a pseudo-terminal, and press q as soon as it has drawn the tree."""

import os
import pty
import sys
from contextlib import suppress

child, terminal = pty.fork()
if child == 0:
    os.execvpe(sys.argv[1], sys.argv[1:], os.environ | {"TERM": "xterm-256color", "COLUMNS": "160", "LINES": "50"})
drawn = b""
while "▸".encode() not in drawn:
    drawn += os.read(terminal, 1 << 16) or sys.exit("It ended before it drew the tree.")
os.write(terminal, b"q")
# Linux reports the end of a terminal's output as an error.
with suppress(OSError):
    while os.read(terminal, 1 << 16):
        pass
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
