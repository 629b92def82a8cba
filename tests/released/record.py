"""Write the stored files, the results and the interface. `make.py` runs this with the release on the path."""

import contextlib
import json
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from safetensors.numpy import save_file

import ckptinspect
from ckptinspect.cli.main import cli as commands  # where the release has it, wherever it is today
from tests.promises import stored_files
from tests.promises.command_lines import COMMAND_LINES, run_command_line
from tests.promises.comparison import as_data
from tests.promises.interface import find_interface
from tests.promises.python_calls import PYTHON_CALLS, run_python_call, tensor_digests
from tests.promises.workspace import RELEASED, STORED, fill_workspace, working_in
from tests.support import FIXTURES, ROOT, noise


def output_of(command: str) -> str:
    result = CliRunner().invoke(commands, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == 0, f"{command}: {result.output}"
    return result.stdout


def write(path: str, content: bytes) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)


def write_inputs() -> None:
    Path("stored/inputs").mkdir(parents=True)
    weights = {"dense/kernel": noise(4, 3), "dense/bias": noise(3), "norm/moving_mean": noise(3, seed=1)}
    save_file(weights, "stored/inputs/weights.safetensors")
    np.savez("stored/inputs/weights.npz", **weights)
    np.save("stored/inputs/kernel.npy", noise(4, 3))
    np.savez("stored/inputs/non-finite.npz", kernel=np.array([[1, np.nan], [np.inf, 2]], np.float32))
    dotted = {"model.layers.0.weight": noise(4, 3), "model.layers.1.weight": noise(3, 2)}
    save_file(dotted, "stored/inputs/dotted-weights.safetensors")
    dotted["model.layers.0.weight.exp_avg"] = noise(4, 3, seed=1)
    dotted["model.layers.0.weight.exp_avg_sq"] = noise(4, 3, seed=2) ** 2
    dotted["model.norm.running_mean"] = noise(2)
    save_file(dotted, "stored/inputs/dotted.safetensors")
    accented = {"modèle/kernel": np.ones((8, 8), np.float32), "cœur/kernel": noise(4, 3).astype(np.float64)}
    save_file(accented, "stored/inputs/accented.safetensors")


def write_stored_files() -> None:
    write_inputs()
    for name, command in stored_files.WRITTEN.items():
        output_of(f"{command} -o stored/written/{name}")
    for name, path in stored_files.LISTINGS.items():
        for ending in ("json", "csv"):
            output_of(f"ls {path} --format {ending} -o stored/listings/{name}.{ending}")
    output_of("ls stored/inputs/dotted.safetensors --format json -o stored/listings/dotted.json")
    for name, text in stored_files.POLICY_SPELLINGS.items():
        write(f"stored/policies/{name}", text.encode())
    texts = {
        "policy.toml": stored_files.POLICY,
        "short-policy.toml": stored_files.SHORT_POLICY,
        "listing.json": Path("stored/listings/accented.json").read_text("utf-8"),
        "listing.csv": Path("stored/listings/accented.csv").read_text("utf-8"),
    }
    for encoding, encode in stored_files.ENCODINGS.items():
        for name, text in texts.items():
            write(f"stored/encodings/{encoding}/{name}", encode(text))


def save_json(name: str, entries: dict) -> None:
    """One entry to a line, so that a diff shows which of them changed."""
    lines = [f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in entries.items()]
    (RELEASED / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def record_results(workspace: Path) -> None:
    command_lines = {}
    for line in COMMAND_LINES:
        with working_in(workspace):
            command_lines[line] = run_command_line(commands, line)
    save_json("command_lines.json", command_lines)

    python_calls = {}
    for name in PYTHON_CALLS:
        with working_in(workspace):
            python_calls[name] = run_python_call(name)
    save_json("python_calls.json", python_calls)

    with working_in(workspace):
        save_json("tensors.json", {name: tensor_digests(f"stored/written/{name}") for name in stored_files.WRITTEN})
        report = ckptinspect.audit("stored/inputs/accented.safetensors", policy="stored/encodings/utf-8/policy.toml")
        save_json("policy_audit.json", as_data(report))

    interface = find_interface(commands, workspace).as_data()
    (RELEASED / "interface.json").write_text(json.dumps(interface, indent=1) + "\n")


def main() -> None:
    if Path(ckptinspect.__file__).is_relative_to(ROOT):
        sys.exit("This is today's code, not the release. Run tests/released/make.py.")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(FIXTURES, "fixtures")
        write_stored_files()
        shutil.rmtree(STORED, ignore_errors=True)
        shutil.copytree("stored", STORED)
    with tempfile.TemporaryDirectory() as folder:
        record_results(fill_workspace(Path(folder)))


if __name__ == "__main__":
    main()
