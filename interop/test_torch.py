"""Our stripped copies of PyTorch checkpoints, opened by PyTorch and Lightning."""

import argparse
import collections
import copy
import json
import pickle
import sys
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from torch import nn

from ckptinspect import CkptError, strip, verify

sys.path.insert(0, str(Path(__file__).parent))
from write_torch import Net, bytes_of, kinds, tensors_in, trained, views

pytestmark = pytest.mark.filterwarnings("ignore")
FIXTURES = Path(__file__).parent.parent / "fixtures/torch"
both_containers = pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])


@pytest.fixture
def stripped(tmp_path):
    """Saves a value, and returns the path of its copy."""

    def run(value, is_zip=True, protocol=2, **options):
        torch.save(value, tmp_path / "in.pt", _use_new_zipfile_serialization=is_zip, pickle_protocol=protocol)
        out = strip(tmp_path / "in.pt", tmp_path / "out.pt", force=True, **options).out
        assert verify(out).ok
        return out

    return run


def assert_same_tensors(loaded, expected):
    loaded, expected = dict(tensors_in(loaded)), dict(tensors_in(expected))
    assert list(loaded) == list(expected)
    for name, tensor in expected.items():
        other = loaded[name]
        assert (type(other), other.dtype, other.shape) == (type(tensor), tensor.dtype, tensor.shape), name
        if tensor.layout != torch.strided:
            assert torch.equal(other.to_dense(), tensor.to_dense())
        elif not tensor.is_meta:
            assert (other.stride(), other.storage_offset()) == (tensor.stride(), tensor.storage_offset()), name
            assert bytes_of(other) == bytes_of(tensor), name


def address(tensor):
    return tensor.untyped_storage().data_ptr()


@both_containers
def test_a_training_dict_loses_only_its_optimizer(stripped, is_zip):
    model = Net()
    model.head.weight = model.embed.weight
    saved = trained(model) | {"name": "größe", "sizes": (1, 2**70, -3.5, None, True), "tags": {"a"}, "raw": b"\xff"}
    loaded = torch.load(stripped(saved, is_zip), weights_only=True)
    del saved["optimizer"]
    assert_same_tensors(loaded, saved)
    assert list(loaded) == list(saved)
    assert all(loaded[key] == saved[key] for key in saved if key != "model")
    assert loaded["model"]._metadata == saved["model"]._metadata
    assert address(loaded["model"]["head.weight"]) == address(loaded["model"]["embed.weight"])
    Net().load_state_dict(loaded["model"])


@pytest.mark.parametrize("calculate", [False, True])
def test_a_copy_can_be_mapped(stripped, calculate):
    saved = trained(Net())
    out = stripped(saved, exclude="model/embed.weight")
    with torch.utils.serialization.config.patch({"load.calculate_storage_offsets": calculate}):
        loaded = torch.load(out, mmap=True)
    del saved["optimizer"], saved["model"]["embed.weight"]
    assert_same_tensors(loaded, saved)
    assert all(address(tensor) % 64 == 0 for _, tensor in tensors_in(loaded))


@both_containers
def test_views_stay_views(stripped, is_zip):
    saved = views()
    loaded = torch.load(stripped(saved, is_zip), weights_only=True)
    assert_same_tensors(loaded, saved)
    assert len({address(loaded[name]) for name in ("grid", "tied", "transposed", "columns", "scalar")}) == 1


def test_every_kind_of_tensor_survives(stripped):
    saved = kinds()
    loaded = torch.load(stripped(saved), weights_only=False)
    assert_same_tensors(loaded, saved)
    assert loaded["tagged"].note == loaded["marked"].note == "kept"
    assert torch.equal(loaded["per_channel"].dequantize(), saved["per_channel"].dequantize())


