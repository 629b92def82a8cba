"""The parts of remote files that are kept in memory, so that small reads share requests and are not repeated."""

import threading
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from operator import attrgetter

from ckptinspect.storage.side_by_side import side_by_side

# A read that is kept is widened to whole blocks.
BLOCK_BYTES = 32 << 10
# A read that starts this close to the end of a piece continues it, and fetches twice as much as that piece has.
_NEAR_BYTES = 8 << 10
_MOST_AHEAD_BYTES = 4 << 20
# Small and large pieces each have this much room, so that values do not push out the scattered headers.
_ROOM_BYTES = 48 << 20
_SMALL_PIECE_BYTES = 4 * BLOCK_BYTES

# Gets the bytes from a start up to a stop, in one request.
Fetch = Callable[[int, int], bytes]


class _Piece:
    """One request's bytes. The first thread that needs them fetches them, and the others wait for it."""

    def __init__(self, start: int, stop: int) -> None:
        self.start = start
        self.stop = stop
        self.size = stop - start
        self.data = b""
        self._lock = threading.Lock()

    def load(self, fetch: Fetch) -> None:
        with self._lock:
            if not self.data:
                self.data = fetch(self.start, self.stop)


@dataclass
class _File:
    """The pieces of one file, in order and without overlaps."""

    pieces: list[_Piece] = field(default_factory=list)
    # The sorted starts and stops of what was fetched and not kept. Reading ahead ends there.
    passed_starts: list[int] = field(default_factory=list)
    passed_stops: list[int] = field(default_factory=list)

    def first_after(self, offset: int) -> int:
        """The index of the first piece that ends after this offset."""
        return bisect_right(self.pieces, offset, key=attrgetter("stop"))

    def widened(self, start: int, stop: int, file_size: int) -> _Piece:
        """A piece for bytes that no piece has, with those around them that are likely to be read next."""
        low = start - start % BLOCK_BYTES
        high = stop + -stop % BLOCK_BYTES
        index = self.first_after(start)
        if index:
            previous = self.pieces[index - 1]
            low = max(low, previous.stop)
            if start - previous.stop <= _NEAR_BYTES:
                high = max(high, low + min(2 * previous.size, _MOST_AHEAD_BYTES))
        if index < len(self.pieces):
            high = min(high, self.pieces[index].start)
        if before := bisect_right(self.passed_stops, start):
            low = max(low, self.passed_stops[before - 1])
        after = bisect_left(self.passed_starts, stop)
        if after < len(self.passed_starts):
            high = min(high, self.passed_starts[after])
        return _Piece(low, min(high, file_size))


class _Room:
    """Drops the oldest pieces when it is full."""

    def __init__(self) -> None:
        self._pieces: deque[tuple[_File, _Piece]] = deque()
        self._bytes = 0

    def add(self, file: _File, piece: _Piece) -> None:
        file.pieces.insert(file.first_after(piece.start), piece)
        self._pieces.append((file, piece))
        self._bytes += piece.size
        while self._bytes > _ROOM_BYTES:
            owner, oldest = self._pieces.popleft()
            del owner.pieces[owner.first_after(oldest.start)]
            self._bytes -= oldest.size


class RangeCache:
    """For all the files of one host. Threads may share it."""

    def __init__(self) -> None:
        self._files: dict[Hashable, _File] = defaultdict(_File)
        self._small = _Room()
        self._large = _Room()
        self._lock = threading.Lock()

    def read(self, key: Hashable, file_size: int, start: int, stop: int, fetch: Fetch, *, keep: bool) -> bytes:
        """A range of the file that `key` stands for. Only the parts that are not in memory are fetched."""
        with self._lock:
            pieces = self._cover(self._files[key], file_size, start, stop, keep)
        side_by_side(lambda piece: piece.load(fetch), [piece for piece in pieces if not piece.data])
        return b"".join(piece.data[max(start - piece.start, 0) : stop - piece.start] for piece in pieces)

    def _cover(self, file: _File, file_size: int, start: int, stop: int, keep: bool) -> list[_Piece]:
        """The pieces that hold a range, with new ones for the gaps."""
        pieces = []
        while start < stop:
            index = file.first_after(start)
            next_start = file.pieces[index].start if index < len(file.pieces) else stop
            if next_start <= start:
                piece = file.pieces[index]
            elif keep:
                piece = file.widened(start, min(next_start, stop), file_size)
                room = self._small if piece.size <= _SMALL_PIECE_BYTES else self._large
                room.add(file, piece)
            else:
                piece = _Piece(start, min(next_start, stop))
                insort(file.passed_starts, piece.start)
                insort(file.passed_stops, piece.stop)
            pieces.append(piece)
            start = piece.stop
        return pieces
