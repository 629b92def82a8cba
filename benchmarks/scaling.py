"""The time for ten times the input, from single runs."""

from benchmarks.bench import row, table
from benchmarks.inputs.catalog import PAIRS

MAX_RATIO = 12
# `audit` reads the index, finds the roles and reads every value. A copy adds the format's writer.
USUAL = ("ls", "audit")
WITH_COPY = (*USUAL, "strip -o OUT")
COMMANDS = {
    "pair_bundle": (
        *WITH_COPY,
        "ls --format json",
        "size --by-scope",
        "show global_step",
        "estimate",
        "du",
        "verify",
        "diff SELF",
        "export -o OUT.safetensors",
        "report -o OUT",
    ),
    "pair_objects": WITH_COPY,
    "pair_meta": (*USUAL, "graph"),
    "pair_saved_model": (*USUAL, "graph"),
    "pair_frozen": (*USUAL, "graph"),
    "pair_text_graph": ("ls", "graph"),
    "pair_keras": (*USUAL, "strip -o OUT.keras"),
    "pair_safetensors": (*USUAL, "verify"),
    "pair_listing": ("ls", "diff SELF"),
    "pair_pytorch": (*USUAL, "strip -o OUT.pt"),
    "pair_trainer": WITH_COPY,
}


def scaling(bench):
    names = bench.available(PAIRS)
    table("Input", "Small size", "Command", "Small", "Ten times as large", "Ratio")
    for name in names:
        pair = PAIRS[name]
        for text in COMMANDS.get(name, USUAL):
            job = f"`{text}` on ten times the input ({pair.title})"
            small, large = (bench.once(bench.command(text, bench.input(name, size))) for size in ("small", "large"))
            ratio = None
            if bench.measured(job, small, large):
                ratio = f"{large.seconds / small.seconds:.1f}x"
                bench.check(job, large.seconds <= MAX_RATIO * small.seconds, f"{ratio} the time", f"{MAX_RATIO}x")
            row(pair.title, f"{pair.count:,} {pair.unit}", f"`{text}`", small, large, ratio)
