"""`verify` and `audit`, as a table, CSV or JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ckptinspect.checks.rules import INTEGRITY, SEVERITIES, Report, Result
from ckptinspect.render.columns import View
from ckptinspect.text import format_bytes, plural

if TYPE_CHECKING:
    from ckptinspect.render.screen import Screen

_STYLES = {"error": "bold red", "warning": "yellow", "note": "cyan"}
_FIELDS = ("checkpoint", "ok", "rule", "severity", "message", "variables", "fix")
_INDENT = 9


def findings_view(report: Report) -> View:
    def rows() -> Iterator[dict[str, Any]]:
        for result in report.results:
            own = {"checkpoint": result.checkpoint, "ok": result.ok}
            yield from (own | finding._asdict() for finding in result.findings)
            yield from (own | {"rule": rule, "severity": "skipped", "message": why} for rule, why in result.skipped)

    def draw(screen: Screen) -> None:
        for result in report.results:
            _draw_result(screen, result)
        if len(report.results) > 1:
            failed = sum(not result.ok for result in report.results)
            screen.say()
            screen.say((f"{plural(len(report.results), 'checkpoint')} checked, {failed:,} failed.", "bold"))

    return View(lambda: report, _FIELDS, rows, draw)


def _draw_result(screen: Screen, result: Result) -> None:
    counts = Counter(finding.severity for finding in result.findings)
    facts = [plural(counts[severity], severity) for severity in SEVERITIES if counts[severity]]
    facts += [f"{result.ignored} ignored"] * bool(result.ignored)
    if result.tensors:
        guard = f"against {result.checksums}" if result.checksums else "with no checksum"
        read = f", {format_bytes(result.bytes_read)} read {guard}" if result.bytes_read else ""
        facts.append(plural(result.tensors, "tensor") + read)
    verdict = ("ok       ", "bold green") if result.ok else ("FAILED   ", "bold red")
    screen.say(verdict, (result.checkpoint, "bold"), (f" ({'; '.join(facts)})" if facts else "", "dim"))
    for finding in result.findings:
        screen.say((f"{finding.severity:<{_INDENT}}", _STYLES[finding.severity]), (finding.rule, "bold"))
        screen.say(finding.message, indent=_INDENT)
        if finding.rule in INTEGRITY and finding.rule != "missing-shard":
            for name in finding.variables:
                if name not in finding.message:
                    screen.say(name, indent=_INDENT + 2)
        if finding.fix:
            screen.say(("Fix: ", "dim"), finding.fix, indent=_INDENT, wrap=not finding.fix.startswith("ckptinspect "))
    by_reason: dict[str, list[str]] = {}
    for rule, reason in result.skipped:
        by_reason.setdefault(reason, []).append(rule)
    for reason, rules in by_reason.items():
        screen.say((f"{'skipped':<{_INDENT}}", "dim"), ", ".join(rules))
        screen.say(reason, indent=_INDENT)
