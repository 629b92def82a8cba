"""Every benchmark, each beside its baseline from the same run: python -m benchmarks.run [SECTION...]"""

import argparse
import shutil
import sys
import time
import traceback
from pathlib import Path

from benchmarks.bench import Bench, compile_package
from benchmarks.browse import browse
from benchmarks.latency import latency
from benchmarks.many import history, store
from benchmarks.measure import ROOT
from benchmarks.memory import memory
from benchmarks.remote import remote
from benchmarks.scaling import scaling
from benchmarks.speed import other_formats, speed

# A child's peak memory starts at that of its parent. So the sections that load servers come last, and show none.
SECTIONS = {
    section.__name__: section
    for section in (speed, other_formats, memory, scaling, history, browse, remote, latency, store)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    parser.add_argument("--folder", type=Path, default=ROOT / "benchmarks/workloads", help="where the inputs are kept")
    parser.add_argument("--rounds", type=int, default=5, help="how often the commands take turns")
    parser.add_argument("--python310", help="a Python 3.10, to install tensorflow-checkpoint-reader with")
    options = parser.parse_args()
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"unknown section {unknown[0]!r}; choose from {', '.join(SECTIONS)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    bench = Bench(options.folder.absolute(), options.rounds, options.python310)
    bench.folder.mkdir(parents=True, exist_ok=True)
    compile_package(ROOT)
    try:
        for name in SECTIONS:
            if name in options.sections or not options.sections:
                run_section(bench, name)
    finally:
        print_list("Missed targets", bench.missed or ["None"])
        if bench.not_measured:
            print_list("Not measured", bench.not_measured)
        shutil.rmtree(bench.out, ignore_errors=True)


def run_section(bench, name):
    print(f"\n## {name}", flush=True)
    start = time.perf_counter()
    try:
        SECTIONS[name](bench)
    except Exception as error:  # The other sections are still of use.
        traceback.print_exc()
        bench.not_measured.append(f"The rest of {name}: {error}")
    print(f"{name} took {time.perf_counter() - start:.0f} s.", file=sys.stderr)


def print_list(title, lines):
    print(f"\n## {title}\n")
    for line in lines:
        print(f"- {line}", flush=True)


if __name__ == "__main__":
    main()
