"""GitHub's rules for SARIF, which are stricter than the schema."""

import io
import json

import pytest

from ckptinspect.checks.findings import Finding, Report, Result
from ckptinspect.render import sarif
from ckptinspect.rules import Rule


def log_of(path, *rules, message="Text."):
    findings = [Finding(rule, rule.severity, message, (), "") for rule in rules]
    file = io.StringIO()
    sarif.write_sarif(Report(False, False, [Result(path, False, findings, [], [path])]), file)
    return json.loads(file.getvalue())


@pytest.mark.parametrize(
    ("path", "uri"),
    [
        ("run-12:30/model.keras", "run-12%3A30/model.keras"),
        ("s3://bucket/a b.keras", "s3/bucket/a%20b.keras"),
        ("https://example.com:8443/m.keras?signature=secret", "https/example.com%3A8443/m.keras"),
    ],
)
def test_a_uri_has_no_foreign_scheme(path, uri):
    (location,) = log_of(path, Rule.BUDGET)["runs"][0]["results"][0]["locations"]
    assert location["physicalLocation"]["artifactLocation"]["uri"] == uri


def test_the_required_properties_are_there():
    log = log_of("m.keras", Rule.BUDGET)
    (run,) = log["runs"]
    assert "sarif-2.1.0" in log["$schema"]
    for rule in run["tool"]["driver"]["rules"]:
        assert all(0 < len(rule[key]["text"]) <= 1024 for key in ("shortDescription", "fullDescription", "help"))
    region = run["results"][0]["locations"][0]["physicalLocation"]["region"]
    assert region.keys() == {"startLine", "startColumn", "endLine", "endColumn"}


def test_fingerprints_tell_findings_apart_and_outlast_their_numbers():
    def fingerprints(message):
        results = log_of("m.keras", Rule.BUDGET, Rule.BUDGET, message=message)["runs"][0]["results"]
        return {result["partialFingerprints"]["primaryLocationLineHash"] for result in results}

    assert len(fingerprints("1 kB")) == 2 and fingerprints("1 kB") == fingerprints("2 kB")


def test_past_the_limit_the_errors_are_kept_and_the_rest_is_announced(monkeypatch):
    monkeypatch.setattr(sarif, "MOST_RESULTS", 1)
    (run,) = log_of("m.keras", Rule.FLOAT64_WEIGHTS, Rule.BUDGET)["runs"]
    assert [result["ruleId"] for result in run["results"]] == ["budget"]
    assert "1 finding" in run["invocations"][0]["toolExecutionNotifications"][0]["message"]["text"]
