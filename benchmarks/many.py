"""Commands that read many checkpoints: a training run, and a store of runs."""

import os

from benchmarks.bench import row, table

MAX_HISTORY_RATIO = 3


def history(bench):
    table("Input: 20 steps of 100 MB", "`history`", "Baseline", "Its cost", "Ratio")
    for name, title in [("run", "weights and Adam's slots"), ("run_weights", "weights alone")]:
        texts = ("verify -r", "verify -r -j 1")
        commands = [bench.command(text, bench.input(name)) for text in ("history", *texts)]
        ours, *baselines = bench.in_turns(commands).values()
        for text, theirs in zip(texts, baselines, strict=True):
            job = f"`history` on {name}, against `{text}`"
            ratio = None
            if bench.measured(job, ours, theirs):
                ratio = f"{ours.seconds / theirs.seconds:.1f}x"
                met = ours.seconds <= MAX_HISTORY_RATIO * theirs.seconds
                bench.check(job, met, f"{ratio} the time", f"{MAX_HISTORY_RATIO}x")
            row(title, ours, f"`{text}`", theirs, ratio)


def store(bench):
    """Single runs, because each is long."""
    from distributed import LocalCluster

    def measure(text, address=""):
        cost = bench.once(bench.command(text.replace("ADDRESS", address), path))
        row(f"`{text}`", f"{cost.seconds:.1f} s" if bench.measured(f"`{text}` on store", cost) else None)

    path = bench.input("store")
    table("Command, on 1,000 checkpoints", "Time")
    for text in ("du", "verify -r -j 1", "verify -r", "audit -r -j 1", "audit -r"):
        measure(text)
    with LocalCluster(n_workers=os.cpu_count(), threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as dask:
        for text in ("verify -r --scheduler ADDRESS", "audit -r --scheduler ADDRESS"):
            measure(text, dask.scheduler_address)
