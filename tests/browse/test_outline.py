"""The browser's tree holds each tensor once, and its sizes add up."""

import pytest

from ckptinspect import scan
from ckptinspect.browse.outline import Order, Outline
from tests.support import EVERY_FIXTURE, FIXTURES, RUN


def tensors_in(node):
    own = [] if node.row is None else [node.row]
    own_bytes = sum(node.outline.checkpoint.bytes_of([row]) for row in own if row not in node.outline.repeats)
    assert node.totals.bytes == own_bytes + sum(child.totals.bytes for child in node.children)
    assert node.has_children == bool(node.children)
    return own + [row for child in node.children for row in tensors_in(child)]


@pytest.mark.parametrize("fixture", [*EVERY_FIXTURE, "torch/training.pt", "torch/tied.pt", "huggingface/llama"])
def test_every_tensor_is_there_once(fixture):
    checkpoint = scan(FIXTURES / fixture)
    rows = range(len(checkpoint.variables))
    root = Outline(checkpoint).root
    assert sorted(tensors_in(root)) == list(rows)
    assert root.totals.bytes == checkpoint.bytes_of(rows)


def test_a_filter_keeps_the_slots_of_a_weight():
    checkpoint = scan(FIXTURES / "torch/training.pt")
    (node,) = Outline(checkpoint, "model/embed.weigh?").lines(Order.SIZE)
    assert [child.name for child in node.children] == ["exp_avg", "exp_avg_sq"]
    assert node.parts == (176, 352, 0)


def test_closed_scopes_have_no_children_yet():
    closed = [node for node in Outline(scan(RUN)).lines(Order.SIZE) if not node.is_open]
    assert closed
    assert not any("children" in vars(node) for node in closed)
