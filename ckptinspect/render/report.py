"""One offline HTML file to attach to a review."""

from heapq import nlargest
from typing import Any

from ckptinspect.analysis.estimates import Estimates
from ckptinspect.analysis.sizes import Sizes
from ckptinspect.checks.findings import Result
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.variable import Variable
from ckptinspect.render.html_page import html_page, page_file
from ckptinspect.render.listing import description_of
from ckptinspect.render.treemap import treemap
from ckptinspect.text import format_shape, natural_key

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
    library = f"/*\n{page_file('d3-hierarchy.LICENSE')}*/\n{page_file('d3-hierarchy.min.js')}"
    return html_page("report", data, [library])


def _row(checkpoint: Checkpoint, variable: Variable) -> list[Any]:
    """In the order of the page's columns."""
    label = checkpoint.naming.tidy(variable.label)
    key = "" if checkpoint.naming.tidy(variable.name) == label else variable.name
    return [label, key, format_shape(variable.shape), variable.dtype, variable.elements, variable.bytes, variable.role]
