"""Our commands beside what people run today, and beside the released version."""

import subprocess
import sys
from typing import NamedTuple

from benchmarks.bench import INTEROP_PYTHON, row, table
from benchmarks.measure import ROOT, Command

RELEASED = "released version"
INSPECT = "inspect_checkpoint"
READER = "tensorflow-checkpoint-reader"
ISFINITE = "get_tensor + isfinite"
SAVE = "get_tensor + SaveV2"
READ = "plain read"
SAFE_OPEN = "safe_open loop"
MIN_MAX = "two-thread NumPy loop"
TORCH_LOAD = "torch.load(mmap=True)"
GGUF_DUMP = "gguf-dump"
ONNX_LOAD = "onnx.load"


class Comparison(NamedTuple):
    command: str
    baseline: str
    # The target: the baseline's time divided by ours is at least this.
    speedup: float = 0
    max_mib: int | None = None


SPEED = {
    "bert": [
        Comparison("ls", INSPECT, 12),
        Comparison("ls --format json", INSPECT, 20),
        Comparison("size --by-scope", INSPECT, 15),
        Comparison("ls --format json", READER, 1),
        Comparison("ls", RELEASED, 1),
        Comparison("size --by-scope", RELEASED, 1),
        Comparison("verify", ISFINITE, 12),
        Comparison("audit", ISFINITE, 15),
        Comparison("verify", READ),
        Comparison("audit", READ),
        Comparison("strip -o OUT", SAVE, 5),
    ],
    "wide": [
        Comparison("ls --format json", INSPECT, 2.5),
        Comparison("size --by-scope", INSPECT, 4),
        Comparison("size --by-scope", RELEASED, 2),
        Comparison("audit", RELEASED, 2.5),
        Comparison("diff SELF", RELEASED, 2.5),
        Comparison("strip -o OUT", RELEASED, 2.5),
    ],
    "moe": [Comparison("size --by-scope", SAFE_OPEN, 1), Comparison("ls --format json", SAFE_OPEN, 1 / 1.5)],
    "f32": [Comparison("audit", MIN_MAX, 1 / 2)],
    "bf16": [Comparison("audit", MIN_MAX, 1 / 2)],
    "f16": [Comparison("audit", MIN_MAX, 1 / 2)],
    "meta": [Comparison("ls", INSPECT)],
    "pbtxt": [Comparison("ls", INSPECT)],
}
OTHER_FORMATS = {
    "pytorch": [Comparison("size", TORCH_LOAD, 10, max_mib=50)],
    "gguf": [Comparison("ls", GGUF_DUMP, 1, max_mib=50)],
    "onnx": [Comparison("ls", ONNX_LOAD, 1, max_mib=50)],
}


def speed(bench):
    compare(bench, SPEED)


def other_formats(bench):
    compare(bench, OTHER_FORMATS)


def compare(bench, comparisons):
    names = bench.available(comparisons)
    if names:
        table("Command", "Input", "Ours", "Baseline", "Its cost", "Ours is")
    for name in names:
        path = bench.input(name)
        commands = {}
        for comparison in comparisons[name]:
            if theirs := baseline(bench, comparison, path):
                commands[comparison] = (theirs, bench.command(comparison.command, path))
            else:
                bench.not_measured.append(f"`{comparison.command}` on {name}: no {comparison.baseline} is available")
        # A command that several rows share is measured once.
        costs = bench.in_turns([command for pair in commands.values() for command in pair])
        for comparison, (theirs, ours) in commands.items():
            report(bench, name, comparison, costs[ours], costs[theirs])


def report(bench, name, comparison, ours, theirs):
    job = f"`{comparison.command}` on {name}, against {comparison.baseline}"
    ratio = None
    if bench.measured(job, ours, theirs):
        speedup = theirs.seconds / ours.seconds
        ratio = in_words(speedup)
        if comparison.speedup:
            bench.check(job, speedup >= comparison.speedup, in_words(speedup, 2), in_words(comparison.speedup))
        if comparison.max_mib:
            bench.check(job, ours.mib <= comparison.max_mib, f"{ours.mib:,.0f} MiB", f"{comparison.max_mib} MiB")
    row(f"`{comparison.command}`", name, ours, comparison.baseline, theirs, ratio)


def in_words(speedup, digits=1):
    if round(speedup, digits + 1) == 1:
        return "as fast"
    return f"{speedup:.{digits}f}x faster" if speedup > 1 else f"{1 / speedup:.{digits}f}x slower"


def baseline(bench, comparison, path):
    """Its command, or None if this machine does not have it."""
    if comparison.baseline == RELEASED:
        return bench.released and bench.command(comparison.command, path, bench.released)
    if comparison.baseline == READER:
        python = reader_python(bench)
        return python and script("list_without_tensorflow", path, python=python)
    return {
        INSPECT: Command((sys.executable, "-m", "tensorflow.python.tools.inspect_checkpoint", f"--file_name={path}")),
        ISFINITE: script("scan", path),
        SAVE: script("strip", path, bench.out / "out"),
        READ: script("read", path),
        SAFE_OPEN: script("list_shards", path),
        MIN_MAX: script("min_and_max", path),
        TORCH_LOAD: Command((INTEROP_PYTHON, "-c", "import sys, torch; torch.load(sys.argv[1], mmap=True)", path)),
        GGUF_DUMP: Command((INTEROP_PYTHON, "-m", "gguf.scripts.gguf_dump", path)),
        ONNX_LOAD: Command((INTEROP_PYTHON, "-c", "import sys, onnx; onnx.load(sys.argv[1])", path)),
    }[comparison.baseline]


def script(job, *arguments, python=sys.executable):
    return Command((python, ROOT / "benchmarks/baselines.py", job, *arguments))


def reader_python(bench):
    """tensorflow-checkpoint-reader needs Python 3.10, and so an environment of its own."""
    folder = bench.folder / "reader"
    if bench.python310:
        subprocess.run([bench.python310, "-m", "venv", folder])
        subprocess.run([folder / "bin/pip", "install", "-q", READER, "six", "numpy<2"], stdout=sys.stderr)
    return folder / "bin/python" if folder.exists() else None
