"""Text that GitHub shows as it is.

Backslashes are not enough: GitHub finds mentions, issue numbers, emoji and math after it has removed them. It leaves
only code alone, so each word that could mean something is written as code.
"""

import re
from itertools import count, groupby

from ckptinspect.text import printable

_MARKUP = re.compile(
    r"""
    [\\`*\[\]<>&$@#~|]
    | (?<!\w)_ | _(?!\w)                                # an underscore inside a word is plain
    | :[\w+-]+:                                         # emoji
    | :// | www\.                                       # links
    | \bgh-\d                                           # an issue
    | (?<![\w.])(?=\d*[a-f])[\da-f]{7,40}(?!\w)         # a commit
    """,
    re.VERBOSE | re.IGNORECASE,
)
# At the start of a line, these begin a list or a rule.
_BLOCK_MARK = re.compile(r"[-+]+|\d+[.)]")
# A quoted command or a shape reads best in one piece. Two spaces have an empty word between them.
_WORD = re.compile(r"((?:`[^`]+`|\[[\d, ?]*\]|[^ ])*) ")
# Brackets with nothing after them make no link, since no line that we write defines one.
_TYPE_AND_SHAPE = re.compile(r"([a-z]+\d* )?\[([\d?]+(, [\d?]+)*)?\]")
_BACKTICKS = re.compile("`+")
# GitHub's parser gives up on a long delimiter, which only a text with such runs would need.
_TOO_MANY_BACKTICKS = re.compile("`{32,}")


def code(text: str) -> str:
    """A code span."""
    if not text:
        return ""
    text = _TOO_MANY_BACKTICKS.sub(lambda run: r"\x60" * len(run[0]), printable(text))
    taken = set(map(len, _BACKTICKS.findall(text)))
    delimiter = "`" * next(length for length in count(1) if length not in taken)
    # The parser removes one space from each end, unless there is nothing but spaces.
    needs_padding = text.strip(" ") and (text[0] in "` " or text[-1] in "` ")
    padding = " " if needs_padding else ""
    return delimiter + padding + text + padding + delimiter


def fence_for(text: str) -> str:
    """The line above and below a block of code."""
    longest = max(map(len, _BACKTICKS.findall(text)), default=0)
    return "`" * max(3, longest + 1)


def prose(text: str) -> str:
    """Words that may start a line."""
    text = printable(text).strip(" ")
    first, space, rest = text.partition(" ")
    if _BLOCK_MARK.fullmatch(first):
        return code(first) + space + _words(rest)
    return _words(text)


def cell(text: str) -> str:
    """The content of a table's cell. Only code keeps its spaces."""
    text = printable(text)
    if _TYPE_AND_SHAPE.fullmatch(text):
        return text
    has_loose_spaces = text != text.strip(" ") or "  " in text
    written = code(text) if has_loose_spaces else _words(text)
    return written.replace("|", r"\|")


def _words(text: str) -> str:
    if not _MARKUP.search(text):
        return text
    pieces = []
    for is_markup, words in groupby(_WORD.findall(text + " "), lambda word: bool(_MARKUP.search(word))):
        piece = " ".join(words)
        if is_markup:
            name = piece.rstrip(".,;")
            piece = code(name) + piece[len(name) :]
        pieces.append(piece)
    return " ".join(pieces)
