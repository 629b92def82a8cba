import pytest

from ckptinspect import CkptError, audit
from ckptinspect.checks.policy_files import policy_of
from tests.support import RUN

POLICY = """\
max-bytes = "500MB"
strict = true
ignore = ["optimizer-state:fc1/*"]

[scopes.fc1]
max-params = "1k"

[severity]
training-switch = "error"
"""


def found(document):
    return {finding["rule"]: finding for finding in document["results"][0]["findings"]}


@pytest.mark.parametrize(
    "content",
    [
        POLICY.replace("\n", "\r\n").encode("utf-8-sig"),
        POLICY.encode("utf-16"),
        POLICY.replace("500MB", "500 mb").replace("max-bytes", "max_bytes").encode(),
        ("[tool.ckptinspect]\n" + POLICY.replace("\n[", "\n[tool.ckptinspect.")).encode(),
    ],
)
def test_a_policy_as_people_save_it(tmp_path, content):
    (tmp_path / "clean.toml").write_text(POLICY)
    (tmp_path / "saved.toml").write_bytes(content)
    assert policy_of(tmp_path / "saved.toml") == policy_of(tmp_path / "clean.toml")


@pytest.mark.parametrize("name", ["ckptinspect.toml", "pyproject.toml"])
def test_the_nearest_policy_applies_and_flags_add_to_it(cli_json, tmp_path, monkeypatch, name):
    text = POLICY if name[0] == "c" else "[tool.ckptinspect]\n" + POLICY.replace("\n[", "\n[tool.ckptinspect.")
    (tmp_path / name).write_text(text)
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    findings = found(cli_json("audit", RUN, "--forbid", "global_step", code=1))
    assert findings.keys() == {"budget", "forbidden-name", "training-switch", "optimizer-state"}
    assert findings["training-switch"]["severity"] == "error"
    assert not [name for name in findings["optimizer-state"]["variables"] if name.startswith("fc1/")]


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ([], 0),
        (["--strict"], 1),
        (["--strict", "--ignore", "optimizer-state"], 0),
        (["--severity", "optimizer-state=error"], 1),
        (["--max-bytes", "0.1 MiB"], 1),
        (["--max-bytes", "1MB", "--max-params", "13k", "--max-overhead", "3"], 1),
        (["--max-bytes", "1MB", "--max-params", "14k", "--max-overhead", "3"], 0),
        (["--forbid", "head"], 1),
        (["--scope-budget", "head=3kB"], 1),
        (["--scope-budget", "haed=3GB"], 1),
        (["--allow-dtype", "float16,float32", "--require", "head/*"], 0),
    ],
)
def test_flags(cli_json, flags, code):
    assert cli_json("audit", RUN, *flags, code=code)["ok"] is (code == 0)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"max-byts": 1}, "Did you mean max-bytes"),
        ({"scopes": {"a": {"max-parms": 1}}}, "Did you mean max-params"),
        ({"ignore": ["optimiser-state"]}, "Did you mean optimizer-state"),
        ({"severity": {"budget": "warn"}}, "Did you mean warning"),
        ({"allowed-dtypes": ["flaot32"]}, "Did you mean float32"),
        ({"max-bytes": "lots"}, "not a size"),
        ({"max-bytes": -1}, "not a size"),
        ({"max-overhead": "nan"}, "not a ratio"),
        ({"allowed-dtypes": []}, "is empty"),
        ({"max-params": 1.5}, "needs a unit"),
        ({"strict": "no"}, "true or false"),
        ({"require": [1]}, "list of strings"),
    ],
)
def test_a_typo_cannot_pass_a_build(policy, message):
    with pytest.raises(CkptError, match=message):
        audit(RUN, policy=policy)


@pytest.mark.parametrize("table", ["tool.ckptinpsect", "tool.cpktinspect", "tool.ckpt-inspect", "ckptinspect"])
def test_a_misspelt_table_cannot_pass_a_build(cli, tmp_path, monkeypatch, table):
    (tmp_path / "pyproject.toml").write_text(f'[project]\nname = "model"\n[{table}]\nmax-bytes = "1B"\n')
    monkeypatch.chdir(tmp_path)
    assert "Did you mean [tool.ckptinspect]" in cli("audit", RUN, code=2).stderr


def test_an_ignore_takes_a_scope():
    policy = {"forbid": ["head", "fc1"], "ignore": ["forbidden-name:head"]}
    finding = audit(RUN, policy=policy).results[0].findings[0]
    assert {name.partition("/")[0] for name in finding.variables} == {"fc1"}
