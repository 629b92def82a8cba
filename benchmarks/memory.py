"""Peak memory, from single runs."""

import sys

from benchmarks.bench import row, table
from benchmarks.measure import MIB, Command
from benchmarks.speed import ISFINITE, script

# The command, its input and its target in MiB.
PEAKS = [
    ("ls", "bert", 50),
    ("ls --format json", "bert", 50),
    ("size --by-scope", "bert", 50),
    ("size", "wide10", 300),
    ("size --by-scope", "wide10", 300),
    ("ls", "frozen", 100),
    ("ls", "keras", None),
    ("verify", "embedding", 100),
    ("audit", "embedding", 100),
    ("strip -o OUT", "embedding", 100),
    ("export -o OUT.safetensors", "embedding", 100),
    ("diff SELF --values", "embedding", 100),
]
MAX_COPIES_IN_FREEZE = 3


def memory(bench):
    table("Command", "Input", "Peak")
    for text, name, limit in PEAKS:
        job = f"`{text}` on {name}"
        cost = bench.once(bench.command(text, bench.input(name)))
        if bench.measured(job, cost) and limit:
            bench.check(job, cost.mib <= limit, peak(cost), f"{limit} MiB")
        row(f"`{text}`", name, peak(cost))
    row(ISFINITE, "embedding", peak(bench.once(script("scan", bench.input("embedding")))))
    freeze(bench)


def freeze(bench):
    """It runs TensorFlow in a second process, so the peak is that of both together."""
    text, prefix = "freeze -o OUT --output-node output", bench.input("unfrozen")
    weights = sum(file.stat().st_size for file in prefix.parent.glob("*.data-*")) / MIB
    start_up = bench.once(Command((sys.executable, "-c", "import tensorflow")))
    cost = bench.once(bench.command(text, prefix), add_children=True)
    ratio = None
    if bench.measured("`freeze`", cost, start_up):
        copies = (cost.mib - start_up.mib) / weights
        ratio = f"{copies:.1f}x the weights"
        bench.check("`freeze`", copies <= MAX_COPIES_IN_FREEZE, ratio, f"{MAX_COPIES_IN_FREEZE}x")
    table("Command", "Input", "Weights", "Peak", "`import tensorflow`", "Peak beyond the import")
    row("`freeze`", "unfrozen", f"{weights:,.0f} MiB", peak(cost), peak(start_up), ratio)


def peak(cost):
    return cost and f"{cost.mib:,.0f} MiB"
