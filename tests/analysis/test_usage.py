import shutil

import tensorflow as tf

from ckptinspect import du, scan, size
from fixtures.make import tf1_graph, v1
from tests.support import EVERY_FIXTURE, FIXTURES, RUN, copied


def test_every_format_is_found_once(cli_json):
    folders = sorted({FIXTURES / fixture.split("/")[0] for fixture in EVERY_FIXTURE})
    usage = cli_json("du", *folders, RUN)
    assert len(usage["checkpoints"]) == len(EVERY_FIXTURE) + 1 and not usage["notices"]
    assert usage["disk_bytes"] == sum(size(row["checkpoint"]).disk_bytes for row in usage["checkpoints"])


def test_what_stripping_would_free():
    usage = du(RUN)
    assert [row.step for row in usage.checkpoints] == [50, 100]
    assert usage.reclaimable_bytes == size(RUN).sets["optimizer-slot"].bytes + 8


def test_waste_is_pointed_out_and_left_alone(cli, tmp_path):
    folder = copied("run", tmp_path)
    (folder / "model.ckpt-100.data-00001-of-00002").write_bytes(b"old")
    (folder / "model.ckpt-150_temp").mkdir()
    (folder / "model.ckpt-150_temp/part-00000-of-00001.data-00000-of-00001.tempstate1").write_bytes(b"half")
    (folder / "checkpoint").write_text('model_checkpoint_path: "model.ckpt-150"')
    (folder / "model.ckpt-50.index").write_bytes(b"cut")
    (folder / "loop").symlink_to(tmp_path)
    before = sorted(folder.iterdir())
    usage = du(tmp_path)
    assert [(notice.kind, notice.bytes) for notice in usage.notices] == [
        ("orphaned-shard", 3),
        ("unfinished-save", 4),
        ("stale-state", None),
    ]
    assert [bool(row.error) for row in usage.checkpoints] == [True, False]
    assert usage.checkpoints[0].disk_bytes == sum(file.stat().st_size for file in folder.glob("model.ckpt-50.*"))
    assert "no table footer" in cli("du", tmp_path).stdout and sorted(folder.iterdir()) == before


def test_a_growing_meta(tmp_path):
    with tf1_graph(), v1.Session() as session:
        session.run(tf.Variable(1.0).initializer)
        for step in range(3):
            v1.train.Saver().save(session, str(tmp_path / "model"), step)
    assert [notice.kind for notice in du(tmp_path).notices] == ["growing-meta"]


def test_a_link_to_a_checkpoint_is_not_counted_again(tmp_path):
    shutil.copy(FIXTURES / "keras3/model.keras", tmp_path / "epoch-3.keras")
    (tmp_path / "best.keras").symlink_to("epoch-3.keras")
    assert len(du(tmp_path).checkpoints) == 1


def test_no_file_of_any_format_is_counted_twice():
    usage = du(FIXTURES)
    assert {"pytorch", "hf-trainer", "torch-distributed", "orbax", "tflite", "onnx"} <= {
        row.format for row in usage.checkpoints
    }
    files = [
        file.location.path for row in usage.checkpoints if row.format for file in scan(row.checkpoint).source.files
    ]
    assert len(files) == len(set(files))
