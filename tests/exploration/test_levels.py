import numpy as np
import pytest

from rollcast.actors.rollout import Rollout
from tests import envs
from tests.builders import collect, first_algo, force_action, noise_env, plan_for, set_head


def greedy_zero(**args):
    rollout = Rollout(plan_for(envs.Constant, exploration_args=args, envs_per_worker=1), 0)
    force_action(rollout.policy, 0)
    return rollout


def measured_epsilon(rollout, steps, **orders):
    return 2 * collect(rollout, steps, **orders).action.mean()  # half the random actions are the greedy one


def test_the_ladder_spreads_again_as_the_fleet_changes():
    rollout = greedy_zero(level=[0.8, 0.05])
    for workers in (1, 4, 6):
        heights = np.linspace(0, 1, workers) if workers > 1 else [0.5]
        rates = [measured_epsilon(rollout, 2000, worker_index=index, num_workers=workers) for index in range(workers)]
        assert rates == pytest.approx([0.8 * (0.05 / 0.8) ** height for height in heights], rel=0.1, abs=0.04)


def test_a_workers_envs_take_neighbouring_rungs():
    strategy = Rollout(plan_for(envs.Noise, exploration_args={"level": [0.8, 0.1]}, envs_per_worker=2), 0).strategy
    strategy.worker_index, strategy.num_workers = 1, 2
    assert strategy.levels(0) == pytest.approx([0.2, 0.1])


def test_a_late_worker_joins_the_schedule_at_the_global_step():
    rollout = greedy_zero(start=1.0, level=0.1, decay_steps=10_000)
    rates = [measured_epsilon(rollout, 50, env_steps=5000) for _ in range(80)]
    assert np.mean(rates) == pytest.approx(0.55, abs=0.05)
    assert collect(rollout, 1, env_steps=5000).exploration_level == pytest.approx(0.55, abs=0.001)


@pytest.mark.parametrize("name", ["epsilon", "boltzmann", "gaussian", "ou", "pink", "parameter-noise"])
def test_a_schedule_stays_at_its_end(name):
    args, algo = {"start": 1.0, "level": 0.1, "decay_steps": 10_000}, first_algo(name)
    strategy = Rollout(plan_for(noise_env(algo), exploration=name, exploration_args=args), 0).strategy
    assert [strategy.levels(step)[0] for step in (0, 5000, 10_000, 10**9)] == pytest.approx([1, 0.55, 0.1, 0.1])


@pytest.mark.parametrize(
    ("name", "level", "odds"), [("epsilon", 0.5, 0.75), ("boltzmann", 1 / np.log(3), 0.75), ("random", None, 0.5)]
)
def test_recorded_log_probs_are_the_real_odds(name, level, odds):
    args = {"level": level} if level else {}
    rollout = Rollout(plan_for(envs.Noise, exploration=name, exploration_args=args, envs_per_worker=32), 0)
    set_head(rollout.policy.model.network, [0, 0, 1])
    trajectory = collect(rollout, 200)
    assert trajectory.action.mean() == pytest.approx(odds, abs=0.02)
    assert np.exp(trajectory.log_prob) == pytest.approx(np.where(trajectory.action, odds, 1 - odds), abs=1e-6)


def noise_series(name):
    strategy = Rollout(plan_for(envs.NoiseBox, exploration=name, envs_per_worker=64), 0).strategy
    strategy.on_episode_start(np.ones(64, bool))
    return np.array([strategy.unit_noise().ravel() for _ in range(4096)])


@pytest.mark.parametrize(("name", "correlation"), [("gaussian", 0), ("ou", 0.85)])
def test_noise_has_unit_variance_and_the_stated_memory(name, correlation):
    noise = noise_series(name)
    assert noise.var() == pytest.approx(1, abs=0.03)
    assert (noise[1:] * noise[:-1]).mean() == pytest.approx(correlation, abs=0.03)


def test_pink_noise_has_a_one_over_f_spectrum():
    noise, frequency = noise_series("pink"), np.fft.rfftfreq(4096)
    power, band = (np.abs(np.fft.rfft(noise, axis=0)) ** 2).mean(axis=1), (frequency > 0.002) & (frequency < 0.2)
    assert np.polyfit(np.log(frequency[band]), np.log(power[band]), 1)[0] == pytest.approx(-1, abs=0.1)
    assert noise.var() == pytest.approx(1, abs=0.05)
