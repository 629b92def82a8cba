"""Findings for CI systems: JUnit XML, and the table of all such writers."""

from typing import IO
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ckptinspect.checks.findings import Report, Result, with_fix
from ckptinspect.discovery.passed_over import NotChecked
from ckptinspect.render.sarif import write_sarif
from ckptinspect.text import printable

# Each count of a JUnit suite, and the path of the elements that it counts.
_SUITE_COUNTS = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}


def write_junit(report: Report, file: IO[str]) -> None:
    root = Element("testsuites", name="ckptinspect")
    root.extend([_suite(result, strict=report.strict) for result in report.results])
    root.extend([_suite_not_checked(entry) for entry in report.not_checked])
    for count in ("tests", "failures", "errors"):
        root.set(count, str(sum(int(suite.attrib[count]) for suite in root)))
    indent(root)
    file.write(tostring(root, "us-ascii", xml_declaration=True).decode() + "\n")


def _suite(result: Result, *, strict: bool) -> Element:
    """With a case for each finding. A clean checkpoint has one case, which passes."""
    name = printable(result.checkpoint)
    suite = Element("testsuite", name=name)
    for finding in result.findings:
        case = SubElement(suite, "testcase", name=finding.rule, classname=name)
        if finding.severity.fails(strict=strict):
            body = SubElement(case, "failure", type=finding.severity, message=printable(finding.message))
        else:
            body = SubElement(case, "system-out")
        body.text = "\n".join(
            [f"{finding.severity}: {printable(with_fix(finding))}", *map(printable, finding.variables)]
        )
    for skip in result.skipped:
        case = SubElement(suite, "testcase", name=skip.rule, classname=name)
        SubElement(case, "failure" if strict else "skipped", message=printable(skip.reason))
    if not result.findings and not result.skipped:
        SubElement(suite, "testcase", name="all rules", classname=name)
    return _with_counts(suite)


def _suite_not_checked(entry: NotChecked) -> Element:
    name = printable(entry.path)
    suite = Element("testsuite", name=name)
    case = SubElement(suite, "testcase", name="all rules", classname=name)
    SubElement(case, "skipped", message=printable(entry.reason))
    return _with_counts(suite)


def _with_counts(suite: Element) -> Element:
    for count, path in _SUITE_COUNTS.items():
        suite.set(count, str(len(suite.findall(path))))
    return suite


WRITERS = {"junit": write_junit, "sarif": write_sarif}
