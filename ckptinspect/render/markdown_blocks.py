"""Fitting paragraphs, lists and tables into a comment on GitHub."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field

from ckptinspect.text import plural

# GitHub counts characters. We count bytes of UTF-8, which are never fewer.
COMMENT_LIMIT = 65_536
_SMALLEST_SHARE = 4096
_ROOM_FOR_LAST_NOTICE = 200


@dataclass
class Block:
    """Lines with no empty line between them. Only `rows` are ever left out; `unit` is what one of them is called."""

    rows: list[str]
    unit: str = "line"
    head: list[str] = field(default_factory=list)
    foot: list[str] = field(default_factory=list)

    def text(self, share: int) -> str:
        """With as many of the first rows as fit in `share` bytes, and an empty line at the end."""
        kept = []
        for row in self.rows:
            share -= _size(row) + 1
            if share < 0:
                break
            kept.append(row)
        lines = [*self.head, *kept, *self.foot]
        text = "\n".join(lines) + "\n\n" if lines else ""
        if len(kept) < len(self.rows):
            text += _notice(plural(len(self.rows) - len(kept), f"more {self.unit}"))
        return text


def fitted(blocks: Sequence[Block]) -> str:
    """The longest blocks are shortened first, and equally. If that is not enough, the last blocks are left out."""
    room = COMMENT_LIMIT - _ROOM_FOR_LAST_NOTICE

    def size_with(share: int) -> int:
        return sum(_size(block.text(share)) for block in blocks)

    share = room
    if size_with(share) > room:
        shares = range(_SMALLEST_SHARE, room, 64)
        share = shares[max(bisect_right(shares, room, key=size_with) - 1, 0)]
    texts = []
    for place, block in enumerate(blocks):
        text = block.text(share)
        room -= _size(text)
        if room < 0:
            texts.append(_notice(plural(sum(len(later.rows) for later in blocks[place:]), "more line")))
            break
        texts.append(text)
    return "".join(texts)


def _notice(what: str) -> str:
    return f"Left out to fit GitHub's size limit: {what}. `--format table` prints everything.\n\n"


def _size(text: str) -> int:
    return len(text.encode())
