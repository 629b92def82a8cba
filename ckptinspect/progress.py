"""How long jobs say how far they are, without printing."""

import threading
from collections.abc import Callable

# Called with the amount done and the total: bytes for one checkpoint, checkpoints for many.
Progress = Callable[[int, int], None]


class Meter:
    """Adds up what several threads have done."""

    def __init__(self, progress: Progress | None, total: int) -> None:
        self._progress = progress
        self._total = total
        self._done = 0
        self._lock = threading.Lock()

    def add(self, amount: int) -> None:
        if self._progress:
            with self._lock:
                self._done += amount
                self._progress(self._done, self._total)
