"""Findings for CI systems: JUnit XML and SARIF 2.1.0."""

import json
import os
from typing import IO, Any
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ckptinspect.checks.findings import Finding, Report, Result
from ckptinspect.rules import Rule
from ckptinspect.text import printable
from ckptinspect.version import VERSION

# Each count of a JUnit suite, and the path of the elements that it counts.
_SUITE_COUNTS = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}


def _text(finding: Finding) -> str:
    return printable(f"{finding.message} Fix: {finding.fix}" if finding.fix else finding.message)


def write_junit(report: Report, file: IO[str]) -> None:
    root = Element("testsuites", name="ckptinspect")
    root.extend([_suite(result, strict=report.strict) for result in report.results])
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
        body.text = "\n".join([f"{finding.severity}: {_text(finding)}", *map(printable, finding.variables)])
    for skip in result.skipped:
        case = SubElement(suite, "testcase", name=skip.rule, classname=name)
        SubElement(case, "failure" if strict else "skipped", message=printable(skip.reason))
    if not result.findings and not result.skipped:
        SubElement(suite, "testcase", name="all rules", classname=name)
    for count, path in _SUITE_COUNTS.items():
        suite.set(count, str(len(suite.findall(path))))
    return suite


def write_sarif(report: Report, file: IO[str]) -> None:
    rules = [
        {"id": rule, "shortDescription": {"text": rule.summary}, "defaultConfiguration": {"level": rule.severity}}
        for rule in Rule
    ]
    results = [
        {
            "ruleId": finding.rule,
            "level": finding.severity,
            "message": {"text": _unlinked(_text(finding))},
            "locations": [_location(result, finding.variables)],
        }
        for result in report.results
        for finding in result.findings
    ]
    skips = [
        {
            "level": "error" if report.strict else "note",
            "message": {"text": _unlinked(f"Skipped: {skip.reason}")},
            "associatedRule": {"id": skip.rule},
            "locations": [_location(result, ())],
        }
        for result in report.results
        for skip in result.skipped
    ]
    run = {
        "tool": {"driver": {"name": "ckptinspect", "version": VERSION, "rules": rules}},
        "invocations": [{"executionSuccessful": report.complete, "toolExecutionNotifications": skips}],
        "results": results,
    }
    file.write(json.dumps({"version": "2.1.0", "runs": [run]}, indent=2) + "\n")


def _unlinked(text: str) -> str:
    """Brackets would start a link in a SARIF message."""
    return text.replace("](", "] (")


def _location(result: Result, variables: tuple[str, ...]) -> dict[str, Any]:
    uri = quote(_uri_of(result.files[0]), "/:@", errors="backslashreplace")
    return {
        "physicalLocation": {"artifactLocation": {"uri": uri}},
        "logicalLocations": [{"name": name, "kind": "variable"} for name in dict.fromkeys(map(printable, variables))],
    }


def _uri_of(path: str) -> str:
    """Relative where it can be, since that is how CI systems find a file in the repository."""
    if "://" in path:
        return path
    if os.path.abspath(path).startswith(os.getcwd() + os.sep):
        path = os.path.relpath(path)
    with_slashes = path.replace(os.sep, "/").lstrip("/")
    return f"file:///{with_slashes}" if os.path.isabs(path) else with_slashes


WRITERS = {"junit": write_junit, "sarif": write_sarif}
