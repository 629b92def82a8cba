"""The folder that the cases run in. Their paths are relative to it, so results name no machine."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from tests.support import FIXTURES, ROOT

RELEASED = ROOT / "tests" / "released"
STORED = RELEASED / "stored"
MODIFIED_TIME = 1_790_000_000


def fill_workspace(folder: Path) -> Path:
    """Copy in `fixtures/` and `stored/`, and make two damaged checkpoints under `damaged/`."""
    shutil.copytree(FIXTURES, folder / "fixtures")
    shutil.copytree(STORED, folder / "stored")
    shard = "model.ckpt.data-00000-of-00002"
    content = (FIXTURES / "averaged" / shard).read_bytes()
    for name, damaged in {"short": content[:-40], "flipped": content[:-1] + bytes([content[-1] ^ 1])}.items():
        shutil.copytree(FIXTURES / "averaged", folder / "damaged" / name)
        (folder / "damaged" / name / shard).write_bytes(damaged)
    (folder / ".git").mkdir()  # the search for a policy stops here
    for file in folder.rglob("*"):
        os.utime(file, (MODIFIED_TIME, MODIFIED_TIME))
    return folder


@contextlib.contextmanager
def working_in(workspace: Path) -> Iterator[None]:
    """Enter the workspace with an empty `out/`, so that no case depends on another."""
    shutil.rmtree(workspace / "out", ignore_errors=True)
    (workspace / "out").mkdir()
    with contextlib.chdir(workspace):
        yield
