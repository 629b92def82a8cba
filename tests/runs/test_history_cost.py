"""What `history` reads and holds, and that it works on every format."""

import shutil
import tracemalloc
from collections import Counter

import pytest
from safetensors.numpy import save_file

from ckptinspect import verify
from ckptinspect.api.history import history
from ckptinspect.runs import history_reading
from ckptinspect.storage.location import LocalPath
from tests.support import FIXTURES, flip, noise


@pytest.mark.parametrize(("most_open", "most_reads"), [(1, 2), (2, 2), (24, 1)])
def test_each_checkpoint_is_read_at_most_twice(tmp_path, monkeypatch, most_open, most_reads):
    size = 1 << 21
    for step in range(5):
        save_file({"w": noise(size // 4, seed=step)}, tmp_path / f"step_{step}.safetensors")
    read = Counter()
    stream = LocalPath.stream

    def counted(self, *arguments, **options):
        for chunk in stream(self, *arguments, **options):
            read[self.name] += len(chunk)
            yield chunk

    monkeypatch.setattr(LocalPath, "stream", counted)
    monkeypatch.setattr(history_reading, "MOST_OPEN", most_open)
    calls = []
    history(tmp_path, progress=lambda done, total: calls.append((done, total)))
    assert len(read) == 5
    assert min(read.values()) >= size
    assert max(read.values()) <= most_reads * size * 1.05
    assert calls == sorted(calls)
    assert calls[0][0] < calls[-1][0] == calls[-1][1]


def test_memory_does_not_grow_with_a_tensor(tmp_path):
    save_file({"w": noise(8 << 20)}, tmp_path / "step_1.safetensors")
    shutil.copy(tmp_path / "step_1.safetensors", tmp_path / "step_2.safetensors")
    history(tmp_path)
    tracemalloc.start()
    history(tmp_path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 12 << 20


@pytest.mark.parametrize("fixture", ["keras3/model.keras", "keras3/model.weights.h5", "keras2/model.h5"])
def test_keras_files(tmp_path, fixture):
    files = [tmp_path / f"epoch_{step}.{fixture.partition('.')[2]}" for step in (1, 2, 3)]
    for file in files:
        shutil.copy(FIXTURES / fixture, file)
    flip(files[2], files[2].stat().st_size // 2)
    found = history(tmp_path)
    assert found.steps[1].moved == 0
    assert found.steps[1].weight_norm > 0
    assert [step.status == "damaged" for step in found.steps] == [not verify(file, files[0]) for file in files]
