import numpy as np
import pytest
import torch

import rollcast
from rollcast.actors.rollout import Rollout
from rollcast.job.results.policy_file import describe_model, policy_path, save_policy
from rollcast.learner.learner import Learner
from rollcast.protos.weights import decode_weights, encode_weights
from tests import envs
from tests.builders import collect, live_windows, plan_for, trajectory_of


def test_replay_is_raw_and_one_set_of_statistics_travels(tmp_path):
    plan = plan_for(envs.Scripted)
    learner, rng = Learner(plan), np.random.default_rng(0)
    seen = [offset + rng.standard_normal((50, 4)).astype(np.float32) for offset in (1000, 0)]
    for worker, obs in enumerate(seen):
        learner.insert(worker, trajectory_of(obs, np.ones((50, 4))))
    stored = live_windows(learner.replay).obs[:, 0, 0]
    assert stored.tolist() == np.concatenate([obs[:-1].ravel() for obs in seen]).tolist()

    weights, rollout = learner.weights(), Rollout(plan, 0)
    collect(rollout, 1, weights=decode_weights(encode_weights(weights)))
    save_policy(policy_path(tmp_path, "best"), describe_model(plan.settings), plan.spaces, weights.policy)
    for policy in (learner.agent.policy, rollout.policy, rollcast.load_policy(tmp_path)):
        assert policy.normalizer.parts[0].mean.tolist() == pytest.approx([np.mean(seen)] * 2)
        assert policy.normalizer.parts[0].inverse_std.tolist() == pytest.approx([1 / np.std(seen)] * 2)


def test_a_small_signal_on_a_large_float64_offset_survives():
    learner = Learner(plan_for(envs.Float64))
    trajectory = collect(Rollout(plan_for(envs.Float64), 0), 100)
    obs = trajectory.obs * [1e-3, 0] + [1e9, 0.1]
    learner.insert(0, trajectory._replace(obs=obs))
    inputs = learner.agent.policy.normalizer(torch.from_numpy(obs))
    assert inputs[..., 0].std() == pytest.approx(1, abs=0.01)
    assert (inputs[..., 1] == 0).all()
