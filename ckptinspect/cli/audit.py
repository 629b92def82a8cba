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
@click.option("--strict", is_flag=True, help="Fail on warnings and on skipped rules too.")
@click.option("--max-bytes", metavar="SIZE", help="The most that it may take on disk, such as 500MB or '1.5 GiB'.")
@click.option("--max-params", metavar="COUNT", help="The most parameters that it may have, such as 125M.")
@click.option(
    "--max-overhead", metavar="RATIO", help="The most that it may hold for each byte of weights, such as 1.05."
)
@options.pairs("--scope-budget", metavar="SCOPE=SIZE", help="The most that one scope may take.")
@click.option(
    "--baseline", type=options.ANY_PATH, metavar="OLD", help="Compare with this release, or its `ls --format json`."
)
@click.option("--max-growth", metavar="LIMIT", help="The most that it may grow from the baseline, such as 5% or 20MB.")
@options.pairs("--scope-growth", metavar="SCOPE=LIMIT", help="The most that one scope may grow.")
@click.option("--allow-dtype", multiple=True, metavar="DTYPE", help="Weights may have only these dtypes.")
@click.option("--require", multiple=True, metavar="GLOB", help="A name that must be there.")
@click.option("--forbid", multiple=True, metavar="GLOB", help="A name that must not be there.")
@options.pairs("--severity", metavar="RULE=LEVEL", help="Make a rule an error, a warning or a note.")
@click.option("--ignore", multiple=True, metavar="RULE[:GLOB]", help="Silence a rule, or silence it for some names.")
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
    """Check that a checkpoint should ship.

    All of `verify`, and rules on values, size, the graph and the code that a model carries. Flags add to the
    policy file. Exits 1 on an error.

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
