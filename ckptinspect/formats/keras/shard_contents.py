"""Whether the shards of Keras weights hold what their index places in them."""

from collections.abc import Iterator, Sequence

from ckptinspect.formats.keras.hdf5 import Hdf5File
from ckptinspect.formats.shards import IndexedShard, mismatch_problem
from ckptinspect.model.problem import Problem


def check_shards(shards: Sequence[IndexedShard], stores: Sequence[Hdf5File]) -> Iterator[Problem]:
    """Each shard comes with its store, in the order of their numbers. The index lists only groups with variables."""
    # Some releases also list the shard that was open when a group began, though it had no room for the first variable.
    begun_later: set[str] = set()
    problems = []
    for shard, store in reversed(list(zip(shards, stores, strict=True))):
        keys = {_plain(key) for key in (*store.datasets, *store.links)}
        held = keys | {key.rpartition("/")[0] for key in keys} | begun_later
        lacking = [group for group in shard.names if _plain(group) not in held]
        if lacking:
            problems.append(mismatch_problem(shard.file, lacking))
        begun_later |= {group for group in map(_plain, shard.names) if f"{group}/0" in keys}
    return reversed(problems)


def _plain(path: str) -> str:
    return path.replace("\\", "/").strip("/")
