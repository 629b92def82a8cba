"""Data files that are missing or short, and the JSON index that ties shards together."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from ckptinspect.errors import COPY_AGAIN, DamagedError, ForeignError
from ckptinspect.formats.finder import Claim, Finder, Members
from ckptinspect.formats.probe import Probe
from ckptinspect.model.disk import Part
from ckptinspect.model.problem import Problem
from ckptinspect.model.source import Source
from ckptinspect.rules import Rule
from ckptinspect.storage.lfs import is_lfs_pointer, refuse_lfs_pointer
from ckptinspect.storage.location import Location
from ckptinspect.storage.side_by_side import side_by_side
from ckptinspect.text import decode_text, format_bytes, plural, some_of

# For `Probe.text_has`.
WEIGHT_MAP_START = r'(?s)\A\s*\{.*"weight_map"\s*:\s*\{'
SAME_SAVE = "Copy the index and all its shards again, from the same save."
# By a pattern for the suffix of the shards.
_FOREIGN_SHARDS = {"msgpack": "Flax", "pdparams": "Paddle"}


def shard_problem(shard: Location, needed: int | None = None, lost: Sequence[str] = ()) -> Problem:
    """Why a data file that is absent, or shorter than the `needed` bytes, does not hold the `lost` tensors."""
    cost = f"the values of {plural(len(lost), 'tensor')} cannot be read" if lost else "its tensors are not listed"
    if not shard.is_file():
        shard.confirm_absent()
        size = f" ({format_bytes(needed)})" if needed else ""
        return Problem(
            Rule.MISSING_SHARD, f"{shard} is missing{size}, so {cost}.", tuple(lost), "Copy it into the same folder."
        )
    try:
        refuse_lfs_pointer(shard)
    except DamagedError as error:
        return Problem(error.rule, str(error), tuple(lost))
    message = f"{shard} is truncated: {(needed or 0) - shard.size:,} of {needed:,} bytes are missing, so {cost}."
    return Problem(Rule.SHORT_SHARD, message, tuple(lost), "The download or copy stopped early; run it again.")


class IndexedShard(NamedTuple):
    """`names` are the tensors or groups that the index places in it."""

    file: Location
    names: list[str]


def prefetch_shards(shards: Sequence[Location], read_header: Callable[[Location], object] = is_lfs_pointer) -> None:
    """Look up remote shards and fetch what `read_header` reads, side by side. The reader then finds it in memory."""

    def prefetch(shard: Location) -> None:
        # The reader reports damage when it comes to this shard.
        with suppress(DamagedError):
            if shard.is_file():
                read_header(shard)

    side_by_side(prefetch, [shard for shard in shards if shard.remote])


def _read_head_and_zip_directory(shard: Location) -> object:
    return Probe(shard).zip_members


def read_shard_index(
    source: Source, index: Location, read_header: Callable[[Location], object] = _read_head_and_zip_directory
) -> list[IndexedShard]:
    """The shards that are present. The index joins the source's files, and absent shards its problems.

    `read_header` is for `prefetch_shards`.
    """
    source.add_file(index, Part.INDEX)
    present = []
    shards = [IndexedShard(index.sibling(name), names) for name, names in sorted(_names_by_shard(index).items())]
    prefetch_shards([shard.file for shard in shards], read_header)
    for shard, contents in shards:
        if shard.is_file():
            present.append(IndexedShard(shard, contents))
        else:
            source.problems.append(shard_problem(shard))
    return present


def mismatch_problem(shard: Location, lacking: Sequence[str]) -> Problem:
    message = f"{shard} does not contain {some_of(lacking)}, although the index says that it does."
    return Problem(Rule.MISMATCHED_SHARD, message, tuple(lacking), SAME_SAVE)


def refuse_foreign_index(probe: Probe) -> None:
    """Other frameworks tie their shards together with the same kind of index."""
    for ending, framework in _FOREIGN_SHARDS.items():
        if probe.text_has(WEIGHT_MAP_START + rf'\s*"[^"]*"\s*:\s*"[^"]*\.(?:{ending})"'):
            cause = f"is the index of a {framework} model, whose shards are not supported"
            raise ForeignError(cause, framework, where=probe.location, hint="Save the model as safetensors.")


def _names_by_shard(index: Location) -> dict[str, list[str]]:
    names = defaultdict(list)
    try:
        for name, shards in json.loads(decode_text(index.read()))["weight_map"].items():
            for shard in [shards] if isinstance(shards, str) else shards:
                names[shard].append(name)
        elsewhere = [shard for shard in names if re.search(r"[/\\:]|\A\.{0,2}\Z", shard)]
    except json.JSONDecodeError as error:
        cause = f"it is not valid JSON ({error})"
        raise DamagedError(cause, Rule.DAMAGED_INDEX, where=index, hint=COPY_AGAIN) from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise DamagedError("its weight_map is not valid", Rule.DAMAGED_INDEX, where=index, hint=COPY_AGAIN) from None
    if elsewhere:
        raise DamagedError(
            f"refers to the shard '{elsewhere[0]}', which is not in the same folder", Rule.DAMAGED_INDEX, where=index
        )
    return names


class ShardFinder(Finder):
    """Leads from a shard to the index beside it. The first group of `shard_name` is the stem that they share."""

    def __init__(self, shard_name: str, index_suffix: str) -> None:
        self._shard_name = re.compile(shard_name)
        self._index_suffix = index_suffix

    def _index_name(self, name: str) -> str | None:
        match = self._shard_name.fullmatch(name)
        return match[1] + self._index_suffix if match else None

    def find(self, path: Location) -> Location | None:
        index_name = self._index_name(path.name)
        if index_name and path.is_file() and path.sibling(index_name).is_file():
            return path.sibling(index_name)
        return None

    def claim(self, folder: Location, members: Members) -> Claim:
        shards = [name for name in members if not name.startswith(".") and self._index_name(name) in members]
        indexes = sorted({index for index in map(self._index_name, shards) if index})
        return Claim([folder.child(index) for index in indexes], [*shards, *indexes])
