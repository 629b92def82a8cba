"""Making several small requests at once, so that the waits for their answers overlap."""

from collections.abc import Callable, Sequence
from typing import TypeVar

_THREADS = 16

Item = TypeVar("Item")
Result = TypeVar("Result")


def side_by_side(call: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The results in the order of the items. If calls fail, the error of the first such item is raised."""
    if len(items) <= 1:
        return [call(item) for item in items]
    # Imported here, so that commands on local files start without it.
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(_THREADS)
    try:
        return list(pool.map(call, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
