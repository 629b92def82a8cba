"""One offline HTML file to attach to a review."""

from collections.abc import Sequence
from heapq import nlargest
from typing import Any

from ckptinspect.analysis.estimates import Estimates
from ckptinspect.analysis.sizes import Sizes
from ckptinspect.checks.findings import Finding, Result
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.variable import Variable
from ckptinspect.render.html_page import html_page, page_file
from ckptinspect.render.listing import description_of
from ckptinspect.render.treemap import treemap
from ckptinspect.rules import Rule
from ckptinspect.text import format_shape, natural_key

# This keeps the page quick for a huge checkpoint.
_MOST_ROWS = 20_000


def report_page(checkpoint: Checkpoint, sizes: Sizes, estimates: Estimates, audited: Result) -> str:
    findings_of = _findings_by_key(audited.findings)
    # Optimizer state has its own colour in the treemap, and marking it would mark nearly every tile.
    marked = _findings_by_key([finding for finding in audited.findings if finding.rule is not Rule.OPTIMIZER_STATE])
    largest = nlargest(
        _MOST_ROWS, checkpoint.variables, lambda variable: (variable.name in marked, variable.bytes or 0)
    )
    largest.sort(key=lambda variable: natural_key(variable.label))
    findings = [finding._replace(variables=()) for finding in audited.findings]
    data = {
        "path": checkpoint.path,
        "description": description_of(checkpoint),
        "sizes": sizes,
        "estimates": estimates,
        "audit": audited._replace(findings=findings, files=[]),
        "separator": checkpoint.naming.separator,
        "tree": treemap(
            checkpoint, {row for row, name in enumerate(checkpoint.source.entries.names) if name in marked}
        ),
        "tensors": len(checkpoint.variables),
        "rows": [_row(checkpoint, variable, findings_of.get(variable.name, [])) for variable in largest],
    }
    library = f"/*\n{page_file('d3-hierarchy.LICENSE')}*/\n{page_file('d3-hierarchy.min.js')}"
    return html_page("report", data, [library])


def _findings_by_key(findings: Sequence[Finding]) -> dict[str, list[int]]:
    """The positions of the findings that are about each variable."""
    positions: dict[str, list[int]] = {}
    for position, finding in enumerate(findings):
        for name in set(finding.variables):
            positions.setdefault(name, []).append(position)
    return positions


def _row(checkpoint: Checkpoint, variable: Variable, findings: list[int]) -> list[Any]:
    """In the order of the page's columns."""
    label = checkpoint.naming.tidy(variable.label)
    key = "" if checkpoint.naming.tidy(variable.name) == label else variable.name
    shape = format_shape(variable.shape)
    return [label, key, shape, variable.dtype, variable.elements, variable.bytes, variable.role, findings]
