"""The frameworks carry on in a run that `prune` has thinned."""

import os

import numpy as np

import ckptinspect


def test_orbax_carries_on(tmp_path):
    import orbax.checkpoint as ocp

    def save(manager, step):
        state = ocp.args.StandardSave({"params": {"w": np.full(4, 1 + step / 100, np.float32)}})
        manager.save(step, args=ocp.args.Composite(state=state, config=ocp.args.JsonSave({})), metrics={"loss": 1.0})

    options = ocp.CheckpointManagerOptions(best_fn=lambda metrics: metrics["loss"])
    with ocp.CheckpointManager(tmp_path, options=options) as manager:
        for step in range(1, 5):
            save(manager, step)
    ckptinspect.prune(tmp_path, keep_last=1, keep_every=2, apply=True)
    with ocp.CheckpointManager(tmp_path, options=options) as manager:
        assert sorted(manager.all_steps()) == [2, 4]
        restored = manager.restore(4, args=ocp.args.Composite(state=ocp.args.StandardRestore()))
        assert restored.state["params"]["w"][0] == np.float32(1.04)
        save(manager, 5)
    assert (tmp_path / "5").is_dir()


def test_a_trainer_carries_on(tmp_path):
    import peft
    import torch
    import transformers
    from transformers.trainer_utils import get_last_checkpoint

    def trainer(steps):
        torch.manual_seed(0)
        config = transformers.GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=1, n_positions=4)
        model = peft.get_peft_model(transformers.GPT2LMHeadModel(config), peft.LoraConfig(r=2, task_type="CAUSAL_LM"))
        data = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 8
        arguments = transformers.TrainingArguments(
            str(tmp_path),
            max_steps=steps,
            learning_rate=1e-2,
            save_steps=1,
            eval_strategy="steps",
            eval_steps=1,
            # The worst, so that it is not also the newest.
            metric_for_best_model="loss",
            greater_is_better=True,
            report_to=[],
            use_cpu=True,
        )
        return transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data)

    first = trainer(4)
    first.train()
    kept = sorted({os.path.basename(first.state.best_model_checkpoint), "checkpoint-4"})
    assert len(kept) == 2
    ckptinspect.prune(tmp_path, keep_last=1, strip=True, apply=True)
    assert sorted(file.parent.name for file in tmp_path.glob("*/optimizer.pt")) == kept
    ckptinspect.prune(tmp_path, keep_last=1, apply=True)
    assert sorted(os.listdir(tmp_path)) == kept
    assert get_last_checkpoint(tmp_path) == str(tmp_path / "checkpoint-4")
    assert trainer(5).train(resume_from_checkpoint=True).global_step == 5
