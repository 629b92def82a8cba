"""Breaking a long name or text into lines, between its words."""

import re

# The guide lines of a tree, as symbols or in ASCII.
_GUIDES = re.compile(r"(?:[│|] |  )*[├└|`] ")
_BELOW_GUIDE = str.maketrans("├└`", "│  ")
_AFTER_UNDERSCORE = re.compile(r"(?<=_)")


def cell_len(text: str) -> int:
    """The width of some printable text on a terminal."""
    if text.isascii():
        return len(text)
    from rich import cells

    return cells.cell_len(text)


def words_of(text: str, separator: str) -> list[str]:
    """Each ends with what parts it from the next, so that together they are the text. A range `0..9` is one word."""
    return re.split(rf"(?<=[ ,;/{re.escape(separator)}])(?<!\.\.)(?![ .])", text)


def wrapped(text: str, room: int, separator: str) -> list[str]:
    """A word that is longer than a whole line is broken after an underscore, if it has one."""
    lines = [""]
    for word in words_of(text, separator):
        for piece in _AFTER_UNDERSCORE.split(word) if cell_len(word.rstrip(" ")) > room else [word]:
            if lines[-1] and cell_len((lines[-1] + piece).rstrip(" ")) > room:
                lines.append("")
            lines[-1] += piece
    return [line.rstrip(" ") for line in lines]


def split_guide(name: str) -> tuple[str, str, str]:
    """The guide lines that lead a name in a tree, the same for the lines below it, and the rest of the name."""
    match = _GUIDES.match(name)
    guide = match[0] if match else ""
    return guide, guide.translate(_BELOW_GUIDE), name[len(guide) :]


def scope_to_move(name: str, room: int, separator: str) -> str:
    """The start of a name that must go on a line of its own, or all of it where even its last part does not fit."""
    last = _last_separator(name, separator, len(name.rstrip(separator)))
    if last <= 0 or cell_len(name[last:]) > room:
        return name
    # A slot's name runs on from its weight's, and should share its heading.
    earlier = _last_separator(name, separator, last)
    if earlier > 0 and cell_len(name[earlier:]) <= room:
        return name[:earlier]
    return name[:last]


def _last_separator(name: str, separator: str, end: int) -> int:
    """The dots of a range such as `{0..9}` do not count."""
    return name.replace("..", "__").rfind(separator, 0, end)
