"""Very many choices are looked up, with the results that the one-hot product gives."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

import rollcast
from rollcast.exploration import agent
from rollcast.learner.learner import Learner
from rollcast.policies.lookups import Lookup
from tests import envs
from tests.builders import filled_learner, plan_for

MIXED = Dict(a=Box(-1, 1, (2,)), b=MultiDiscrete([700, 300], start=[-5, 2]), c=Discrete(3), d=Discrete(400))


def env_of(space, base=envs.Noise):
    class Sampled(base):
        observation_space = space

        def observe(self):
            space.seed(int(self.np_random.integers(2**31)))
            return space.sample()

    return Sampled


def looks_up(policy):
    return any(isinstance(each, Lookup) for each in policy.modules())


@pytest.mark.parametrize(
    ("space", "settings"),
    [
        (Discrete(1000, start=3), {"algo": "dqn"}),
        (Discrete(1000), {"algo": "vtrace", "hidden_sizes": ()}),
        (MIXED, {"algo": "dqn", "frame_stack": 2}),
        (MIXED, {"algo": "sac"}),
    ],
)
def test_training_gives_the_weights_that_one_hot_inputs_give(space, settings, monkeypatch, nothing_falls_back):
    def trained():
        env = env_of(space, envs.NoiseBox if settings["algo"] == "sac" else envs.Noise)
        learner = filled_learner(plan_for(env, learning_rate=1e-4, **settings), 20)
        return learner.agent.policy, [learner.engine.run(2) for _ in range(5)][-1]

    policy, metrics = trained()
    monkeypatch.setattr(agent, "use_lookups", lambda policy: None)
    dense, expected = trained()
    assert looks_up(policy) and not looks_up(dense)
    torch.testing.assert_close(policy.state_dict(), dense.state_dict(), rtol=0, atol=5e-5)
    torch.testing.assert_close(metrics, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    "settings", [{"exploration": each} for each in ("rnd", "noisy", "parameter-noise")] + [{"recurrent": True}]
)
def test_other_readers_of_the_inputs_get_them_one_hot(settings):
    assert not looks_up(Learner(plan_for(env_of(Discrete(1000)), **settings)).agent.policy)


@pytest.mark.long
def test_a_policy_that_was_trained_one_hot_is_loaded_and_exported_with_lookups(tmp_path):
    from rollcast.results.export import export_policy

    run = rollcast.train(env_of(MIXED), steps=100, workers=0, exploration="rnd", eval_episodes=1)
    policy = rollcast.load_policy(run, "last")
    assert looks_up(policy)
    assert np.isfinite(policy.value(MIXED.sample()))
    assert set(export_policy(policy, tmp_path / "policy.onnx").inputs) == set("abcd")
