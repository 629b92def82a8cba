"""`verify` and `audit`, as a table, Markdown, CSV or JSON."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ckptinspect.checks.findings import Finding, Report, Result
from ckptinspect.render.view import View
from ckptinspect.rules import INTEGRITY_RULES, Rule, Severity
from ckptinspect.text import NAMES_IN_A_SENTENCE, format_bytes, plural

if TYPE_CHECKING:
    from ckptinspect.render.screen import Screen

_STYLES = {Severity.ERROR: "bold red", Severity.WARNING: "yellow", Severity.NOTE: "cyan"}
_FIELDS = ("checkpoint", "ok", "rule", "severity", "message", "variables", "fix")
_INDENT = 9
# Every damaged tensor is listed. A missing shard can cost all of them, so there the count must do.
_RULES_THAT_LIST_TENSORS = INTEGRITY_RULES - {Rule.MISSING_SHARD}
# The messages of these name their first few tensors.
_RULES_THAT_NAME_TENSORS = (Rule.DAMAGED_TENSOR, Rule.BAD_ENTRY)


def findings_view(report: Report) -> View:
    def rows() -> Iterator[dict[str, Any]]:
        for result in report.results:
            own = {"checkpoint": result.checkpoint, "ok": result.ok}
            for finding in result.findings:
                yield own | finding._asdict()
            for skip in result.skipped:
                yield own | {"rule": skip.rule, "severity": "skipped", "message": skip.reason}

    def draw(screen: Screen) -> None:
        results = report.results
        if screen.puts_verdict_first:
            # The end of a long report may be left out.
            results = sorted(results, key=lambda result: result.ok)
        for result in results:
            _draw_result(screen, result)
        for entry in report.not_checked:
            screen.say((_label("skipped"), "yellow"), (entry.path, "bold"))
            screen.say(entry.reason, indent=_INDENT)
        if len(report.results) > 1 or report.not_checked:
            failed = sum(1 for result in report.results if not result.ok)
            screen.say()
            summary = f"{plural(len(report.results), 'checkpoint')} checked, {failed:,} failed."
            if report.not_checked:
                summary += f" Not checked: {plural(len(report.not_checked), 'other file')}."
            screen.verdict((summary, "bold"))

    return View(lambda: report, _FIELDS, rows, draw)


def _draw_result(screen: Screen, result: Result) -> None:
    verdict = (_label("ok"), "bold green") if result.ok else (_label("FAILED"), "bold red")
    facts = _facts(result)
    screen.say(verdict, (result.checkpoint, "bold"), (f" ({'; '.join(facts)})" if facts else "", "dim"))
    for finding in result.findings:
        _draw_finding(screen, finding)
    rules_by_reason = defaultdict(list)
    for skip in result.skipped:
        rules_by_reason[skip.reason].append(skip.rule)
    for reason, rules in rules_by_reason.items():
        screen.say((_label("skipped"), "dim"), ", ".join(rules))
        screen.say(reason, indent=_INDENT)


def _label(word: str) -> str:
    return word.ljust(_INDENT)


def _facts(result: Result) -> list[str]:
    counts = Counter(finding.severity for finding in result.findings)
    facts = [plural(counts[severity], severity) for severity in Severity if counts[severity]]
    if result.ignored:
        facts.append(f"{result.ignored} ignored")
    if result.tensors:
        tensors = plural(result.tensors, "tensor")
        if result.bytes_read:
            guard = f"against {result.checksums}" if result.checksums else "with no checksum"
            tensors += f", {format_bytes(result.bytes_read)} read {guard}"
        facts.append(tensors)
    return facts


def _draw_finding(screen: Screen, finding: Finding) -> None:
    screen.say((_label(finding.severity), _STYLES[finding.severity]), (finding.rule, "bold"))
    screen.say(finding.message, indent=_INDENT)
    are_all_named = finding.rule in _RULES_THAT_NAME_TENSORS and len(finding.variables) <= NAMES_IN_A_SENTENCE
    if finding.rule in _RULES_THAT_LIST_TENSORS and not are_all_named:
        for name in finding.variables:
            screen.say(name, indent=_INDENT + 2)
    if finding.fix:
        # A command must stay on one line to be copied.
        screen.say(("Fix: ", "dim"), finding.fix, indent=_INDENT, wrap="ckptinspect " not in finding.fix)
