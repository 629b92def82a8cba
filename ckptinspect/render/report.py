"""One offline HTML file to attach to a review."""

import json
from collections.abc import Mapping, Sequence
from heapq import heappop, heappush, nlargest
from importlib.resources import files
from itertools import count
from pathlib import Path
from typing import Any

from ckptinspect.analysis.estimates import estimate
from ckptinspect.analysis.groups import NO_SCOPE, scope_of, total
from ckptinspect.analysis.plan import word_for
from ckptinspect.analysis.sizes import size
from ckptinspect.checks.examine import Orders, examine
from ckptinspect.checks.policy import policy_of
from ckptinspect.checks.rules import Result
from ckptinspect.model import Checkpoint, Role, Variable
from ckptinspect.progress import Progress
from ckptinspect.render.data import plain
from ckptinspect.scanner import scanned
from ckptinspect.storage.atomic import output_path, staged
from ckptinspect.storage.location import PathLike
from ckptinspect.text import format_shape, natural_key, printable

# What keeps the page quick on a huge checkpoint.
_MOST_TILES, _MOST_SIBLINGS, _MOST_ROWS = 6000, 60, 20_000


def report(
    checkpoint: Checkpoint | PathLike,
    out: PathLike,
    *,
    policy: Mapping[str, Any] | PathLike | None = None,
    quick: bool = False,
    force: bool = False,
    progress: Progress | None = None,
) -> Path:
    """Write the summary, a treemap, the variables, the estimates and the audit's findings as one page."""
    checkpoint = scanned(checkpoint)
    with staged(out, force=force, inputs=checkpoint.source.inputs) as path:
        result = examine(checkpoint, Orders(policy_of(policy), quick), progress=progress)
        assert isinstance(result, Result)
        path.write_text(_page(_data(checkpoint, result)), "utf-8")
    return output_path(out)


def _data(checkpoint: Checkpoint, result: Result) -> dict[str, Any]:
    variables, source = checkpoint.variables, checkpoint.source
    listed = sorted(nlargest(_MOST_ROWS, variables, lambda v: v.bytes or 0), key=lambda v: natural_key(v.label))
    return {
        "path": checkpoint.path,
        "description": source.description + (f"; load it with {source.loader}" if source.loader else ""),
        "sizes": size(checkpoint),
        "estimates": estimate(checkpoint),
        "audit": result._replace(findings=[f._replace(variables=()) for f in result.findings], files=[]),
        "tree": _tree(checkpoint),
        "tensors": len(variables),
        "rows": [
            [
                word_for(v),
                v.name if v.name != v.label else "",
                format_shape(v.shape),
                v.dtype,
                v.elements,
                v.bytes,
                v.role,
            ]
            for v in listed
        ],
    }


def _tree(checkpoint: Checkpoint) -> dict[str, Any]:
    """Scopes down to weights, each with its slots. The largest are opened first, until the tiles run out."""

    def path_of(variable: Variable) -> list[str]:
        scope, owner = scope_of(variable), checkpoint.by_name.get(variable.slot_of or "", variable)
        return [*(scope.split("/") if scope != NO_SCOPE else ()), word_for(owner).rpartition("/")[2]]

    Members = list[tuple[list[str], Variable]]
    pending: list[tuple[int, int, dict[str, Any], Members, int]] = []
    made = count()

    def node(name: str, members: Members, depth: int) -> dict[str, Any]:
        sums = total(name, [variable for _, variable in members])
        tile = {"name": name, "roles": sums.bytes_by_role, "bytes": sums.bytes}
        heappush(pending, (-sums.bytes, next(made), tile, members, depth))
        return tile

    root, tiles = node("all", [(path_of(v), v) for v in checkpoint.variables if v.role is not Role.METADATA], 0), 0
    while pending and tiles < _MOST_TILES:
        _, _, tile, members, depth = heappop(pending)
        parts = _split(members, depth)
        while len(parts) == 1 and (name := next(iter(parts))) is not None:
            tile["name"], depth = f"{tile['name']}/{name}" if tile is not root else tile["name"], depth + 1
            parts = _split(members, depth)
        ranked = sorted(
            parts.items(), key=lambda part: (-sum([v.bytes or 0 for _, v in part[1]]), natural_key(part[0] or ""))
        )
        if len(ranked) > 1:
            tile["children"] = [node(name or "(own)", inside, depth + 1) for name, inside in ranked[:_MOST_SIBLINGS]]
            if rest := ranked[_MOST_SIBLINGS:]:
                folded = [member for _, inside in rest for member in inside]
                tile["children"].append(node(f"({len(rest):,} more)", [([], v) for _, v in folded], 0))
            tiles += len(tile["children"])
    return root


def _split(members: Sequence[tuple[list[str], Variable]], depth: int) -> dict[str | None, list[Any]]:
    parts: dict[str | None, list[Any]] = {}
    for member in members:
        parts.setdefault(member[0][depth] if depth < len(member[0]) else None, []).append(member)
    return parts


def _as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    return (
        [_as_text(item) for item in value]
        if isinstance(value, list)
        else printable(value)
        if isinstance(value, str)
        else value
    )


def _page(data: dict[str, Any]) -> str:
    def part(name: str) -> str:
        return files("ckptinspect.render").joinpath("page", name).read_text("utf-8")

    # With no `<` in it, the data cannot end its script element. It goes in last, so nothing in it is replaced.
    encoded = json.dumps(_as_text(plain(data)), separators=(",", ":")).replace("<", "\\u003c")
    library = f"/*\n{part('d3-hierarchy.LICENSE')}*/\n{part('d3-hierarchy.min.js')}"
    page = part("report.html")
    for mark, text in (
        ("style", part("report.css")),
        ("library", library),
        ("script", part("report.js")),
        ("data", encoded),
    ):
        page = page.replace(f"/*{mark}*/", text, 1)
    return page
