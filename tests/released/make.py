"""Write this folder again with the released code: `python tests/released/make.py`, in a clone.

Run it after adding a case in `tests/promises/`, or after `make fixtures`. The graphs under `stored/written/` get other
bytes each time, since protobuf writes maps in no fixed order.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

RELEASE = "c468b18"
ROOT = Path(__file__).resolve().parents[2]


def main() -> None:
    with tempfile.TemporaryDirectory() as source:
        archive = subprocess.check_output(["git", "archive", RELEASE, "ckptinspect"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
        # `ckptinspect` comes from the release, and `tests` from this clone.
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([source, str(ROOT)])}
        subprocess.run([sys.executable, "-m", "tests.released.record"], cwd=source, env=environment, check=True)


if __name__ == "__main__":
    main()
