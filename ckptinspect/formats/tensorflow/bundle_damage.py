"""How the damage to a bundle's shards came about, judged by which tensors fail."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

from ckptinspect.errors import COPY_AGAIN
from ckptinspect.model.problem import Problem
from ckptinspect.model.table import TensorTable
from ckptinspect.rules import Rule
from ckptinspect.storage.location import CHUNK_BYTES, Location
from ckptinspect.text import plural, some_of

# Fewer zeros than this could be a flipped bit, or a small tensor that is all zeros.
_BLANK_BYTES = 4096
# Among fewer tensors than this, scattered damage can be chance.
_FEWEST_FOR_A_PATTERN = 16


class _Run(NamedTuple):
    """A tensor's bytes in one shard."""

    name: str
    offset: int
    size: int
    is_damaged: bool


def explain_damage(table: TensorTable, damaged: Mapping[str, set[int]], lost: Container[str]) -> Iterator[Problem]:
    """One problem for each shard. `damaged` has the shards in which each tensor fails, and `lost` those not read."""
    if not damaged:
        return
    runs_by_shard: dict[int, list[_Run]] = defaultdict(list)
    for shard, offset, size, row in table.runs():
        name = table.names[row]
        if name not in lost:
            runs_by_shard[shard].append(_Run(name, offset, size, shard in damaged.get(name, ())))
    for shard, runs in runs_by_shard.items():
        if any(run.is_damaged for run in runs):
            yield _explain(table.files[shard], runs)


def _explain(shard: Location, runs: list[_Run]) -> Problem:
    bad = [run for run in runs if run.is_damaged]
    names = tuple(dict.fromkeys(run.name for run in bad))
    failing = f"{plural(len(names), 'tensor')} of {len({run.name for run in runs}):,}"
    zeros = _blank_tail(shard, bad[-1])
    if zeros:
        message = f"{shard} ends in {zeros:,} zero bytes, which corrupt {failing}: {some_of(names)}."
        return Problem(
            Rule.SHORT_SHARD, message, names, "A download probably reserved the space and then stopped. Run it again."
        )
    if len(names) > 1 and (len(bad) * 2 > len(runs) or _is_scattered(runs)):
        message = (
            f"{shard}: {failing} fail their checksums, so it most likely comes from a different save than the index."
        )
        return Problem(Rule.MISMATCHED_SHARD, message, names, "Copy the index and the shards from the same step.")
    message = f"{shard} is damaged in {failing}, according to their checksums: {some_of(names)}."
    return Problem(Rule.DAMAGED_TENSOR, message, names, COPY_AGAIN)


def _is_scattered(runs: list[_Run]) -> bool:
    """Damage comes in stretches. Two saves of a partly frozen model differ here and there all through the file."""
    stretches = sum(1 for is_damaged, _ in groupby(run.is_damaged for run in runs) if is_damaged)
    return len(runs) >= _FEWEST_FOR_A_PATTERN and stretches * 4 > len(runs)


def _blank_tail(shard: Location, last_damaged: _Run) -> int:
    """How many zeros end the shard, if they reach into the last damaged tensor. Otherwise 0."""
    if shard.size < _BLANK_BYTES or any(shard.read(shard.size - _BLANK_BYTES)):
        return 0
    start = shard.size
    while start > 0:
        block = shard.read(max(start - CHUNK_BYTES, 0), min(start, CHUNK_BYTES))
        content = block.rstrip(b"\0")
        start -= len(block) - len(content)
        if content:
            break
    # Fresh slots are zeros too, so the zeros must cover enough of what is damaged.
    covered = last_damaged.offset + last_damaged.size - start
    return shard.size - start if covered >= min(last_damaged.size, _BLANK_BYTES) else 0
