"""How much longer `browse` takes to open than `size` takes to print."""

import sys

from benchmarks.bench import row, table
from benchmarks.measure import ROOT, Command

MAX_EXTRA_SECONDS = 1


def browse(bench):
    table("Input", "`browse`: open and quit", "`size --by-scope`")
    for name in ("bert", "wide", "moe"):
        path, job = bench.input(name), f"`browse` on {name}"
        opening = Command((sys.executable, ROOT / "benchmarks/open_and_quit.py", *bench.command("browse", path).words))
        ours, size = bench.in_turns([opening, bench.command("size --by-scope", path)]).values()
        if bench.measured(job, ours, size):
            extra = ours.seconds - size.seconds
            bench.check(job, extra <= MAX_EXTRA_SECONDS, f"{extra:.2f} s more than `size`", f"{MAX_EXTRA_SECONDS} s")
        row(name, ours, size)
