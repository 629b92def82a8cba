from pathlib import Path
from typing import Any

import click

from ckptinspect.checks.policy import find_policy, settings_in
from ckptinspect.checks.run import audit
from ckptinspect.cli import options
from ckptinspect.cli.checking import check, shared_options


@click.command("audit")
@options.policy
@click.option("--strict", is_flag=True, help="Fail on warnings and on skipped rules too.")
@click.option("--max-bytes", metavar="SIZE", help="A budget, such as 500MB or '1.5 GiB'.")
@click.option("--max-params", metavar="COUNT", help="A budget, such as 125M.")
@click.option("--max-overhead", metavar="RATIO", help="A budget, such as 1.05.")
@options.pairs("--scope-budget", metavar="SCOPE=SIZE", help="A budget of bytes for one scope.")
@click.option("--allow-dtype", multiple=True, metavar="DTYPE", help="Weights may have only these dtypes.")
@click.option("--require", multiple=True, metavar="GLOB", help="A name that must be there.")
@click.option("--forbid", multiple=True, metavar="GLOB", help="A name that must not be there.")
@options.pairs("--severity", metavar="RULE=LEVEL", help="Make a rule an error, a warning or a note.")
@click.option("--ignore", multiple=True, metavar="RULE[:GLOB]", help="Silence a rule, or silence it for some names.")
@shared_options
def command(policy: str | None, **wanted: Any) -> None:
    """Check that a checkpoint should ship.

    All of `verify`, and rules on values, size, the graph and the code that a model carries. Flags add to the
    policy file. Exits 1 on an error.

    \b
    Examples:
      ckptinspect audit export/ --strict --max-bytes 500MB
      ckptinspect audit model.keras --format sarif -o audit.sarif
    """
    file = policy or find_policy(Path.cwd())
    settings = settings_in(file) if file else {}
    for key in ("max-bytes", "max-params", "max-overhead"):
        if (limit := wanted.pop(key.replace("-", "_"))) is not None:
            settings[key] = limit
    if allowed := wanted.pop("allow_dtype"):
        settings["allowed-dtypes"] = [name for names in allowed for name in names.split(",")]
    for key in ("require", "forbid", "ignore"):
        given = settings.get(key, [])
        settings[key] = [*([given] if isinstance(given, str) else given), *wanted.pop(key)]
    for rule, level in wanted.pop("severity"):
        settings.setdefault("severity", {})[rule] = level
    for scope, size in wanted.pop("scope_budget"):
        limits = settings.setdefault("scopes", {}).setdefault(scope, {})
        limits.pop("max_bytes", None)
        limits["max-bytes"] = size
    check(audit, policy=settings, **wanted)
