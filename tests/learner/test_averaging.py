import numpy as np
import pytest

from rollcast.policies.state import to_arrays
from tests.builders import filled_learner, noise_env, plan_for


def trained(algo, **settings):
    learner = filled_learner(plan_for(noise_env(algo), algo=algo, **settings))
    while learner.train():
        pass
    return learner


@pytest.mark.parametrize("algo", ["dqn", "td3", "sac"])
def test_a_snapshot_trails_the_trained_weights_and_has_the_newest_scales(algo):
    learner = trained(algo)
    mean, newest = to_arrays(learner.snapshot().policy), to_arrays(learner.weights().policy)
    weights = dict(learner.agent.policy.named_parameters())
    assert {name for name in newest if not np.array_equal(mean[name], newest[name])} == weights.keys()
    assert all(np.abs(mean[name] - newest[name]).max() < 0.3 for name in weights)


def test_an_average_of_one_update_is_the_newest_weights():
    learner = trained("dqn", average_updates=1)
    np.testing.assert_equal(to_arrays(learner.snapshot().policy), to_arrays(learner.weights().policy))


@pytest.mark.parametrize(("updates", "rate"), [(5, 1), (1000, 0.1), (10**6, 0.01)])
def test_the_span_grows_with_the_run_up_to_the_setting(updates, rate):
    average = filled_learner(plan_for(noise_env("dqn"))).average
    ((mean, newest),) = average.pairs
    mean.zero_()
    newest.fill_(1)
    average.follow(10, updates)
    assert mean.unique().tolist() == pytest.approx([rate])
