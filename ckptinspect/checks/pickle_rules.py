"""Rules about the classes and functions that a checkpoint's pickles name."""

from collections.abc import Iterable, Iterator

from ckptinspect.checks.context import CannotRun, Context, check
from ckptinspect.checks.hits import Hit, Hits, listed
from ckptinspect.checks.pickle_names import Risk, full_name, risk_of
from ckptinspect.checks.private_text import printable
from ckptinspect.errors import DamagedError
from ckptinspect.model.recorded import PickledGlobal
from ckptinspect.rules import Rule

_SAFE_LOAD = "torch.load(weights_only=True)"
_LAST_ACCEPTED_PROTOCOL = 3


@check(Rule.UNSAFE_PICKLE)
def unsafe_pickle(context: Context) -> Iterator[Hits]:
    hits = _hits(context, _with_risk(context, Risk.DANGEROUS))
    fix = f"Do not load it unless you trust its author. {_export_advice(context)}"
    yield listed("Loading can run commands or access files through {count}", "pickled name", hits, fix)


@check(Rule.PICKLED_CODE)
def pickled_code(context: Context) -> Iterator[Hits]:
    hits = _hits(context, _with_risk(context, Risk.UNFAMILIAR))
    sentence = f"Loading imports and can call {{count}} that {_SAFE_LOAD} does not allow"
    fix = f"Load it only if you trust its author. {_export_advice(context)}"
    yield listed(sentence, "unknown name", hits, fix)


@check(Rule.PICKLED_OBJECTS)
def pickled_objects(context: Context) -> Iterator[Hits]:
    hits = _hits(context, (named for named in _with_risk(context, Risk.DATA) if named.for_torch_load))
    fix = "Allow them with torch.serialization.safe_globals, or save only tensors and plain values."
    yield listed(f"{_SAFE_LOAD} refuses {{count}} used for ordinary data or layers", "name", hits, fix)


@check(Rule.PICKLED_OBJECTS)
def pickle_protocol(context: Context) -> Iterator[Hits]:
    late = (named for named in _globals(context) if named.for_torch_load and named.protocol > _LAST_ACCEPTED_PROTOCOL)
    hits = dict.fromkeys(Hit(named.file, f"{named.file} (protocol {named.protocol})") for named in late)
    fix = "Save it again without the pickle_protocol argument."
    yield listed(f"{_SAFE_LOAD} cannot read the pickle protocol of {{count}}", "file", hits, fix)


def _globals(context: Context) -> list[PickledGlobal]:
    try:
        return context.source.pickled_globals()
    except DamagedError as error:
        raise CannotRun(str(error)) from None


def _with_risk(context: Context, risk: Risk) -> list[PickledGlobal]:
    return [named for named in _globals(context) if risk_of(named) is risk]


def _hits(context: Context, found: Iterable[PickledGlobal]) -> list[Hit]:
    """One for each name, with the first file that has it if the checkpoint is not just that file."""
    hits: dict[str, Hit] = {}
    for named in found:
        name = printable(full_name(named))
        where = "" if named.file == context.source.location.name else f" (in {named.file})"
        hits.setdefault(name, Hit(name, name + where))
    return list(hits.values())


def _export_advice(context: Context) -> str:
    command = context.writing_command("export", "--skip-unsupported", suffix=".safetensors")
    return f"To extract its weights without running any code: {command}"
