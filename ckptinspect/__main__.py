"""The program: `ckptinspect`, or `python -m ckptinspect`."""

import atexit
import gc
import os
import sys
from contextlib import suppress


def main() -> None:
    # Imports and listings make many objects and no garbage. The usual threshold spends a third of the time on them.
    gc.set_threshold(500_000, 50, 100)
    exit_codes: list[int] = []
    # Registered first, so that it runs after every other handler.
    atexit.register(_exit_at_once, exit_codes)
    from ckptinspect.cli import main as command_line

    try:
        command_line.main()
    except SystemExit as ending:
        if isinstance(ending.code, int):
            exit_codes.append(ending.code)
        raise


def _exit_at_once(exit_codes: list[int]) -> None:
    """Freeing every object one by one would take a tenth of a listing's time. After a crash, Python exits as usual."""
    for code in exit_codes:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError, AttributeError):  # it may be closed, or absent
                stream.flush()
        os._exit(code)


if __name__ == "__main__":
    main()
