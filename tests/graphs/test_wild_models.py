"""Published graphs, with the outputs that their authors fetch."""

import pytest

from ckptinspect import inspect_graph
from tests.support import CORPUS


def summary_of(path):
    if not (CORPUS / path).exists():
        pytest.skip("needs the corpus")
    return inspect_graph(CORPUS / path)


def test_a_masked_regression_ends_before_its_mask():
    assert summary_of("wild/glassy-graphnet/t044_s09.ckpt.meta").chosen == ["Graph_1/Squeeze"]


def test_a_policy_has_its_three_outputs_first_and_needs_only_the_observation():
    summary = summary_of("wild/unity-ppo/model-13.cptk.meta")
    assert {port.name for port in summary.outputs[:3]} == {"action", "value_estimate", "action_probs"}
    assert [port.name for port in summary.inputs] == ["vector_observation"]


def test_a_policy_is_used_through_its_action_signature():
    summary = summary_of("public/savedmodel-rl-policy")
    assert (summary.signature, summary.chosen) == ("action", ["action"])
