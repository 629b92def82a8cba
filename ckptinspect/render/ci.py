"""Findings for CI systems: JUnit XML and SARIF 2.1.0."""

import json
import os
from typing import IO, Any
from urllib.parse import quote
from xml.etree import ElementTree

from ckptinspect import __version__
from ckptinspect.checks.rules import ERROR, RULES, WARNING, Finding, Report, Result
from ckptinspect.text import printable


def _text(finding: Finding) -> str:
    return printable(f"{finding.message} Fix: {finding.fix}" if finding.fix else finding.message)


def write_junit(report: Report, file: IO[str]) -> None:
    """A suite for each checkpoint and a case for each finding. A clean checkpoint has one case, which passes."""
    root = ElementTree.Element("testsuites", name="ckptinspect")
    for result in report.results:
        name = printable(result.checkpoint)
        suite = ElementTree.SubElement(root, "testsuite", name=name)
        for finding in result.findings:
            case = ElementTree.SubElement(suite, "testcase", name=finding.rule, classname=name)
            fails = finding.severity == ERROR or (report.strict and finding.severity == WARNING)
            details = {"type": finding.severity, "message": printable(finding.message)} if fails else {}
            body = ElementTree.SubElement(case, "failure" if fails else "system-out", details)
            body.text = "\n".join([f"{finding.severity}: {_text(finding)}", *map(printable, finding.variables)])
        for rule, reason in result.skipped:
            case = ElementTree.SubElement(suite, "testcase", name=rule, classname=name)
            ElementTree.SubElement(case, "failure" if report.strict else "skipped", message=printable(reason))
        if not len(suite):
            ElementTree.SubElement(suite, "testcase", name="all rules", classname=name)
        counts = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
        suite.attrib |= {key: str(len(suite.findall(path))) for key, path in counts.items()}
    for key in ("tests", "failures", "errors"):
        root.set(key, str(sum(int(suite.attrib[key]) for suite in root)))
    ElementTree.indent(root)
    file.write(ElementTree.tostring(root, "us-ascii", xml_declaration=True).decode() + "\n")


def write_sarif(report: Report, file: IO[str]) -> None:
    rules = [
        {"id": name, "shortDescription": {"text": rule.summary}, "defaultConfiguration": {"level": rule.severity}}
        for name, rule in RULES.items()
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
            "message": {"text": _unlinked(f"Skipped: {reason}")},
            "associatedRule": {"id": rule},
            "locations": [_location(result, ())],
        }
        for result in report.results
        for rule, reason in result.skipped
    ]
    run = {
        "tool": {"driver": {"name": "ckptinspect", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": report.complete, "toolExecutionNotifications": skips}],
        "results": results,
    }
    file.write(json.dumps({"version": "2.1.0", "runs": [run]}, indent=2) + "\n")


def _unlinked(text: str) -> str:
    """Brackets would start a link in a SARIF message."""
    return text.replace("](", "] (")


def _location(result: Result, variables: tuple[str, ...]) -> dict[str, Any]:
    uri = result.files[0]
    if "://" not in uri:
        relative = os.path.relpath(uri) if os.path.abspath(uri).startswith(os.getcwd() + os.sep) else uri
        uri = ("file:///" if os.path.isabs(relative) else "") + relative.replace(os.sep, "/").lstrip("/")
    return {
        "physicalLocation": {"artifactLocation": {"uri": quote(uri, "/:@", errors="backslashreplace")}},
        "logicalLocations": [{"name": name, "kind": "variable"} for name in dict.fromkeys(map(printable, variables))],
    }


WRITERS = {"junit": write_junit, "sarif": write_sarif}
