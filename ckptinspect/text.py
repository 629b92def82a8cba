"""Names and numbers as people read and type them."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from ckptinspect.errors import CkptError

NAMES_IN_A_SENTENCE = 3

_DIGITS = re.compile(r"([0-9]{1,18})")
_ASCII_WORD = re.compile(r"[A-Za-z]{2}")
# Left to choose from every encoding, the library reads Windows-1252's `modèle` as `modčle`. Latin-1 takes any bytes.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252", "latin_1"]
_QUANTITY = re.compile(
    r"(?P<number>(?:[0-9]{1,3}(?:,[0-9]{3})+|[0-9_]*)(?:\.[0-9]+)?(?:e\+?[0-9]{1,2})?)\s*(?P<unit>[a-z]*)"
)
_LONGEST_QUANTITY = 63
_BYTE_UNITS = {
    "": 1,
    "b": 1,
    "kb": 10**3,
    "mb": 10**6,
    "gb": 10**9,
    "tb": 10**12,
    "pb": 10**15,
    "kib": 1 << 10,
    "mib": 1 << 20,
    "gib": 1 << 30,
    "tib": 1 << 40,
    "pib": 1 << 50,
}
_COUNT_UNITS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}
# Comparing with more names than this would make an error message slow.
_MOST_COMPARED = 20_000


def natural_key(name: str) -> str:
    """Sorts `layer_2` before `layer_10`, and a scope's members straight after the scope, with slashes or dots."""
    return "\0".join(map(_padded_digits, name.replace(".", "/").split("/")))


@lru_cache(1 << 14)
def _padded_digits(word: str) -> str:
    return _DIGITS.sub(lambda digits: digits[0].zfill(18), word)


def printable(text: str) -> str:
    """Spell out control characters and undecodable bytes, so that a name cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escape(char) for char in text)


def _escape(char: str) -> str:
    if "\udc80" <= char <= "\udcff":
        return f"\\x{ord(char) - 0xDC00:02x}"
    return char.encode("unicode_escape").decode()


def decode_name(raw: bytes) -> str:
    """Keys are arbitrary bytes; those that are not UTF-8 survive as surrogates."""
    return raw.decode("utf-8", "surrogateescape")


def encode_name(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def decode_text(raw: bytes) -> str:
    """A text file as editors, Windows and PowerShell save it, with plain line ends."""
    from charset_normalizer import from_bytes

    readings = from_bytes(raw, cp_isolation=_ENCODINGS, threshold=float("inf"), preemptive_behaviour=False)
    # The library ranks a log with colour codes below the Chinese that its bytes would be in UTF-16.
    text = max(map(str, readings), key=lambda reading: bool(_ASCII_WORD.search(reading)))
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def format_bytes(count: int | None) -> str:
    if count is None:
        return "?"
    if abs(count) < 1024:
        return f"{count} B"
    value = float(count)
    for unit in ("KiB", "MiB", "GiB", "TiB"):
        value /= 1024
        if abs(value) < 1023.95:
            return f"{value:.1f} {unit}"
    return f"{value / 1024:,.1f} PiB"


def format_shape(shape: Sequence[int | None] | None) -> str:
    if shape is None:
        return "?"
    lengths = ["?" if length is None else str(length) for length in shape]
    return f"[{', '.join(lengths)}]"


def plural(count: int, noun: str) -> str:
    ending = "" if count == 1 else "s"
    return f"{count:,} {noun}{ending}"


def command_line(name: str, path: str, *arguments: str) -> str:
    """One of our commands, quoted for a shell."""
    import shlex

    return shlex.join(["ckptinspect", name, f"./{path}" if path.startswith("-") else path, *arguments])


def some_of(names: Iterable[str], most: int = NAMES_IN_A_SENTENCE) -> str:
    """Such as `a, b, c and 7 more`."""
    names = list(names)
    shown = ", ".join(names[:most])
    if len(names) > most:
        return f"{shown} and {len(names) - most:,} more"
    return shown


def remainder_label(count: int) -> str:
    """The name of the row that stands for the rows left out of a table."""
    return f"({count:,} more)"


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence with near matches, led by a space, or nothing."""
    import difflib

    known = list(known)
    near = sorted((name for name in known if wrong.lower() in name.lower()), key=len)[:3]
    if not near:
        near = difflib.get_close_matches(wrong, known[:_MOST_COMPARED], n=3, cutoff=0.5)
    return f" Did you mean {' or '.join(near)}?" if near else ""


def parse_bytes(text: str) -> int:
    return _parse_quantity(text, _BYTE_UNITS, "a size such as 500MB or 1.5 GiB")


def parse_count(text: str) -> int:
    return _parse_quantity(text, _COUNT_UNITS, "a count such as 125M, 7B or 1500000")


def _parse_quantity(text: str, units: dict[str, int], expected: str) -> int:
    from fractions import Fraction

    invalid = CkptError(f"'{text}' is not {expected}.")
    match = _QUANTITY.fullmatch(text.strip().lower())
    if match is None or len(text) > _LONGEST_QUANTITY or match["unit"] not in units:
        raise invalid
    number = re.sub("[,_]", "", match["number"])
    if not number or number.startswith("e"):
        raise invalid
    quantity = Fraction(number) * units[match["unit"]]
    if not match["unit"] and quantity.denominator > 1:
        raise CkptError(f"'{text}' is not {expected}: it needs a unit.")
    return round(quantity)
