"""Writes fixtures/torch_roles/ with PyTorch. truth.json has each tensor's role and owner, from the live objects."""

import json
import shutil
from pathlib import Path

import torch
from torch_scenarios import SCENARIOS, Run

FOLDER = Path("fixtures/torch_roles")

if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    lines = []
    for seed, scenario in enumerate(SCENARIOS):
        run = Run(seed)
        saved = scenario(run)
        torch.save(saved, FOLDER / f"{scenario.__name__}.pt")
        truth = {"optimizer": run.optimizer, "tensors": run.truth(saved)}
        lines.append(f'"{scenario.__name__}": {json.dumps(truth)}')
    (FOLDER / "truth.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
