import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ckptinspect import CkptError, diff, export, load_checkpoint, scan, strip, verify
from tests.support import FIXTURES, RUN, copied, flip, process, shard_of

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")
OUTPUTS = {
    "run": "out",
    "keras2/saved_model": "out",
    "keras3/model.keras": "out.keras",
    "keras3/sharded.weights.json": "out.weights.json",
}
# Runs a command, and sends itself a signal at the Nth call that makes or moves a file.
SABOTEUR = """
import os, sys
from ckptinspect.cli.main import main
number, calls = int(sys.argv.pop(1)), [int(sys.argv.pop(1))]
def watch(event, arguments):
    if event == "os.rename" or (event == "open" and "w" in str(arguments[1]) and "partial" in str(arguments[0])):
        calls[0] -= 1
        if calls[0] == 0:
            os.kill(os.getpid(), number)
sys.addaudithook(watch)
main()
"""


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    "spelling", ["run/model.ckpt-100", "run/../run/model.ckpt-100.index", "link/model.ckpt-100", "run", "hard"]
)
def test_the_input_is_never_written_to(tmp_path, spelling):
    folder = copied("run", tmp_path)
    (tmp_path / "link").symlink_to(folder)
    os.link(shard_of(folder / "model.ckpt-100"), shard_of(tmp_path / "hard"))
    before = snapshot(folder)
    with pytest.raises(CkptError, match="would replace the input"):
        strip(folder, tmp_path / spelling, force=True)
    assert snapshot(folder) == before


@pytest.mark.parametrize("command", ["ls", "size", "verify", "audit", "report", "graph", "du"])
def test_no_printed_result_replaces_an_input(cli, tmp_path, command):
    meta = copied("run", tmp_path) / "model.ckpt-100.meta"
    assert "would replace the input" in cli(command, meta.parent, "-o", meta, "--force", code=2).stderr


def test_nothing_is_replaced_without_force_and_no_folder_of_other_things_ever(tmp_path):
    export(RUN, tmp_path / "a.npz")
    with pytest.raises(CkptError, match="`force=True`"):
        export(RUN, tmp_path / "a.npz")
    export(RUN, tmp_path / "a.npz", force=True)
    (tmp_path / "a.npz").rename(tmp_path / "training_data.npy")
    for write in (lambda: export(RUN, tmp_path, force=True), lambda: strip(FIXTURES / "lookup", tmp_path, force=True)):
        with pytest.raises(CkptError, match="contains other files"):
            write()


@pytest.mark.parametrize("fixture", ["run", "v1_format", "keras3/model.keras"])
def test_damage_never_gets_a_fresh_checksum(tmp_path, fixture):
    path = copied(fixture, tmp_path)
    checkpoint = scan(path)
    weight = checkpoint.get_tensor(checkpoint.select(roles=["trainable"])[-1].name).tobytes()
    for file in checkpoint.source.files:
        if weight in (data := Path(file.location.path).read_bytes()):
            flip(file.location.path, data.index(weight))
    for write in (lambda: strip(path, f"{tmp_path}/out/"), lambda: export(path, tmp_path / "out/a.npz")):
        with pytest.raises(CkptError, match=r"checksum|CRC"):
            write()
    assert not snapshot(tmp_path / "out")


@posix
@pytest.mark.parametrize("fixture", OUTPUTS)
def test_a_full_disk_leaves_the_earlier_output_whole(tmp_path, fixture):
    import resource

    out = strip(FIXTURES / fixture, tmp_path / OUTPUTS[fixture]).out
    before = snapshot(tmp_path)
    done = process(
        "strip",
        FIXTURES / fixture,
        "-o",
        out,
        "--force",
        text=True,
        env={"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "cannot be written" in done.stderr
    assert snapshot(tmp_path) == before


@posix
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGKILL", None)])
def test_a_stop_at_any_point_leaves_the_earlier_output_or_none(tmp_path, stop):
    earlier, later = RUN / "model.ckpt-50", RUN / "model.ckpt-100"
    for call in range(1, 30):
        out = strip(earlier, tmp_path / str(call) / "out").out
        command = [sys.executable, "-c", SABOTEUR, str(int(stop)), str(call), "strip", later, "-o", out, "--force"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert "Traceback" not in done.stderr
        if done.returncode == 0:
            break
        try:
            load_checkpoint(out)
        except CkptError:
            assert stop == signal.SIGKILL
        else:
            assert verify(out).ok and diff(earlier, out, values=True, sets=["inference"]).equal
        assert stop == signal.SIGKILL or not list(Path(out).parent.glob(".*"))
    assert call > 6 and diff(later, out, values=True, sets=["inference"]).equal
