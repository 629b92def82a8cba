"""What TensorFlow's own tools print, as people paste it: among log lines, values and tracebacks."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ckptinspect.errors import CkptError
from ckptinspect.formats.listing.rows import LOOKS_LIKE_A_VARIABLE, Row, bad_line, no_listing
from ckptinspect.model.dtypes import Shape
from ckptinspect.protos import slices
from ckptinspect.storage.location import Location

_SHAPE = r"(?P<shape>\[[^][]*\]|\([^()]*\))"
# w (DT_FLOAT) [3,4]
_TYPED = re.compile(rf"(?:tensor: +)?(?P<name>.*\S)\s\s*+\((?P<dtype>[A-Za-z]\w*)\)\s*{_SHAPE}(?:, \d+ slices)?")
# w [3,4]
_BARE = re.compile(rf"(?P<name>[^][(),]*?[^][(),\s])[\s,]*+{_SHAPE},?")
# ('w', [3, 4])
_PAIR = re.compile(
    r"""\(\s*[ub]?(?P<quote>['"])(?P<name>(?:\\.|(?!(?P=quote))[^\\\n])*+)(?P=quote),\s*""" + _SHAPE + r"\s*\)"
)
_PAIR_START = re.compile(r"""\[?\s*\([ub]?['"]""")
# pprint breaks a long pair after the name.
_BROKEN_PAIR = re.compile(r"""(['"],)\n *(\[[\d, ]*\]\).*)""")
# For a partitioned variable `inspect_checkpoint` prints only the slices, under what is UTF-8 of their binary keys.
_SLICE_LINE = re.compile(r"\0([^\0]{0,2000})\0\x01.{0,80}? \((DT_\w+)\) \[((?:\d{1,19},?)*+)\]", re.DOTALL)
# Old releases print the whole listing as one bytes literal.
_BYTES_LITERAL = re.compile(r"b'(.* \(DT_.*)'")

_LOG_LINE = re.compile(
    r"\d{4}-\d\d-\d\d[ T]\d\d:|[IWEF]\d{4} [\d:. ]{8}"
    r"|\[?(?:INFO|WARNING|ERROR|DEBUG)(?:[]:]|\s+[^\s[(])|#|\$ |>>> |PS [A-Z]:"
    r"|\S+:\d+: \w*Warning|.*np\.dtype\("
)
_LOG_PREFIX = re.compile(r"^(?:INFO|WARNING|DEBUG):\w+:")
# Where a variable starts within a log line. Only forms that no sentence has count.
_LOGGED_VARIABLE = re.compile(r"""tensor: +\S+ +\(\w+\) *\[|\[\([ub]?['"][^'"]*+['"], *\[|(?<!\S)\S++ \(DT_""")
_TRACEBACK = re.compile(r"(?m)^Traceback \(most recent call last\):\n(?:  File .*\n|    .*\n)*")
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
_PRINTED_VALUES = re.compile(
    r"""[][\s]*+(?:[-+]?(?:[\d.]+(?:e[-+]?\d+)?j?|nan|inf|True|False)[][\s,]*+)*+|\[*b['"].*"""
)
# How the line of a variable starts, whether or not the rest can be read. Prose and code seldom start like this.
_STARTS_AS_A_VARIABLE = re.compile(
    "|".join(
        [
            r"tensor(?:_name)?: ",
            r"[^][()=`|]+ \(DT_",
            r"""\[?\s*\([ub]?['"][^'"]*+['"],\s*[\[(]\s*[\d\])]""",  # a pair
            r"[^][()=\s]++\s*+\([a-z]\w*+\)\s*+\[",  # a name, a dtype and the start of a shape
            r"[^][()=\s]++\s*+[\[(]\s*+(?:\d|None)[\dNone?,L ]*+(?:[\])],?)?$",  # a name and a shape
            r"[^][()=\s]++\s++(?:\[\]|\(\)),?$",  # a scalar
        ]
    )
)
_QUOTED_CHARACTERS = 80


class _Sliced(NamedTuple):
    name: str
    dtype: str


def sliced_rows(text: str) -> Iterator[Row]:
    """A row for each variable whose slices are listed. Its size is exact, and its shape inferred."""
    shapes: dict[_Sliced, list[Shape]] = defaultdict(list)
    for name, dtype, lengths in _SLICE_LINE.findall(text):
        shapes[_Sliced(name, dtype)].append(tuple(map(int, re.findall(r"\d+", lengths))))
    for (name, dtype), parts in shapes.items():
        yield Row(f"the slices of {name}", name, dtype, str(list(slices.joined_shape(parts))))


class _Line(NamedTuple):
    text: str
    rows: list[Row]
    error: CkptError | None = None


def printed_rows(location: Location, text: str) -> Iterator[Row]:
    lines = [_read_line(location, place, line) for place, line in _lines_of(text) if line]
    if not _is_listing(lines) and not _SLICE_LINE.search(text):
        raise no_listing(location, "its lines do not describe variables" if text.strip() else "it is empty")
    for line in lines:
        if line.error:
            raise line.error
        yield from line.rows


def _is_listing(lines: list[_Line]) -> bool:
    """In any long text, a few lines look somewhat like variables."""
    if lines and 2 * sum(bool(line.rows) for line in lines) >= len(lines):
        return True
    candidates = [line.text for line in lines if line.rows or line.error]
    convincing = sum(bool(_STARTS_AS_A_VARIABLE.match(text)) for text in candidates)
    return convincing > 0 and 2 * convincing >= len(candidates)


def _lines_of(text: str) -> Iterator[tuple[str, str]]:
    """The place and the text of each line."""
    # Each of these keeps the numbers of the lines.
    text = _SLICE_LINE.sub(_line_ends_of, text)
    text = _TRACEBACK.sub(_line_ends_of, text)
    text = _BROKEN_PAIR.sub(r"\1 \2\n", text)
    for number, raw_line in enumerate(text.split("\n"), 1):
        line = _COLOUR_CODE.sub("", raw_line).replace("\xa0", " ").strip(" \t\ufeff")
        literal = _BYTES_LITERAL.fullmatch(line)
        parts = literal[1].split("\\n") if literal else [line]
        for part in parts:
            yield f"line {number}", _without_log_text(part)


def _read_line(location: Location, place: str, text: str) -> _Line:
    try:
        return _Line(text, _rows_of_line(location, place, text))
    except CkptError as error:
        return _Line(text, [], error)


def _line_ends_of(match: re.Match[str]) -> str:
    return "\n" * match[0].count("\n")


def _without_log_text(line: str) -> str:
    """Of a log line or a comment, only a variable that it prints."""
    is_name_with_hash = line.startswith("#") and not line.startswith("# ") and _TYPED.fullmatch(line)
    if is_name_with_hash or not _LOG_LINE.match(line):
        return line
    line = _LOG_PREFIX.sub("", line)
    variable = _LOGGED_VARIABLE.search(line)
    return line[variable.start() :] if variable else ""


def _rows_of_line(location: Location, place: str, line: str) -> list[Row]:
    unreadable = f"cannot read '{line[:_QUOTED_CHARACTERS]}'"
    if _PAIR_START.match(line):
        if _PAIR.sub("", line).strip("[], "):
            raise bad_line(location, place, unreadable)
        return [Row(place, pair["name"], None, pair["shape"]) for pair in _PAIR.finditer(line)]
    typed = _TYPED.fullmatch(line)
    if typed:
        if re.search(r"\(\w+\) *\[", typed["name"]):
            raise bad_line(location, place, "it contains two variables")
        return [Row(place, typed["name"], typed["dtype"], typed["shape"])]
    if _PRINTED_VALUES.fullmatch(line):
        return []
    bare = _BARE.fullmatch(line)
    # Words in the brackets make it a sentence.
    if bare and not re.search("[a-zA-Z]{2}", bare["shape"].replace("None", "")):
        return [Row(place, bare["name"].removeprefix("tensor: ").removesuffix(":"), None, bare["shape"])]
    if LOOKS_LIKE_A_VARIABLE.search(line):
        raise bad_line(location, place, unreadable)
    return []
