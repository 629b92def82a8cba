"""Means of PyTorch checkpoints and of a Trainer's steps, in the real loaders."""

import pytest
import torch
import transformers

from ckptinspect import CkptError, average, strip


def mean_of(tensors):
    return torch.stack([tensor.double() for tensor in tensors]).mean(0).to(tensors[0].dtype)


def state(seed):
    torch.manual_seed(seed)
    embedding, fused = torch.randn(7, 4), torch.randn(6, 4)
    return {
        "embed.weight": embedding,
        "head.weight": embedding,
        "q.weight": fused[:3],
        "k.weight": fused[3:].T,
        "columns.weight": fused[:, ::2],
        "half.weight": torch.randn(5, 5).bfloat16(),
        **torch.nn.BatchNorm1d(3).state_dict(prefix="bn."),
        "bn.num_batches_tracked": torch.tensor(seed),
    }


@pytest.mark.parametrize("zipped", [True, False])
def test_ties_and_views_survive(tmp_path, zipped):
    states = [state(seed) for seed in range(3)]
    for step, weights in enumerate(states):
        torch.save({"model": weights, "epoch": step}, tmp_path / f"{step}.pt", _use_new_zipfile_serialization=zipped)
    loaded = torch.load(average(tmp_path, tmp_path / "mean.pt", last=3).out)
    assert loaded["epoch"] == 2
    weights = loaded["model"]
    for name, last in states[-1].items():
        assert torch.equal(weights[name], mean_of([one[name] for one in states]) if last.is_floating_point() else last)
        assert weights[name].stride() == last.stride()
    assert weights["embed.weight"].data_ptr() == weights["head.weight"].data_ptr()


def test_weights_that_only_the_last_checkpoint_ties_are_refused(tmp_path):
    torch.save({**state(0), "head.weight": torch.randn(7, 4)}, tmp_path / "a.pt")
    torch.save(state(1), tmp_path / "b.pt")
    with pytest.raises(CkptError, match="are tied"):
        average([tmp_path / "a.pt", tmp_path / "b.pt"], tmp_path / "mean.pt")


def test_strip_warns_of_nan(tmp_path):
    torch.save({**state(0), "bad.weight": torch.full((2, 2), torch.nan).bfloat16()}, tmp_path / "a.pt")
    assert "NaN in bad.weight." in strip(tmp_path / "a.pt", tmp_path / "b.pt").warnings[-1]


@pytest.mark.parametrize("as_pickle", [False, True])
def test_the_steps_of_a_trainer(tmp_path, as_pickle):
    config = transformers.GPT2Config(vocab_size=20, n_embd=8, n_layer=1, n_head=2, n_positions=8)
    arguments = transformers.TrainingArguments(
        str(tmp_path / "run"), max_steps=3, save_steps=1, learning_rate=0.01, report_to=[], use_cpu=True
    )
    data = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 8
    transformers.Trainer(transformers.GPT2LMHeadModel(config), arguments, train_dataset=data).train()
    load = transformers.GPT2LMHeadModel.from_pretrained
    folders = [tmp_path / "run" / f"checkpoint-{step}" for step in (2, 3)]
    states = [{name: value.clone() for name, value in load(folder).state_dict().items()} for folder in folders]
    if as_pickle:
        for folder, weights in zip(folders, states, strict=True):
            torch.save(weights, folder / "pytorch_model.bin")
            (folder / "model.safetensors").unlink()
    average(tmp_path / "run", tmp_path / "mean", last=2)
    assert not (tmp_path / "mean" / "optimizer.pt").exists()
    for name, value in load(tmp_path / "mean").state_dict().items():
        assert torch.equal(value, mean_of([weights[name] for weights in states]))
