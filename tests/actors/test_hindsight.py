"""Episodes that are told again under the goals that they achieved."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest

import rollcast
from rollcast.actors.envs.hindsight import COPIES, LONGEST
from rollcast.actors.monitor import Monitor
from rollcast.actors.pool.rollout import PoolRollout
from rollcast.actors.rollout import Rollout
from rollcast.data.trajectory import Orders, check_trajectory
from rollcast.errors import BadData
from rollcast.protos.trajectories import decode_trajectory, encode_trajectory
from tests import envs
from tests.builders import SMALL, collect, plan_for

from bit_flipping import BitFlipping


class Line(gym.Env):
    """A walk that goes on at its goal, which is where it starts. A step to the right may carry a toll."""

    observation_space = gym.spaces.Dict(
        {name: gym.spaces.Box(-np.inf, np.inf, (1,)) for name in ("achieved_goal", "desired_goal")}
    )
    action_space = gym.spaces.Discrete(3, start=-1)

    def __init__(self, toll=0.0):
        self.toll = toll

    def reset(self, *, seed=None, options=None):
        self.at = np.zeros(1, np.float32)
        return {"achieved_goal": self.at, "desired_goal": np.zeros(1, np.float32)}, {}

    def step(self, action):
        self.at += action
        reward = self.compute_reward(self.at, 0, {}) - self.toll * (action + 2)
        return {"achieved_goal": self.at, "desired_goal": np.zeros(1, np.float32)}, reward, False, False, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).astype(float)


@pytest.mark.parametrize("pooled", [False, True])
def test_each_retold_step_is_one_that_the_env_would_give_under_that_goal(pooled):
    plan = plan_for(BitFlipping, env_kwargs={"bits": 6}, env_processes=pooled)
    with closing(PoolRollout(plan, 0, range(2), Monitor(5)) if pooled else Rollout(plan, 0)) as rollout:
        trajectory = rollout.collect(Orders(trajectory_steps=240))
    trajectory = decode_trajectory(encode_trajectory(trajectory, 0))
    check_trajectory(trajectory, plan.schema)
    assert (trajectory.steps, trajectory.hindsight.steps > 2 * 240) == (240, True)
    env = BitFlipping(6)
    for fragment in trajectory.hindsight.each():
        bits, goals = plan.spaces.obs.unpack(fragment.obs).values()
        env.bits, env.goal, env.steps = bits[0], goals[0], 0
        for step, action in enumerate(fragment.action, 1):
            obs, reward, terminated, *_ = env.step(action)
            assert np.array_equal(list(obs.values()), [bits[step], goals[step]])
            assert (reward, terminated) == (fragment.reward[step - 1], step == fragment.steps)
        assert fragment.terminated[0]
    broken = trajectory.hindsight._replace(reward=trajectory.hindsight.reward[1:])
    with pytest.raises(BadData, match="hindsight's reward"):
        check_trajectory(trajectory._replace(hindsight=broken), plan.schema)


def test_a_goal_that_ends_nothing_is_not_terminal_and_other_terms_of_the_reward_stay():
    plan = plan_for(Line, env_kwargs={"toll": 0.25}, hindsight=True, envs_per_worker=1)
    retold = collect(Rollout(plan, 0), LONGEST, env_steps=-LONGEST).hindsight
    assert (retold.steps, retold.terminated.any()) == (COPIES * LONGEST, False)
    for fragment in retold.each():
        at, goal = (each[1:, 0] for each in plan.spaces.obs.unpack(fragment.obs).values())
        assert fragment.reward.tolist() == ((at == goal) - 0.25 * (fragment.action + 1)).tolist()


class Glowing(Line):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.exp(-np.abs(achieved_goal - desired_goal))

    def step(self, action):
        return super().step(action + 0.01 * np.pi)


class Batched(Line):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.linalg.norm(achieved_goal - desired_goal, axis=1)

    def step(self, action):
        return self.reset()[0], 0.0, False, False, {}


def test_a_dense_reward_whose_goal_is_never_met_exactly_ends_no_copy():
    retold = collect(Rollout(plan_for(Glowing, envs_per_worker=1), 0), LONGEST).hindsight
    assert (retold.steps, retold.terminated.any()) == (COPIES * LONGEST, False)


def test_an_env_whose_compute_reward_fails_trains_without_it(caplog):
    assert not plan_for(Batched).settings.hindsight
    assert "compute_reward raised AxisError" in caplog.text
    with pytest.raises(rollcast.UsageError, match="compute_reward raised AxisError"):
        plan_for(Batched, hindsight=True)


def test_it_is_on_only_where_it_would_be_right(caplog):
    assert plan_for(Line).settings.hindsight
    assert not plan_for(Line, algo="vtrace").settings.hindsight
    assert not plan_for(Line, hindsight=False).settings.hindsight
    assert not caplog.text
    assert not plan_for(Line, env_kwargs={"toll": 0.25}).settings.hindsight
    assert not plan_for(Line, wrappers=[{"TransformReward": {"func": lambda reward: 9 * reward}}]).settings.hindsight
    assert caplog.text.count("Hindsight replay is off") == 2
    with pytest.raises(rollcast.UsageError, match="needs a single env with the method compute_reward"):
        plan_for(envs.Scripted, hindsight=True)


def test_retold_steps_are_neither_counted_nor_given_back_as_episodes():
    run = rollcast.train(BitFlipping, env_kwargs={"bits": 6}, workers=0, steps=120, eval_episodes=1, **SMALL)
    assert run.summary["env_steps"] == 120
    assert 116 <= sum(len(each["rewards"]) for each in rollcast.episodes(run)) <= 120
