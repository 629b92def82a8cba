"""From a path or a target to an opened source, and from that to a classified checkpoint."""

import sys
from functools import partial
from typing import Any

from ckptinspect.choices import NATIVE_ENGINE, Engine, require_one_of, words_of
from ckptinspect.classify.inventory import classify
from ckptinspect.discovery.locate import locate
from ckptinspect.errors import CkptError
from ckptinspect.formats import registry
from ckptinspect.formats.base import Format, Target
from ckptinspect.formats.probe import Probe
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.source import Source
from ckptinspect.storage.location import LocalPath, Location, PathLike
from ckptinspect.storage.paths import location_of

_STDIN = "-"


def open_target(target: Target, engine: str = NATIVE_ENGINE) -> Source:
    require_one_of(engine, words_of(Engine), "engine")
    format = target.format or registry.identify(Probe(target.location))
    if engine != NATIVE_ENGINE and engine not in format.engines:
        cause = f"the {engine} engine cannot read the {format.name} format"
        raise CkptError(cause, where=target.location, hint="Try again without --engine.")
    source: Source = format.engines.get(engine, format.open)(target.location)
    source.problems[:0] = target.problems
    source.run_index = target.run_index
    return source


def open_source(path: PathLike | Location, step: int | None = None, engine: str = NATIVE_ENGINE) -> Source:
    location = location_of(path)
    if _is_piped(location):
        return _piped_source(*_read_pipe(location))
    return open_target(locate(location, step), engine)


def _is_piped(location: Location) -> bool:
    return location.path == _STDIN or location.is_pipe()


def _read_pipe(location: Location) -> tuple[Location, bytes]:
    if location.path == _STDIN:
        return LocalPath("<stdin>"), sys.stdin.buffer.read()
    with location.open() as pipe:
        return location, pipe.read()


def _piped_source(location: Location, raw: bytes) -> Source:
    source = registry.read_piped(location, raw)
    source.was_piped = True
    return source


def _scan_piped(location: Location, raw: bytes) -> Checkpoint:
    checkpoint = classified(_piped_source(location, raw))
    checkpoint.reopen = partial(_scan_piped, location, raw)
    return checkpoint


def format_of(source: Source) -> Format[Any]:
    return registry.format_of(source)


def classified(source: Source, format: Format[Any] | None = None) -> Checkpoint:
    """With the evidence of `format`, or else of the source's own."""
    return classify(source, partial((format or format_of(source)).evidence, source))


def scan_target(target: Target, engine: str = NATIVE_ENGINE) -> Checkpoint:
    checkpoint = classified(open_target(target, engine))
    checkpoint.reopen = partial(scan_target, target, engine)
    return checkpoint


def scan(path: PathLike | Location, step: int | None = None, engine: str = NATIVE_ENGINE) -> Checkpoint:
    location = location_of(path)
    return _scan_piped(*_read_pipe(location)) if _is_piped(location) else scan_target(locate(location, step), engine)
