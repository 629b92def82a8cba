from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from ckptinspect.api.checking import audit
from ckptinspect.cli import options
from ckptinspect.cli.checking import check, shared_options
from ckptinspect.model.selector import as_list


@click.command("audit")
@options.policy
@click.option("--strict", is_flag=True, help="Also fail on warnings and skipped rules.")
@click.option("--max-bytes", metavar="SIZE", help="The maximum size of the checkpoint, such as 500MB or '1.5 GiB'.")
@click.option("--max-params", metavar="COUNT", help="The maximum number of parameters, such as 125M.")
@click.option(
    "--max-overhead",
    metavar="RATIO",
    help="The maximum ratio of total size to the size needed for inference, such as 1.05.",
)
@options.pairs("--scope-budget", metavar="SCOPE=SIZE", help="The maximum size of one scope, such as encoder=200MB.")
@click.option(
    "--baseline",
    type=options.ANY_PATH,
    metavar="OLD",
    help="An earlier release to compare with: a checkpoint, or its saved `ls --format json` output.",
)
@click.option("--max-growth", metavar="LIMIT", help="The maximum growth since the baseline, such as 5% or 20MB.")
@options.pairs("--scope-growth", metavar="SCOPE=LIMIT", help="The maximum growth of one scope, such as encoder=5%.")
@click.option(
    "--allow-dtype",
    multiple=True,
    metavar="DTYPE",
    help="A dtype that weights may have. Repeatable. Default: any dtype.",
)
@click.option("--require", multiple=True, metavar="GLOB", help="Fail if no variable matches this pattern. Repeatable.")
@click.option("--forbid", multiple=True, metavar="GLOB", help="Fail if a variable matches this pattern. Repeatable.")
@options.pairs("--severity", metavar="RULE=LEVEL", help="Set the severity of a rule. LEVEL is error, warning or note.")
@click.option(
    "--ignore",
    multiple=True,
    metavar="RULE[:GLOB]",
    help="Ignore a rule, either completely or for the names that match GLOB. Repeatable.",
)
@shared_options
def command(
    policy: str | None,
    max_bytes: str | None,
    max_params: str | None,
    max_overhead: str | None,
    scope_budget: options.Pairs,
    baseline: str | None,
    scope_growth: options.Pairs,
    allow_dtype: Sequence[str],
    require: Sequence[str],
    forbid: Sequence[str],
    severity: options.Pairs,
    ignore: Sequence[str],
    **arguments: Any,
) -> None:
    """Check that a checkpoint is ready for release.

    Runs the checks of `verify`, and also checks the values, the size, the graph and any code in the model.
    Options replace the limits in the policy file, and add to its lists. The exit code is 1 if a check fails,
    and 2 if the checkpoint could not be checked.

    \b
    Examples:
      ckptinspect audit export/ --strict --max-bytes 500MB
      ckptinspect audit export/ --baseline last-release.json --max-growth 5%
      ckptinspect audit model.keras --format sarif -o audit.sarif
    """
    from ckptinspect.checks.policy_files import find_policy, settings_in

    file = policy or find_policy(Path.cwd())
    settings = settings_in(file) if file else {}
    for key, limit in (("max-bytes", max_bytes), ("max-params", max_params), ("max-overhead", max_overhead)):
        if limit is not None:
            settings[key] = limit
    if allow_dtype:
        settings["allowed-dtypes"] = [name for names in allow_dtype for name in names.split(",")]
    for key, added in (("require", require), ("forbid", forbid), ("ignore", ignore)):
        settings[key] = [*as_list(settings.get(key, [])), *added]
    for rule, level in severity:
        settings.setdefault("severity", {})[rule] = level
    for scope, size in scope_budget:
        limits = settings.setdefault("scopes", {}).setdefault(scope, {})
        limits.pop("max_bytes", None)  # the file may spell it this way
        limits["max-bytes"] = size
    other_inputs = [path for path in (file, baseline, settings.get("baseline")) if path]
    arguments |= {"baseline": baseline, "scope_growth": dict(scope_growth)}
    check(audit, policy=settings, other_inputs=other_inputs, **arguments)
