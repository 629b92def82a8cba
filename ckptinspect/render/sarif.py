"""Findings as SARIF 2.1.0, within the rules of GitHub's code scanning."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any
from urllib.parse import quote

from ckptinspect.checks.findings import Report, Result, with_fix
from ckptinspect.rules import BASELINE_RULES, Rule, Severity
from ckptinspect.text import plural, printable
from ckptinspect.version import VERSION

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
# GitHub rejects a run that has more.
MOST_RESULTS = 25_000
# GitHub requires a region, though a checkpoint has no lines.
_START_OF_FILE = {"startLine": 1, "startColumn": 1, "endLine": 1, "endColumn": 1}


def write_sarif(report: Report, file: IO[str]) -> None:
    results = [entry for result in report.results for entry in _results(result)]
    notifications = [
        {
            "level": "error" if report.strict else "note",
            "message": _message(f"Skipped: {skip.reason}"),
            "associatedRule": {"id": skip.rule},
            "locations": [_location(result, ())],
        }
        for result in report.results
        for skip in result.skipped
    ]
    for entry in report.not_checked:
        text = printable(f"Not checked: {_uri_of(entry.path)}. {entry.reason}")
        notifications.append({"level": "note", "message": _message(text)})
    if len(results) > MOST_RESULTS:
        left_out = plural(len(results) - MOST_RESULTS, "finding")
        text = f"The least severe findings are left out: {left_out}. Use --format json to get all of them."
        notifications.append({"level": "warning", "message": _message(text)})
        results = sorted(results, key=lambda entry: list(Severity).index(entry["level"]))[:MOST_RESULTS]
    run = {
        "tool": {"driver": {"name": "ckptinspect", "version": VERSION, "rules": list(map(_rule, _rules_of(report)))}},
        "invocations": [{"executionSuccessful": report.complete, "toolExecutionNotifications": notifications}],
        "results": results,
    }
    file.write(json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n")


def _rules_of(report: Report) -> list[Rule]:
    """Those that need a baseline are listed only where the report names one of them."""
    named = {finding.rule for result in report.results for finding in result.findings}
    named |= {skip.rule for result in report.results for skip in result.skipped}
    return [rule for rule in Rule if rule not in BASELINE_RULES or named & BASELINE_RULES]


def _rule(rule: Rule) -> dict[str, Any]:
    return {
        "id": rule,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": rule.summary},
        "help": {"text": f"{rule.summary} See `{rule}` in ckptinspect's docs/audit.md."},
        "defaultConfiguration": {"level": rule.severity},
    }


def _results(result: Result) -> Iterator[dict[str, Any]]:
    seen: Counter[Rule] = Counter()
    for finding in result.findings:
        seen[finding.rule] += 1
        # By this GitHub knows an alert again, so it leaves out the message, whose numbers change with every save.
        identity = f"{_uri_of(result.files[0])} {finding.rule} {seen[finding.rule]}"
        yield {
            "ruleId": finding.rule,
            "level": finding.severity,
            "message": _message(printable(with_fix(finding))),
            "locations": [_location(result, finding.variables)],
            "partialFingerprints": {"primaryLocationLineHash": hashlib.sha256(identity.encode()).hexdigest()[:16]},
        }


def _message(text: str) -> dict[str, str]:
    """Brackets would start a link in a SARIF message."""
    return {"text": text.replace("](", "] (")}


def _location(result: Result, variables: tuple[str, ...]) -> dict[str, Any]:
    return {
        "physicalLocation": {"artifactLocation": {"uri": _uri_of(result.files[0])}, "region": _START_OF_FILE},
        "logicalLocations": [{"name": name, "kind": "variable"} for name in dict.fromkeys(map(printable, variables))],
    }


def _uri_of(path: str) -> str:
    """Relative where it can be. GitHub rejects any scheme but `file`, so `s3://bucket/key` becomes `s3/bucket/key`."""
    scheme, is_remote, rest = path.partition("://")
    if is_remote and scheme != "file":
        # A query can hold a signature, which is secret and changes.
        return _quoted(f"{scheme}/{rest.partition('?')[0]}")
    if is_remote:
        path = rest
    if os.path.abspath(path).startswith(os.getcwd() + os.sep):
        path = os.path.relpath(path)
    with_slashes = path.replace(os.sep, "/").lstrip("/")
    return f"file:///{_quoted(with_slashes, '/:@')}" if os.path.isabs(path) else _quoted(with_slashes)


def _quoted(path: str, safe: str = "/@") -> str:
    return quote(path, safe, errors="backslashreplace")
