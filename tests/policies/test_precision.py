import pytest
import torch
from torch.nn import functional as F

from rollcast.exploration.agent import build_adapted_policy
from rollcast.policies.precision import fold_blocks, mixed_precision
from tests import envs
from tests.builders import plan_for, set_head


def test_folding_blocks_leaves_a_convolution_as_it_was():
    images, filters = torch.randn(2, 3, 20, 28).double(), torch.randn(5, 3, 8, 8).double()
    folded = F.conv2d(fold_blocks(images, 4), fold_blocks(filters, 4))
    torch.testing.assert_close(folded, F.conv2d(images, filters, stride=4))


def test_the_values_of_many_actions_keep_their_small_differences():
    plan = plan_for(envs.Noise, hidden_sizes=(256,), dueling=False)
    policy = build_adapted_policy(plan.settings, plan.spaces)
    network = policy.model.network
    network.head = torch.nn.Linear(256, 100)
    set_head(network, [10 + index * 1e-4 for index in range(100)])
    with mixed_precision(policy, plan.settings, torch.device("cpu")):
        values, _ = network(torch.randn(512, 2))
    assert values[0].diff().tolist() == pytest.approx([1e-4] * 99, rel=0.05)
