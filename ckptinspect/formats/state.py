"""The `checkpoint` state file of a training folder."""

import re

from ckptinspect.errors import DamagedError
from ckptinspect.formats import protos
from ckptinspect.text import decode_name, decode_text, encode_name

STATE_NAME = "checkpoint"
_AS_WRITTEN = re.compile(r'^\s*model_checkpoint_path: "([^"\\\n]*)"\s*$', re.MULTILINE)
_TYPED_WINDOWS_PATH = re.compile(r'^\s*model_checkpoint_path\s*:\s*"((?:[A-Za-z]:|\.+)\\[^\\"\n][^"\n]*)"', re.M)


def latest_path(raw: bytes) -> str:
    """The checkpoint that the file names."""
    text = decode_text(raw)
    # The first form spares the text parser's import. The second is a path pasted in with single
    # backslashes, where `\n` or `\t` would be taken for escapes.
    if (match := _AS_WRITTEN.search(text) or _TYPED_WINDOWS_PATH.search(text)) and match[1]:
        return match[1]
    path = protos.parse_text("CheckpointState", raw).model_checkpoint_path
    if not path:
        raise DamagedError("it names no checkpoint")
    return decode_name(path)


def state_line(name: str) -> str:
    from google.protobuf import text_encoding

    return f'model_checkpoint_path: "{text_encoding.CEscape(encode_name(name), False)}"'


def state_text(name: str) -> str:
    line = state_line(name)
    return f"{line}\nall_{line.replace(':', 's:', 1)}\n"
