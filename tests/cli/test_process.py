"""The command as a process: what it imports, and how it meets pipes, locales and a missing TensorFlow."""

import os
import shutil
import subprocess
import sys

import pytest

from ckptinspect import freeze
from tests.support import COMMAND, FIXTURES, ROOT, RUN, copied, noise, process, save

HEAVY = {"tensorflow", "pandas", "numpy", "h5py", "fsspec"}
WITHOUT_TENSORFLOW = "import sys; sys.modules['tensorflow'] = None; from ckptinspect.cli.main import main; main()"


@pytest.mark.parametrize(
    ("arguments", "allowed"),
    [
        (["ls"], set()),
        (["ls", "--format", "json"], set()),
        (["size", "--by-scope"], set()),
        (["size", "--format", "csv"], {"pandas", "numpy"}),
        (["graph"], set()),
        (["verify"], set()),
        (["audit"], {"numpy"}),
    ],
)
def test_only_what_is_asked_for_is_imported(arguments, allowed):
    done = process(*arguments, RUN, text=True, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0
    assert {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()} & HEAVY == allowed


def test_without_tensorflow_only_three_things_need_it(tmp_path):
    graph = freeze(FIXTURES / "averaged", tmp_path / "a.pb").out

    def call(*arguments):
        return subprocess.run(
            [sys.executable, "-c", WITHOUT_TENSORFLOW, *arguments], capture_output=True, text=True, cwd=tmp_path
        )

    for arguments in (
        ["--help"],
        ["show", RUN, "*"],
        ["du", FIXTURES],
        ["diff", RUN, RUN, "--values"],
        ["audit", FIXTURES / "lookup"],
        ["estimate", RUN],
        ["report", RUN, "-o", "r.html"],
        ["strip", FIXTURES / "lookup", "-o", "s"],
        ["export", RUN, "-o", "e.npz"],
        ["merge", graph, f"b={graph}", "-o", "m.pb"],
    ):
        assert call(*arguments).returncode == 0, arguments
    for arguments in (["run", RUN], ["freeze", RUN, "-o", "b.pb"], ["ls", RUN, "--engine", "tensorflow"]):
        done = call(*arguments)
        assert done.returncode == 2 and "pip install tensorflow" in done.stderr


@pytest.mark.parametrize("form", ["table", "csv", "json"])
@pytest.mark.parametrize(("arguments", "code"), [(["ls", RUN], 0), (["audit", RUN, "--strict"], 1)])
def test_a_closed_pipe_is_quiet_and_keeps_the_verdict(arguments, code, form):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, *arguments, "--format", form], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (code, b"")


@pytest.mark.parametrize(
    "env", [{"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}, {"PYTHONIOENCODING": "cp1252"}]
)
def test_a_locale_without_unicode(tmp_path, env):
    prefix = save(tmp_path / "model", {"层/w": noise(2), "层/b": noise(1)})
    for arguments in (["ls", "--tree"], ["size", "--by-scope"]):
        done = process(*arguments, prefix, env=env)
        assert (done.returncode, done.stderr) == (0, b"") and b"\\u5c42" in done.stdout and b"\\u25" not in done.stdout
    assert "层/w".encode() in process("ls", prefix, "--format", "csv", env=env).stdout


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_a_read_only_folder_and_an_unreadable_file(tmp_path):
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("permissions do not bind root")
    # Root keeps its identity, and gives up only its right to ignore permissions.
    as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    folder = copied("run", tmp_path)
    folder.chmod(0o555)
    (folder / "model.ckpt-50.index").chmod(0)
    runs = [["audit", folder], ["strip", folder, "-o", folder / "small"], ["ls", folder, "--step", "50"]]
    done = [subprocess.run([*as_user, *COMMAND, *arguments], capture_output=True, text=True) for arguments in runs]
    folder.chmod(0o755)
    assert [result.returncode for result in done] == [0, 2, 2]
    assert "Permission denied" in done[1].stderr and "permission denied" in done[2].stderr


def test_shell_completion():
    env = {"_CKPTINSPECT_COMPLETE": "bash_complete", "COMP_WORDS": "ckptinspect size --by sh", "COMP_CWORD": "3"}
    assert process(env=env, text=True).stdout.split() == ["plain,shard"]
    assert "complete " in process(env={"_CKPTINSPECT_COMPLETE": "bash_source"}, text=True).stdout


def test_the_wheel_runs_outside_the_checkout_without_tensorflow(tmp_path):
    """The recipe for a slim image, from the manual."""
    from uv import find_uv_bin

    recipe = next(
        line for line in (ROOT / "docs/ci.md").read_text().splitlines() if line.startswith("pip install charset")
    )
    source = tmp_path / "source"
    shutil.copytree(ROOT / "ckptinspect", source / "ckptinspect")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    install = ["pip", "install", "--quiet", "--python", tmp_path / "env"]
    for arguments in (
        ["venv", "--quiet", "--python", sys.executable, tmp_path / "env"],
        [*install, *recipe.split()[2:]],
        [*install, "--no-deps", source],
    ):
        subprocess.run([find_uv_bin(), *arguments], check=True, cwd=tmp_path)
    program = shutil.which("ckptinspect", path=tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin"))
    for arguments in (["size", "--by-scope", RUN], ["report", FIXTURES / "keras3/model.keras", "-o", "a.html"]):
        assert subprocess.run([program, *arguments], cwd=tmp_path, capture_output=True).returncode == 0
    assert list((tmp_path / "env").rglob("ckptinspect/schemas/ls.json")) and list(
        (tmp_path / "env").rglob("ckptinspect/py.typed")
    )
