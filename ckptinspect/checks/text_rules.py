"""Rules about private things in the text that was saved with the tensors."""

from collections.abc import Iterator
from functools import cache

from ckptinspect.checks.context import Context, check
from ckptinspect.checks.hits import Hit, Hits, Skip, listed
from ckptinspect.checks.private_text import could_be_secret, home_folder_in, is_secret_field, printable, token_in
from ckptinspect.model.recorded import RecordedText
from ckptinspect.rules import Rule


@check(Rule.ACCESS_TOKEN)
def access_token(context: Context) -> Iterator[Hits | Skip]:
    texts, skips = context.texts
    # A pickle can refer to one long text many times.
    kind_of = cache(token_in)
    is_secret = cache(could_be_secret)
    hits = []
    for recorded in texts:
        kind = kind_of(recorded.text)
        if kind is None and is_secret_field(recorded.place) and is_secret(recorded.text):
            kind = "secret setting"
        if kind is not None:
            hits.append(_hit(context, recorded, kind))
    fix = "If the checkpoint was shared, revoke the secret. Then save the checkpoint again without it."
    yield listed("An access token or password is saved in {count}", "place", dict.fromkeys(hits), fix)
    yield from skips


@check(Rule.HOME_PATH)
def home_path(context: Context) -> Iterator[Hits | Skip]:
    texts, skips = context.texts
    home_of = cache(home_folder_in)
    hits = []
    for recorded in texts:
        home = home_of(recorded.text)
        if home is not None:
            hits.append(_hit(context, recorded, "hidden" if is_secret_field(recorded.place) else printable(home)))
    fix = "If the user name is private, publish a copy without these paths."
    yield listed("A path in a home folder is saved in {count}", "place", dict.fromkeys(hits), fix)
    yield from skips


def _hit(context: Context, recorded: RecordedText, remark: str) -> Hit:
    place = printable(recorded.place)
    if not place or recorded.file != context.source.location.name:
        place = f"{recorded.file}: {place}" if place else recorded.file
    return Hit(place, f"{place} ({remark})")
