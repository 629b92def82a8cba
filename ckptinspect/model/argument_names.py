"""Turning the flags in an error's message into the arguments of the Python call that raised it.

Messages are written once, for the command line. Whole commands, quoted names and paths stay as they are.
"""

import inspect
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping

from ckptinspect import choices
from ckptinspect.errors import CkptError
from ckptinspect.model.roles import SET_ROLES

# Any other flag has its argument's name, or the singular of it.
_ALIASES = {"-o": "out", "-r": "recursive", "--all": "all_values"}
# Arguments that map names to values, where the flag takes NAME=VALUE.
_MAPPINGS = ("const", "feed", "shapes", "scope_growth")
_CHOICES = {
    "ema": choices.words_of(choices.Ema),
    "engine": choices.words_of(choices.Engine),
    "to": choices.words_of(choices.ExportFormat),
    "style": choices.words_of(choices.StyleName),
    "sharding": choices.words_of(choices.Sharding),
    "by": [*choices.words_of(choices.Grouping), *choices.words_of(choices.NodeGrouping)],
    "sort": choices.words_of(choices.DiffOrder),
    "sets": list(SET_ROLES),
}

_FLAG = r"(?<![^\s(`])(?:--[a-z][a-z-]*|-[a-z])(?![\w/=-]|\.\w)"
_QUOTED = r"""(?<!\w)(?:'[^']*'|"[^"]*")+(?!\w)"""
_COMMAND = r"(?<=: )(?:ckptinspect|pip) [^\n]*"
_NEXT_WORD = re.compile(rf" (?![-(])({_QUOTED}|[^\s`]*[^\s`.,;:)])")
# Between backticks, punctuation belongs to the value.
_NEXT_WORD_OF_CODE = re.compile(rf" (?!-)({_QUOTED}|[^\s`]+)")
_NEXT_FLAG = re.compile(rf" ({_FLAG})")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e-?\d+)?")

Parameters = Mapping[str, inspect.Parameter]


def name_arguments(error: CkptError, call: Callable[..., object] | None = None, given: Iterable[object] = ()) -> None:
    """Reword `error` for someone who called `call` with the values `given`."""
    parameters = inspect.signature(call).parameters if call else {}
    texts = _texts_in(given)
    if error.where is not None:
        if error.where.startswith("--") and error.where not in texts:
            error.where = with_arguments(error.where, parameters, texts)
        else:
            texts.append(error.where)
    error.reword(lambda message: with_arguments(message, parameters, texts))


def _texts_in(values: Iterable[object]) -> list[str]:
    texts = []
    for value in values:
        if isinstance(value, str | os.PathLike):
            texts.append(os.fsdecode(value))
        elif isinstance(value, list | tuple | dict):
            texts += _texts_in(value)
    return texts


def argument_of(flag: str, parameters: Parameters) -> str | None:
    """Every call can take an `engine`, by way of `scan`."""
    name = _ALIASES.get(flag) or flag.removeprefix("--").replace("-", "_")
    return next((known for known in (name, f"{name}s") if known in parameters or known == "engine"), None)


def with_arguments(message: str, parameters: Parameters, given: Iterable[str] = ()) -> str:
    """`given` are the caller's own texts, such as paths, which are never taken for flags."""
    given = list(given)
    own_texts = [re.escape(text) for text in sorted(given, key=len, reverse=True) if re.search(_FLAG, text)]
    pattern = re.compile("|".join([*own_texts, r"`[^`]*`", _COMMAND, _QUOTED, rf"(?P<flag>{_FLAG})"]))
    pieces = []
    position = 0
    while found := pattern.search(message, position):
        pieces.append(message[position : found.start()])
        text, position = found[0], found.end()
        if found["flag"]:
            options, end = _options_at(message, found.start(), parameters, given)
            if options:
                text, position = _written(options, parameters), end
        elif text.startswith("`-"):
            options, end = _options_at(text, 1, parameters, given, is_code=True)
            if options and end == len(text) - 1:
                text = _written(options, parameters)
        pieces.append(text)
    return "".join(pieces) + message[position:]


def _options_at(
    message: str, start: int, parameters: Parameters, given: list[str], *, is_code: bool = False
) -> tuple[dict[str, list[str]], int]:
    """The values of each argument in a row of flags, and where that row ends."""
    options: dict[str, list[str]] = {}
    end = start
    next_word = _NEXT_WORD_OF_CODE if is_code else _NEXT_WORD
    flag = re.compile(f"({_FLAG})").match(message, start)
    while flag and (name := argument_of(flag[1], parameters)):
        values = options.setdefault(name, [])
        is_later_flag = end > start
        end = flag.end()
        word = None if _is_switch(name, parameters) else next_word.match(message, end)
        if word:
            in_a_row = is_code or is_later_flag or _starts_a_row(message, word)
            if in_a_row or word[1] in given or _looks_like_a_value(word[1], name):
                values.append(word[1])
                end = word.end()
        flag = _NEXT_FLAG.match(message, end)
    return options, end


def _is_switch(name: str, parameters: Parameters) -> bool:
    return name in parameters and parameters[name].default is False


def _starts_a_row(message: str, word: re.Match[str]) -> bool:
    """As in "add: --input-node x --fetch y", and not in "--cast and --quantize"."""
    return bool(_NEXT_FLAG.match(message, word.end())) and message[: word.start()].rpartition(" ")[0].endswith(":")


def _looks_like_a_value(word: str, name: str) -> bool:
    is_english = re.fullmatch(r"[a-z]+('[a-z]+)?", word)
    return not is_english or word in _CHOICES.get(name, ())


def _written(options: dict[str, list[str]], parameters: Parameters) -> str:
    arguments = []
    for name, values in options.items():
        if _is_switch(name, parameters):
            arguments.append(f"{name}=True")
        elif name not in parameters:
            arguments.append(f"scan({name}={_value(name, values) if values else '...'})")
        else:
            arguments.append(f"{name}={_value(name, values)}" if values else name)
    return f"`{', '.join(arguments)}`"


def _value(name: str, words: list[str]) -> str:
    values = [_unquoted(word) for word in words]
    if name in _MAPPINGS:
        return f"{{{', '.join(_item(name, value) for value in values)}}}"
    if name == "connect":
        return f"[{', '.join(_pair(value) for value in values)}]"
    if len(values) > 1:
        return f"[{', '.join(map(_string, values))}]"
    if words[0] == "N" or _NUMBER.fullmatch(words[0]):
        return words[0]
    if name in _CHOICES:
        return " or ".join(map(_string, values[0].split("|")))
    return _string(values[0])


def _item(name: str, text: str) -> str:
    key, _, value = text.partition("=")
    if not value:
        return f"{_string(key)}: ..."
    if name == "shapes":
        return f"{_string(key)}: [{value.replace(',', ', ')}]"
    try:
        return f"{_string(key)}: {json.loads(value)!r}"
    except ValueError:
        return f"{_string(key)}: {_string(value)}"


def _pair(text: str) -> str:
    return f"({', '.join(map(_string, text.split('=', 1)))})"


def _unquoted(word: str) -> str:
    """Without the shell's quotes."""
    return re.sub(r"""(['"])(.*?)\1""", r"\2", word) if re.fullmatch(_QUOTED, word) else word


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
