"""Finding access tokens and home folders in text. Every pattern takes time in proportion to the text's length."""

import re
from collections.abc import Iterator

# The keys are the names used in findings. Each pattern's group captures the secret part.
_TOKEN_SHAPES = {
    "Hugging Face token": r"(?:hf|api_org)_([A-Za-z0-9]{30,})",
    "GitHub token": r"(?:gh[pousr]|github_pat)_(\w{36,})",
    "GitLab token": r"glpat-([\w-]{20,})",
    "Weights & Biases key": r"wandb_v1_(\w{40,})",
    "AWS access key": r"A[KS]IA([A-Z2-7]{16})(?![A-Za-z0-9])",
    "Google API key": r"AIza([\w-]{35,})",
    "Slack token": r"xox[abprs]-([\w-]{20,})",
    "API key": r"sk-((?:proj|ant|svcacct)-[\w-]{32,}|[A-Za-z0-9]{32,})",
    "private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----([\s\\\w+/=]{32,})",
    "password in a URL": r"[a-z]{2,12}://[^\s/:@]{1,100}:([^\s/@]{4,200})@",
}
_KINDS = list(_TOKEN_SHAPES)
_TOKEN = re.compile(rf"(?<![A-Za-z0-9])(?:{'|'.join(_TOKEN_SHAPES.values())})", re.ASCII)
# A bare `token` is not among them, since tokenizers use the word.
_FIELDS = r"(?:hub|hf|huggingface|auth|access|api)_token|api_?key|secret_(?:access_)?key|client_secret|password"
_SECRET_FIELD = re.compile(rf"(?i)(?<![a-z])(?:{_FIELDS})$")
# Such a field within a text, as in JSON or a line of source code.
_SECRET_SETTING = re.compile(rf"""(?i)(?:{_FIELDS})["']? ?[:=] ?["']([^"'\s]{{1,200}})["']""")
_SHORTEST_SECRET = 8
_PLACEHOLDER = re.compile(
    r"[<\[{$%].*|(?:\w{1,10}[_-])?[xX*.]+|[A-Z]+(?:_[A-Z]+)+"
    r"|(?i:(?:\w{1,10}[_-])?your[_-].*|password|redacted|changeme|placeholder)",
    re.DOTALL,
)

_USER = r"(?!(?:Shared|Public|Default)\b)\w[\w.@-]{0,63}"
_HOME = re.compile(
    # A cluster or WSL puts the home folders a level or two down. A web address or a relative path does not count.
    rf"(?:(?<![\w./~-])|(?<=file://))(?:(?:/[\w-]{{1,30}}){{0,2}}/(?:home|Users)/{_USER}|/root(?=/))"
    rf"|(?<![A-Za-z])[A-Za-z]:[\\/]{{1,4}}(?i:Users|Documents and Settings)[\\/]{{1,4}}{_USER}"
)
_LONGEST_SHOWN = 200

# Every match holds one of these, in lower case. Looking for them first saves time on an array's bytes.
_TOKEN_MARKS = (
    *("hf_", "api_org_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "wandb_v1_"),
    *("akia", "asia", "aiza", "xox", "sk-", "-----begin", "://"),
)
_SETTING_MARKS = ("_token", "apikey", "_key", "_secret", "password")
_HOME_MARKS = ("/home/", "/root/", "users", "documents and settings")
_REACH = 400


def _matches(pattern: re.Pattern[str], marks: tuple[str, ...], text: str) -> Iterator[re.Match[str]]:
    """Searches only the parts of the text that are near a marker string."""
    for start in range(0, len(text), _REACH):
        near = text[start : start + 2 * _REACH].lower()
        if any(mark in near for mark in marks):
            yield from pattern.finditer(text, max(start - _REACH, 0), start + 3 * _REACH)


def token_in(text: str) -> str | None:
    """The kind of the first access token in the text."""
    for match in _matches(_TOKEN, _TOKEN_MARKS, text):
        group = match.lastindex or 1
        if not _PLACEHOLDER.fullmatch(match[group]):
            return _KINDS[group - 1]
    if any(could_be_secret(match[1]) for match in _matches(_SECRET_SETTING, _SETTING_MARKS, text)):
        return "secret setting"
    return None


def is_secret_field(place: str) -> bool:
    return _SECRET_FIELD.search(place) is not None


def could_be_secret(value: str) -> bool:
    """For the value of a field that is meant for a secret."""
    value = value.strip()
    is_one_word = len(value.split(maxsplit=1)) == 1
    return len(value) >= _SHORTEST_SECRET and is_one_word and not _PLACEHOLDER.fullmatch(value)


def home_folder_in(text: str) -> str | None:
    """The first path in a home folder, up to the user's name."""
    match = next(_matches(_HOME, _HOME_MARKS, text), None)
    return None if match is None else match[0]


def printable(text: str) -> str:
    """A name from a file, without any token in it, and short enough for a message."""
    text = _SECRET_SETTING.sub("<hidden>", _TOKEN.sub("<hidden>", text))
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."
