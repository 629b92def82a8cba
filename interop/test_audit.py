"""What `audit` says of `torch.load(weights_only=True)`, against PyTorch. Only files that are saved here are loaded."""

import argparse
import collections
import pickle

import numpy as np
import pytest
import torch
from torch import _weights_only_unpickler

from ckptinspect import audit
from ckptinspect.checks.pickle_names import ALLOWED, ALLOWED_ON_IMPORT


class Net(torch.nn.Linear):
    pass


def test_the_allowed_names_are_pytorchs():
    assert set(_weights_only_unpickler._get_allowed_globals()) == ALLOWED
    assert set(_weights_only_unpickler._get_user_allowed_globals()) >= ALLOWED_ON_IMPORT


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 4}], ids=str)
@pytest.mark.parametrize(
    "extra",
    [
        None,
        [b"bytes", {1}, 1j, torch.float16, torch.device("cpu"), torch.Size([1]), collections.Counter("ab")],
        torch.eye(2).to_sparse(),
        np.float64(1),
        argparse.Namespace(rate=0.1),
        collections.defaultdict(list),
        torch.nn.TransformerEncoderLayer(4, 2, 4),
        Net(2, 2),
    ],
    ids=lambda extra: type(extra).__name__,
)
def test_audit_speaks_when_pytorch_refuses(extra, options, tmp_path):
    torch.save({"w": torch.randn(2), "extra": extra}, tmp_path / "m.pt", **options)
    try:
        torch.load(tmp_path / "m.pt", weights_only=True)
        is_refused = False
    except pickle.UnpicklingError:
        is_refused = True
    (result,) = audit(tmp_path / "m.pt").results
    assert result.ok
    assert any(finding.rule.startswith("pickled-") for finding in result.findings) is is_refused


def test_masks_observers_and_norms_are_sound(tmp_path):
    model = torch.nn.ModuleDict({"norm": torch.nn.LayerNorm((3, 3)), "seen": torch.ao.quantization.MinMaxObserver()})
    model.register_buffer("future", torch.nn.Transformer.generate_square_subsequent_mask(4))
    torch.save(model.state_dict(), tmp_path / "m.pt")
    assert not audit(tmp_path / "m.pt").results[0].findings
