"""Write the inputs that are not there yet: python -m benchmarks.inputs FOLDER NAME..."""

import shutil
import sys
import traceback
from pathlib import Path

from benchmarks.inputs import large, large_interop, pairs, pairs_interop
from benchmarks.inputs.catalog import PAIRS


def write(name, folder):
    if name in PAIRS:
        writer = (pairs.WRITERS | pairs_interop.WRITERS)[name]
        for size, count in [("small", PAIRS[name].count), ("large", 10 * PAIRS[name].count)]:
            (folder / size).mkdir()
            writer(folder / size, count)
    else:
        (large.WRITERS | large_interop.WRITERS)[name](folder)


def main(root, *names):
    for name in names:
        if Path(root, name).exists():
            continue
        # It gets its name only when it is complete, so that an interrupted run leaves no half of an input.
        partial = Path(root, f"{name}.partial").absolute()
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        try:
            write(name, partial)
        except Exception:  # The other inputs are still of use.
            traceback.print_exc()
        else:
            partial.rename(partial.with_name(name))


if __name__ == "__main__":
    main(*sys.argv[1:])
