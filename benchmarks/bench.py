"""What the sections share: the inputs, the command lines, the tables and the list of missed targets."""

import os
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from benchmarks import measure
from benchmarks.inputs.catalog import INPUTS
from benchmarks.measure import ROOT, Command

INTEROP_PYTHON = Path(os.environ.get("INTEROP_PYTHON") or ROOT / ".interop/bin/python").absolute()
RELEASED_COMMIT = "c468b18"


@dataclass
class Bench:
    folder: Path
    rounds: int
    python310: str | None = None
    missed: list[str] = field(default_factory=list)
    not_measured: list[str] = field(default_factory=list)

    @property
    def out(self):
        """The folder for what the commands write."""
        return self.folder / "out"

    def input(self, name, size=""):
        """The path of an input, which is written if it is not there yet. `size` chooses one of a pair."""
        if not (self.folder / name).exists():
            python = INTEROP_PYTHON if INPUTS[name].interop else sys.executable
            print(f"Writing the input {name}.", file=sys.stderr)
            subprocess.run([python, "-m", "benchmarks.inputs", self.folder, name], cwd=ROOT, stdout=sys.stderr)
        return self.folder / name / size / INPUTS[name].file

    def available(self, names):
        """The inputs that this machine can use. It says which ones are skipped."""
        skipped = [name for name in names if INPUTS[name].interop and not INTEROP_PYTHON.exists()]
        if skipped:
            message = f"{', '.join(skipped)}: there is no {INTEROP_PYTHON}. Run `make interop`, or set INTEROP_PYTHON."
            print(f"Skipped {message}", file=sys.stderr)
            self.not_measured.append(message)
        return [name for name in names if name not in skipped]

    def command(self, text, path, code=ROOT):
        """A command of ckptinspect. In the text, SELF is the input again and OUT is a new path."""
        name, *words = text.split()
        words = [path if word == "SELF" else word.replace("OUT", str(self.out / "out")) for word in words]
        return Command((sys.executable, "-m", "ckptinspect", name, path, *words), code)

    @cached_property
    def released(self):
        """The folder with the released code, byte-compiled as an installed package is. None without Git's history."""
        folder = self.folder / f"released-{RELEASED_COMMIT}"
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=self.folder) as temporary:
                archive, unpacked = Path(temporary, "code.tar"), Path(temporary, "code")
                command = ["git", "archive", "-o", archive, RELEASED_COMMIT, "ckptinspect"]
                if subprocess.run(command, cwd=ROOT).returncode:
                    return None
                with tarfile.open(archive) as files:
                    files.extractall(unpacked, filter="data")
                unpacked.rename(folder)
        compile_package(folder)
        return folder

    def once(self, command, add_children=False):
        return measure.once(command, self.out, add_children)

    def in_turns(self, commands):
        return measure.in_turns(commands, self.out, self.rounds)

    def measured(self, job, *costs):
        """Whether all of a row's commands worked. If not, the job is listed at the end of the run."""
        if None in costs:
            self.not_measured.append(f"{job}: a command failed")
        return None not in costs

    def check(self, job, met, result, target):
        if not met:
            self.missed.append(f"{job}: {result}; the target is {target}")


def compile_package(folder):
    # In another process, because a child's peak memory starts at that of its parent.
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder / "ckptinspect"], check=True)


def table(*titles):
    print(f"\n| {' | '.join(titles)} |\n|{'---|' * len(titles)}", flush=True)


def row(*cells):
    print(f"| {' | '.join('failed' if cell is None else str(cell) for cell in cells)} |", flush=True)
