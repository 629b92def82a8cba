"""The JSON file that ties together the shards of Keras weights or of safetensors."""

import json
from typing import Any

from ckptinspect.errors import COPY_AGAIN, DamagedError
from ckptinspect.readers.source import Source, shard_problem
from ckptinspect.rules import Rule
from ckptinspect.storage.location import Location
from ckptinspect.text import decode_text


def weight_map(index: Location) -> dict[str, list[str]]:
    try:
        document: Any = json.loads(decode_text(index.read()))
        mapping = {key: [v] if isinstance(v, str) else list(v) for key, v in document["weight_map"].items()}
        names = {name for names in mapping.values() for name in names}
        stray = [name for name in names if set(name) & set("/\\:") or name in ("", ".", "..")]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise DamagedError(f"{index}: its weight_map does not parse. {COPY_AGAIN}", Rule.DAMAGED_INDEX) from None
    if stray:
        raise DamagedError(f"{index}: names the shard '{stray[0]}', which is not beside it.", Rule.DAMAGED_INDEX)
    return mapping


def read_shard_index(source: Source) -> list[Location]:
    """The shards that are present. The index joins the source's files, and absent shards its problems."""
    source.add_file(source.location, "index")
    names = sorted({name for names in weight_map(source.location).values() for name in names})
    shards = [source.location.sibling(name) for name in names]
    source.problems += [shard_problem(shard, None, ()) for shard in shards if not shard.is_file()]
    return [shard for shard in shards if shard.is_file()]
