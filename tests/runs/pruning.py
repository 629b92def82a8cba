"""Runs for the tests of `prune`, made of copies of the fixtures."""

import shutil

from tests.support import FIXTURES

KINDS = ["bundle", "keras", "torch", "trainer"]
_COPIES = {
    "keras": ("keras3/model.keras", "epoch_{}.keras"),
    "torch": ("torch/training.pt", "epoch=0-step={}.ckpt"),
    "step_folder": ("torch/training.pt", "step-{}/model.pt"),
    "trainer": ("huggingface/llama", "checkpoint-{}"),
    "orbax": ("orbax/run/run_009", "{}"),
    "saved_model": ("keras2/saved_model", "{}"),
}


def make_run(kind, folder, count):
    """Steps 1 to `count`. Returns their names."""
    folder.mkdir(exist_ok=True)
    return [_add_step(kind, folder, step) for step in range(1, count + 1)]


def _add_step(kind, folder, step):
    if kind == "bundle":
        for file in (FIXTURES / "run").glob("model.ckpt-100.*"):
            shutil.copy(file, folder / file.name.replace("-100", f"-{step}"))
        listed = [f'all_model_checkpoint_paths: "model.ckpt-{number}"\n' for number in range(1, step + 1)]
        (folder / "checkpoint").write_text(f'model_checkpoint_path: "model.ckpt-{step}"\n' + "".join(listed))
        return f"model.ckpt-{step}"
    if kind == "keras_shards":
        for file in (FIXTURES / "keras3").glob("sharded*"):
            content = file.read_bytes()
            if file.suffix == ".json":
                content = content.replace(b"sharded", b"epoch_%d" % step)
            (folder / file.name.replace("sharded", f"epoch_{step}")).write_bytes(content)
        return f"epoch_{step}.weights.json"
    fixture, pattern = _COPIES[kind]
    copy = folder / pattern.format(step)
    copy.parent.mkdir(exist_ok=True)
    (shutil.copytree if (FIXTURES / fixture).is_dir() else shutil.copy)(FIXTURES / fixture, copy)
    return pattern.format(step)


def snapshot(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def total_bytes(files):
    return sum(map(len, files.values()))
