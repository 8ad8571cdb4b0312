"""`policy.act` replays a recording, and must never act on a stale one or without its mask."""

import gymnasium as gym
import pytest
import torch

import rollcast
from rollcast.exploration.agent import build_adapted_policy
from tests import envs
from tests.builders import force_action, plan_for


def policy_for(env):
    plan = plan_for(env)
    return build_adapted_policy(plan.settings, plan.spaces)


def assign(policy, other):
    policy.load_state_dict(other.state_dict(), assign=True)


def from_vector(policy, other):
    torch.nn.utils.vector_to_parameters(torch.nn.utils.parameters_to_vector(other.parameters()), policy.parameters())


def swap_a_layer(policy, other):
    policy.model.network.head = other.model.network.head


@pytest.mark.parametrize("change", [assign, from_vector, swap_a_layer])
def test_new_weights_act_however_they_are_put_in(change):
    policy, other = policy_for(envs.Noise), policy_for(envs.Noise)
    force_action(policy, 0)
    force_action(other, 1)
    assert [policy.act([0, 0]) for _ in range(3)] == [0] * 3
    change(policy, other)
    assert [policy.act([0, 0]) for _ in range(3)] == [1] * 3


def test_a_mask_from_info_must_be_passed():
    policy, (obs, info) = policy_for("Taxi-v4"), gym.make("Taxi-v4").reset(seed=0)
    assert info["action_mask"][policy.act(obs, action_mask=info["action_mask"])]
    with pytest.raises(rollcast.UsageError, match="pass action_mask"):
        policy.act(obs)
