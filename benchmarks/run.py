"""Every benchmark, each beside its baseline from the same run: python -m benchmarks.run [SECTION...]"""

import argparse
import compileall
import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
PROGRAM = str(Path(sys.executable).with_name("ckptinspect"))
INTEROP_PYTHON = Path(os.environ.get("INTEROP_PYTHON") or HERE.parent / ".interop/bin/python").absolute()
# The workloads that a command is given as a folder.
FOLDERS = ("keras", "store", "run", "run_weights")
RIVAL = """
import sys
from tensorflow_checkpoint_reader.py_checkpoint_reader import NewCheckpointReader
print(NewCheckpointReader(sys.argv[1]).get_variable_to_shape_map())
"""


class Cost(NamedTuple):
    seconds: float
    mib: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.mib:,.0f} MiB"


def once(command):
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir(parents=True)
    start = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(f"exit {child.returncode}: {' '.join(map(str, command))}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1024))


def measure(*commands):
    """Each command's median time and highest peak. They take turns, so that a busy spell falls on all of them."""
    costs = [[] for _ in commands]
    for _ in range(options.rounds):
        for command, runs in zip(commands, costs, strict=True):
            runs.append(once(command))
            runs += [once(command) for _ in range(2 if runs[-1].seconds < 4 else 0)]
    return [Cost(statistics.median(run.seconds for run in runs), max(run.mib for run in runs)) for runs in costs]


def workload(name):
    if not (options.folder / name).exists():
        command = [sys.executable, "-m", "benchmarks.workloads", options.folder, name]
        subprocess.run(command, check=True, stderr=subprocess.DEVNULL, cwd=HERE.parent)
    return options.folder / name / "model.ckpt" if name not in FOLDERS else options.folder / name


def ours(text, name):
    command, *rest = text.replace("OUT", str(OUT / "out")).replace("SELF", str(workload(name))).split()
    return [PROGRAM, command, workload(name), *rest]


def baseline(kind, name):
    if kind == "inspect_checkpoint":
        return [sys.executable, "-m", "tensorflow.python.tools.inspect_checkpoint", f"--file_name={workload(name)}"]
    if kind == "tensorflow-checkpoint-reader":
        return [rival_python(), "-c", RIVAL, workload(name)]
    job = {"get_tensor + isfinite": "scan", "get_tensor + SaveV2": "strip", "plain read": "read"}[kind]
    return [sys.executable, HERE / "baselines.py", job, workload(name), *[OUT / "out"] * (job == "strip")]


@cache
def rival_python():
    """It needs Python 3.10, and so an environment of its own. None where there is no such Python."""
    folder, python = options.folder / "rival", options.python310 or shutil.which("python3.10")
    if not folder.exists() and python and subprocess.run([python, "-m", "venv", folder]).returncode == 0:
        subprocess.run(
            [folder / "bin/pip", "install", "-q", "tensorflow-checkpoint-reader", "six", "numpy<2"],
            stderr=subprocess.DEVNULL,
            check=True,
        )
    return folder / "bin/python" if folder.exists() else None


def table(*titles):
    print(f"\n| {' | '.join(titles)} |\n|{'---|' * len(titles)}")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def judged(target, met):
    return f"{target}: {'met' if met else '**missed**'}"


def speed():
    table("Command", "Input", "Ours", "Baseline", "Its cost", "Ratio", "Target")
    for text, name, kind, target in [
        ("ls --format json", "bert", "inspect_checkpoint", 20),
        ("size --by-scope", "bert", "inspect_checkpoint", 15),
        ("ls", "bert", "inspect_checkpoint", 12),
        *[("ls --format json", "bert", "tensorflow-checkpoint-reader", 1)] * bool(rival_python()),
        ("ls --format json", "wide", "inspect_checkpoint", 2.5),
        ("size --by-scope", "wide", "inspect_checkpoint", 4),
        ("ls", "meta", "inspect_checkpoint", None),
        ("ls", "pbtxt", "inspect_checkpoint", None),
        ("verify", "bert", "get_tensor + isfinite", 12),
        ("audit", "bert", "get_tensor + isfinite", 8),
        ("verify", "bert", "plain read", None),
        ("audit", "bert", "plain read", None),
        ("strip -o OUT", "bert", "get_tensor + SaveV2", 5),
    ]:
        theirs, mine = measure(baseline(kind, name), ours(text, name))
        ratio = theirs.seconds / mine.seconds
        row(
            f"`{text}`",
            name,
            mine,
            kind,
            theirs,
            f"{ratio:.1f}x",
            judged(f"{target}x", ratio >= target) if target else "",
        )


def other_formats():
    if not INTEROP_PYTHON.exists():
        print(f"\nother_formats is skipped: there is no {INTEROP_PYTHON}. Run `make interop`, or set INTEROP_PYTHON.")
        return
    torch_load = ["-c", "import sys, torch; torch.load(sys.argv[1], mmap=True)"]
    onnx_load = ["-c", "import sys, onnx; onnx.load(sys.argv[1])"]
    table("Command", "Input", "Ours", "Baseline", "Its cost", "Ratio", "Target")
    for command, name, file, kind, arguments, target in [
        ("size", "pytorch", "model.pt", "torch.load(mmap=True)", torch_load, 10),
        ("ls", "gguf", "model.gguf", "gguf-dump", ["-m", "gguf.scripts.gguf_dump"], 1),
        ("ls", "onnx", "model.onnx", "onnx.load", onnx_load, 1),
    ]:
        path = options.folder / name / file
        if not path.exists():
            writer = [INTEROP_PYTHON, "-m", "benchmarks.other_workloads", options.folder.absolute(), name]
            subprocess.run(writer, check=True, cwd=HERE.parent)
        theirs, mine = measure([INTEROP_PYTHON, *arguments, path], [PROGRAM, command, path])
        ratio = theirs.seconds / mine.seconds
        verdict = judged(f"{target}x, 50 MiB", ratio >= target and mine.mib < 50)
        row(f"`{command}`", f"{name}, {path.stat().st_size / 1e9:.1f} GB", mine, kind, theirs, f"{ratio:.1f}x", verdict)


def memory():
    table("Command", "Input", "Peak", "Target")
    for text, name, limit in [
        *((text, "bert", 50) for text in ("ls", "ls --format json", "size --by-scope")),
        *(
            (text, "embedding", 100)
            for text in ("verify", "audit", "strip -o OUT", "export -o OUT.safetensors", "diff SELF --values")
        ),
        ("size --by-scope", "wide10", 1024),
        ("ls", "keras", None),
    ]:
        peak = once(ours(text, name)).mib
        row(f"`{text}`", name, f"{peak:,.0f} MiB", judged(f"{limit} MiB", peak < limit) if limit else "")
    row(
        "get_tensor + isfinite", "embedding", f"{once(baseline('get_tensor + isfinite', 'embedding')).mib:,.0f} MiB", ""
    )


def scaling():
    table("Command", "wide", "wide10", "Ratio", "Target")
    for text in (
        "ls --format json",
        "ls",
        "size --by-scope",
        "show global_step",
        "estimate",
        "du",
        "verify",
        "audit",
        "diff SELF",
        "strip -o OUT",
        "export -o OUT.safetensors",
        "report -o OUT",
    ):
        small, large = measure(ours(text, "wide"), ours(text, "wide10"))
        ratio = large.seconds / small.seconds
        row(f"`{text}`", small, large, f"{ratio:.1f}x", judged("12x", ratio <= 12))


def remote():
    from tests.servers import WebServer

    table("Command, over HTTP on loopback", "Input", "Bytes fetched", "Requests", "Ours")
    with WebServer(options.folder) as server:
        for command, name in [("ls", "bert"), ("size", "bert"), ("verify", "bert"), ("ls", "keras")]:
            workload(name)
            server.requests, server.bytes_sent = [], 0
            cost = once([PROGRAM, command, f"{server.url}/{name}/model.{'keras' if name == 'keras' else 'ckpt'}"])
            row(f"`{command}`", name, f"{server.bytes_sent:,}", len(server.requests), cost)


@contextlib.contextmanager
def dask_cluster():
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=os.cpu_count(), threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        yield cluster.scheduler_address


def store():
    table("Command, on 1,000 checkpoints", "Time")
    texts = [
        "du",
        *(f"{name} -r{how}" for name in ("verify", "audit") for how in (" -j 1", "", " --scheduler ADDRESS")),
    ]
    with dask_cluster() as address:
        costs = measure(*(ours(text.replace("ADDRESS", address), "store") for text in texts))
    for text, cost in zip(texts, costs, strict=True):
        row(f"`{text}`", f"{cost.seconds:.1f} s")


def history():
    table("Input: 20 steps of 100 MB", "`history`", "Baseline", "Its cost", "Ratio", "Target")
    for name, title in [("run", "weights and Adam's slots"), ("run_weights", "weights alone")]:
        texts = ("verify -r", "verify -r -j 1")
        mine, *baselines = measure(*(ours(text, name) for text in ("history", *texts)))
        for text, theirs in zip(texts, baselines, strict=True):
            ratio = mine.seconds / theirs.seconds
            row(title, mine, f"`{text}`", theirs, f"{ratio:.1f}x", judged("at most 3x", ratio <= 3))


def browse():
    table("Input", "`browse`: open and quit", "`size --by-scope`", "Target")
    for name in ("bert", "wide"):
        opening = [sys.executable, HERE / "open_and_quit.py", *ours("browse", name)]
        mine, size = measure(opening, ours("size --by-scope", name))
        row(name, mine, size, judged("at most 1 s more", mine.seconds - size.seconds <= 1))


SECTIONS = {
    section.__name__: section for section in (speed, other_formats, memory, scaling, remote, store, history, browse)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    parser.add_argument("--folder", type=Path, default=HERE / "workloads", help="where the inputs are kept")
    parser.add_argument("--rounds", type=int, default=5, help="how often the commands take turns")
    parser.add_argument("--python310", help="a Python 3.10, for tensorflow-checkpoint-reader")
    options = parser.parse_args()
    OUT = options.folder / "out"
    compileall.compile_dir(HERE.parent / "ckptinspect", quiet=1)
    for section in options.sections or SECTIONS:
        SECTIONS[section]()
    shutil.rmtree(OUT, ignore_errors=True)
