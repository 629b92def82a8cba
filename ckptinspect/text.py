"""Names and numbers as people read and type them."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from ckptinspect.errors import CkptError

_DIGITS = re.compile(r"([0-9]{1,18})")
_QUANTITY = re.compile(r"((?:[0-9]{1,3}(?:,[0-9]{3})+|[0-9_]*)(?:\.[0-9]+)?(?:e\+?[0-9]{1,2})?)\s*([a-z]*)")
_BYTE_UNITS = {"": 1, "b": 1} | {
    letter + unit: base ** (power + 1)
    for power, letter in enumerate("kmgtp")
    for unit, base in (("b", 1000), ("ib", 1024))
}
_COUNT_UNITS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}


def natural_key(name: str) -> str:
    """Sorts `layer_2` before `layer_10`, and a scope's members straight after the scope."""
    return "\0".join(map(_padded_digits, name.split("/")))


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
    if raw.startswith((b"\xff\xfe", b"\xfe\xff")):
        text = raw.decode("utf-16", "replace")
    elif raw[1:8:2] == bytes(4) and 0 not in raw[0:8:2]:
        text = raw.decode("utf-16-le", "replace")
    else:
        try:
            text = raw.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = raw.decode("cp1252", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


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
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: Iterable[str], most: int = 3) -> str:
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence with near matches, led by a space, or nothing."""
    import difflib

    known = list(known)
    near = sorted((name for name in known if wrong.lower() in name.lower()), key=len)[:3]
    near = near or difflib.get_close_matches(wrong, known[:20_000], n=3, cutoff=0.5)
    return f" Did you mean {' or '.join(near)}?" if near else ""


def parse_bytes(text: str) -> int:
    return _parse_quantity(text, _BYTE_UNITS, "a size such as 500MB or 1.5 GiB")


def parse_count(text: str) -> int:
    return _parse_quantity(text, _COUNT_UNITS, "a count such as 125M, 7B or 1500000")


def _parse_quantity(text: str, units: dict[str, int], expected: str) -> int:
    from fractions import Fraction

    match = _QUANTITY.fullmatch(text.strip().lower()) if len(text) < 64 else None
    number = re.sub("[,_]", "", match[1]) if match else ""
    if not match or match[2] not in units or number[:1] in ("", "e"):
        raise CkptError(f"'{text}' is not {expected}.")
    quantity = Fraction(number) * units[match[2]]
    if not match[2] and quantity.denominator > 1:
        raise CkptError(f"'{text}' is not {expected}: it needs a unit.")
    return round(quantity)
