"""One offline HTML file to attach to a review."""

import json
from heapq import nlargest
from importlib.resources import files
from typing import Any

from ckptinspect.analysis.estimates import Estimates
from ckptinspect.analysis.sizes import Sizes
from ckptinspect.checks.findings import Result
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.variable import Variable
from ckptinspect.render.data import plain
from ckptinspect.render.listing import description_of
from ckptinspect.render.treemap import treemap
from ckptinspect.text import format_shape, natural_key, printable

# This keeps the page quick for a huge checkpoint.
_MOST_ROWS = 20_000


def report_page(checkpoint: Checkpoint, sizes: Sizes, estimates: Estimates, audited: Result) -> str:
    largest = nlargest(_MOST_ROWS, checkpoint.variables, lambda variable: variable.bytes or 0)
    largest.sort(key=lambda variable: natural_key(variable.label))
    findings = [finding._replace(variables=()) for finding in audited.findings]
    data = {
        "path": checkpoint.path,
        "description": description_of(checkpoint),
        "sizes": sizes,
        "estimates": estimates,
        "audit": audited._replace(findings=findings, files=[]),
        "tree": treemap(checkpoint),
        "tensors": len(checkpoint.variables),
        "rows": [_row(checkpoint, variable) for variable in largest],
    }
    return _page(data)


def _row(checkpoint: Checkpoint, variable: Variable) -> list[Any]:
    """In the order of the page's columns."""
    label = checkpoint.naming.tidy(variable.label)
    key = "" if checkpoint.naming.tidy(variable.name) == label else variable.name
    return [label, key, format_shape(variable.shape), variable.dtype, variable.elements, variable.bytes, variable.role]


def _with_printable_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_printable_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_printable_text(item) for item in value]
    return printable(value) if isinstance(value, str) else value


def _page(data: dict[str, Any]) -> str:
    # With no `<` in it, the data cannot end its script element.
    encoded = json.dumps(_with_printable_text(plain(data)), separators=(",", ":")).replace("<", "\\u003c")
    parts = {
        "style": _page_file("report.css"),
        "library": f"/*\n{_page_file('d3-hierarchy.LICENSE')}*/\n{_page_file('d3-hierarchy.min.js')}",
        "script": _page_file("report.js"),
        # It goes in last, so that nothing in it is replaced.
        "data": encoded,
    }
    page = _page_file("report.html")
    for mark, text in parts.items():
        page = page.replace(f"/*{mark}*/", text, 1)
    return page


def _page_file(name: str) -> str:
    return files("ckptinspect.render").joinpath("page", name).read_text("utf-8")
