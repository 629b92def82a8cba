"""Are the bytes intact, and if not, how did that come about?"""

from collections.abc import Iterator, Mapping
from itertools import groupby

from ckptinspect.checks.rules import INTEGRITY
from ckptinspect.checks.sweep import Facts
from ckptinspect.errors import COPY_AGAIN
from ckptinspect.model import Problem
from ckptinspect.readers.bundle import BundleSource
from ckptinspect.readers.source import Source
from ckptinspect.rules import Rule
from ckptinspect.text import plural, some_of

_PROBE_BYTES = 4096


def integrity_problems(source: Source, facts: Mapping[str, Facts] | None) -> list[Problem]:
    """`facts` is None where no values were read."""
    source.graph  # noqa: B018 - reading it records its damage
    damaged = {name: found.damage for name, found in (facts or {}).items() if found.damage}
    known = [p for p in source.problems if p.rule in INTEGRITY and not damaged.keys() & set(p.variables)]
    problems = [*known, *source.check_layout()]
    if isinstance(source, BundleSource):
        return problems + list(_causes(source, damaged))
    problems += [Problem(Rule.DAMAGED_TENSOR, message, (name,)) for name, message in damaged.items()]
    # An archive of arrays has had each member's CRC checked with its values.
    return problems + (list(source.check_container()) if facts is not None and source.format != "npz" else [])


def _causes(source: BundleSource, damaged: Mapping[str, str]) -> Iterator[Problem]:
    if not damaged:
        return
    lost = {name for problem in source.problems if problem.rule != Rule.DAMAGED_TENSOR for name in problem.variables}
    pieces = sorted(
        (piece.shard, piece.offset, piece.size, name)
        for name in source.entries.keys() - lost
        for piece in source.pieces(name)
        if piece.size or name in damaged
    )
    for number, group in groupby(pieces, lambda piece: piece[0]):
        inside, shard = list(group), source.shard(number)
        bad = [piece for piece in inside if piece[3] in damaged and _fails_in(source, piece[3], number)]
        if not bad:
            continue
        names = tuple(dict.fromkeys(piece[3] for piece in bad))
        failing = f"{plural(len(names), 'tensor')} of {len({piece[3] for piece in inside}):,}"
        stretches = sum(is_bad for is_bad, _ in groupby(inside, set(bad).__contains__))
        if blank := _blank_tail(source, number, bad[-1][1], bad[-1][2]):
            message = f"{shard} ends in {blank:,} zero bytes, which spoil {failing}: {some_of(names)}."
            yield Problem(Rule.SHORT_SHARD, message, names, "A download that reserved its space stopped; run it again.")
        elif len(names) > 1 and (len(bad) * 2 > len(inside) or stretches * 4 > len(inside) > 15):
            message = (
                f"{shard}: {failing} fail their checksums, so it most likely comes from another save than the index."
            )
            yield Problem(Rule.MISMATCHED_SHARD, message, names, "Copy the index and the shards of one step together.")
        else:
            message = f"{shard} is damaged in {failing}, going by their checksums: {some_of(names)}."
            yield Problem(Rule.DAMAGED_TENSOR, message, names, COPY_AGAIN)


def _fails_in(source: BundleSource, name: str, shard: int) -> bool:
    pieces = source.pieces(name)
    return len({piece.shard for piece in pieces}) == 1 or any(
        piece.shard == shard and not source.is_sound(name, piece) for piece in pieces
    )


def _blank_tail(source: BundleSource, number: int, offset: int, size: int) -> int:
    """How many zeros end the shard, if they reach into this damaged tensor and are too many for a flipped bit."""
    shard = source.shard(number)
    if shard.size < _PROBE_BYTES or any(shard.read(shard.size - _PROBE_BYTES)):
        return 0
    start = shard.size
    while start > 0:
        block = shard.read(max(start - (1 << 20), 0), min(start, 1 << 20))
        start -= len(block) - len(kept := block.rstrip(b"\0"))
        if kept:
            break
    # Fresh slots are zeros too, so the zeros must begin inside or before what is damaged, and fill a probe of it.
    return shard.size - start if offset + size - start >= min(size, _PROBE_BYTES) else 0
