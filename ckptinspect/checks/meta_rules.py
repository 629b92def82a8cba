"""Rules about what makes a `.meta` file larger than its model needs."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ckptinspect.analysis.graph_summary import largest_constants
from ckptinspect.checks.context import Context, check
from ckptinspect.checks.hits import Hit, Hits, listed, single
from ckptinspect.graphs.nodes import Graph
from ckptinspect.graphs.saver import SAVE_OPS, constant_strings
from ckptinspect.model.disk import Part
from ckptinspect.rules import Rule
from ckptinspect.text import format_bytes, plural

_SWOLLEN_BYTES = 1 << 20
# The axes, shapes and names of a large graph add up too, but to a small part of its file.
_SWOLLEN_SHARE = 0.25
# A library may make a Saver each for training, validating, restoring and exporting, and one for each network.
_MOST_SAVERS_ALIKE = 5
_MOST_SAVERS = 20


@check(Rule.SWOLLEN_META)
def swollen_meta(context: Context) -> Iterator[Hits]:
    for file in context.source.files:
        if file.part is Part.TRAINING_GRAPH:
            yield from _constants(context.graphs[0], file.location.name)
            yield from _savers(context.graphs[0], file.location.name)


def _constants(graph: Graph, file_name: str) -> Iterator[Hits]:
    constants = largest_constants(graph)
    big = [constant for constant in constants if constant.bytes >= _SWOLLEN_BYTES]
    hits = [Hit(constant.name, f"{constant.name} ({format_bytes(constant.bytes)})") for constant in big]
    yield listed(f"{file_name} contains {{count}}", "large constant", hits, "Feed large arrays through placeholders.")

    small = constants[len(big) :]
    total = sum(constant.bytes for constant in small)
    if total >= _SWOLLEN_BYTES and total >= _SWOLLEN_SHARE * graph.meta.ByteSize():
        yield single(
            f"{file_name} contains {plural(len(small), 'smaller constant')} with a total size of "
            f"{format_bytes(total)}, "
            f"such as {small[0].name} ({format_bytes(small[0].bytes)}).",
            "Feed arrays through placeholders, and do not create ops inside the training loop.",
        )


def _savers(graph: Graph, file_name: str) -> Iterator[Hits]:
    keys_by_saver: dict[str, set[bytes]] = defaultdict(set)
    for name in graph.named(SAVE_OPS):
        scope, _, _ = name.rpartition("/")
        # A save op's second input is its keys.
        for keys in graph.nodes[name].input[1:2]:
            keys_by_saver[scope].update(constant_strings(keys, graph.nodes))
    alike = Counter(map(frozenset, keys_by_saver.values()))
    if len(keys_by_saver) > _MOST_SAVERS or max(alike.values(), default=0) > _MOST_SAVERS_ALIKE:
        message = f"{file_name} contains {len(keys_by_saver)} Savers."
        yield single(message, "Create the Saver once, outside the training loop.")