@both_containers
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_whole_objects(stripped, is_zip, protocol):
    model = Net()
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.arange(6)).sum().backward()
    optimizer.step()
    others = [argparse.Namespace(rate=0.5), collections.Counter("aab"), frozenset([1]), Path("a"), bytearray(b"b")]
    saved = {"model": model, "optimizer": optimizer, "others": others, "array": np.arange(6.0)}
    saved["scheduler"] = torch.optim.lr_scheduler.StepLR(optimizer, 3)
    loaded = torch.load(stripped(saved, is_zip, protocol), weights_only=False)
    assert "optimizer" not in loaded and loaded["scheduler"].optimizer is None
    assert loaded["others"] == others and (loaded["array"] == saved["array"]).all()
    assert torch.equal(loaded["model"].eval()(torch.arange(6)), model.eval()(torch.arange(6)))


def test_a_part_of_an_optimizer_does_not_load(stripped):
    loaded = torch.load(stripped(trained(Net()), keep="optimizer/state/0/*"))
    with pytest.raises(KeyError):
        torch.optim.Adam(Net().parameters()).load_state_dict(loaded["optimizer"])


def test_rename_takes_off_a_wrappers_prefix(stripped):
    model = Net()
    loaded = torch.load(stripped(nn.DataParallel(model).state_dict(), rename="module.="))
    Net().load_state_dict(loaded)
    assert loaded._metadata["body.1"] == model.state_dict()._metadata["body.1"]


@pytest.mark.parametrize("is_whole", [False, True], ids=["state dicts", "modules"])
def test_averages_take_their_weights_place(stripped, is_whole):
    model = Net()
    model.head.weight = model.embed.weight
    saved = trained(model)
    average = copy.deepcopy(model)
    for tensor in (*average.parameters(), average.scale):
        tensor.data *= 0.9
    saved["ema"] = average.state_dict()
    if is_whole:
        saved |= {"model": model, "ema": average}
    loaded = torch.load(stripped(saved, ema="use"), weights_only=not is_whole)
    assert "ema" not in loaded
    assert_same_tensors(loaded["model"], average)
    assert "ema" not in torch.load(stripped(saved, ema="drop"), weights_only=not is_whole)
    assert_same_tensors(torch.load(stripped(saved), weights_only=not is_whole)["ema"], average)


def test_an_averaged_model_goes_with_its_counters(stripped):
    model = Net()
    saved = trained(model)
    average = torch.optim.swa_utils.AveragedModel(model)
    average.update_parameters(model)
    assert list(torch.load(stripped(saved | {"ema": average.state_dict()}, ema="use"))) == ["epoch", "model", "loss"]


def test_shards(tmp_path):
    original = FIXTURES / "sharded/pytorch_model.bin.index.json"
    out = Path(strip(original, tmp_path / "copy", exclude="head.*").out)

    def load(index):
        files = json.loads(index.read_text())["weight_map"]
        return {name: torch.load(index.parent / file)[name] for name, file in files.items()}

    assert_same_tensors(load(out), {name: tensor for name, tensor in load(original).items() if name != "head.weight"})


class Regressor(lightning.LightningModule):
    def __init__(self, width):
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential(nn.Linear(3, width), nn.Linear(width, 1))

    def training_step(self, batch):
        return self.layers(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def test_lightning_loads_the_model_and_refuses_to_resume(tmp_path):
    def trainer():
        return lightning.Trainer(max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False)

    model, batches, first = Regressor(5), torch.utils.data.DataLoader(torch.randn(4, 3)), trainer()
    first.fit(model, batches)
    first.save_checkpoint(tmp_path / "last.ckpt")
    out = strip(tmp_path / "last.ckpt", tmp_path / "small.ckpt").out
    assert_same_tensors(Regressor.load_from_checkpoint(out), model)
    with pytest.raises(KeyError, match="contains only the model"):
        trainer().fit(Regressor(5), batches, ckpt_path=out)


def set_value(target, value):
    target.value = value


class WithStateSetter:
    def __reduce__(self):
        return WithStateSetter, (), 7, None, None, set_value


def test_a_pickle_that_cannot_be_written_again_is_refused(stripped):
    assert pickle.loads(pickle.dumps(WithStateSetter())).value == 7
    with pytest.raises(CkptError, match="cannot rewrite"):
        stripped({"weight": torch.ones(2), "odd": WithStateSetter()})
