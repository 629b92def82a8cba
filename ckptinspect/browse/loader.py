"""Reading values on a background thread, so that keys never wait for the disk."""

from collections.abc import Callable
from queue import SimpleQueue
from threading import Event, Thread
from typing import NamedTuple

from ckptinspect.analysis.tensor_details import Preview, preview_tensor
from ckptinspect.errors import CkptError
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.storage.changes import unchanged


class _Cancelled(Exception):
    """Unwinds a read whose result is no longer wanted."""


class _Request(NamedTuple):
    """A tensor to read."""

    row: int
    cancelled: Event

    def raise_if_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise _Cancelled


class Loader:
    """Reads one tensor at a time. `deliver` is called on its thread, with the row and a preview or an error message."""

    def __init__(self, checkpoint: Checkpoint, deliver: Callable[[int, Preview | str], object]) -> None:
        self._checkpoint = checkpoint
        self._deliver = deliver
        self._requests: SimpleQueue[_Request | None] = SimpleQueue()
        self._cancelled = Event()
        # Python waits for a pool's threads at exit, and so for a slow disk. It does not wait for a daemon.
        Thread(target=self._serve, name="ckptinspect-values", daemon=True).start()

    def load(self, row: int) -> None:
        """Read this tensor, and cancel the one before."""
        self.cancel()
        self._cancelled = Event()
        self._requests.put(_Request(row, self._cancelled))

    def cancel(self) -> None:
        self._cancelled.set()

    def close(self) -> None:
        self.cancel()
        self._requests.put(None)

    def _serve(self) -> None:
        while (request := self._requests.get()) is not None:
            result: Preview | str
            try:
                result = self._read(request)
            except _Cancelled:
                continue
            except CkptError as error:
                result = str(error)
            except Exception as error:  # If the thread ended, the pane would wait forever.
                result = f"The values could not be read: {error!r}"
            if not request.cancelled.is_set():
                self._deliver(request.row, result)

    def _read(self, request: _Request) -> Preview:
        request.raise_if_cancelled()
        with unchanged([file for file in self._checkpoint.source.inputs if not file.remote]):
            return preview_tensor(self._checkpoint, request.row, request.raise_if_cancelled)
