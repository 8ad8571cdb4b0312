import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

from rollcast.actors.evaluation import Evaluator
from tests import envs
from tests.builders import PAIRS, filled_learner, plan_for


class Rich(envs.Scripted):
    def pay(self, action):
        return 1234.5


class RichBox(Rich):
    action_space = envs.ScriptedBox.action_space


@pytest.mark.parametrize(("algo", "strategy"), [pair for pair in PAIRS if pair[0] in ("dqn", "sac")])
def test_evaluation_is_greedy_repeatable_and_raw(algo, strategy):
    plan = plan_for(Rich if algo == "dqn" else RichBox, algo=algo, exploration=strategy)
    learner = filled_learner(plan)
    learner.train()
    stored, actions = learner.replay.written, []
    for seed in (1, 2):
        evaluator = Evaluator(plan._replace(settings=plan.settings.model_copy(update={"seed": seed})))
        assert evaluator.play(learner.snapshot().policy, 0, range(3)).returns == dict.fromkeys(range(3), 5 * 1234.5)
        actions.append(np.array(evaluator.envs.envs[0].actions).tolist())
    assert actions[0] == actions[1]
    assert learner.replay.written == stored


def play(plan, episodes):
    evaluator = Evaluator(plan)
    return evaluator.play(evaluator.policy.get_state(), 0, range(episodes))


def test_short_episodes_do_not_crowd_out_long_ones():
    plan = plan_for(lambda: SyncVectorEnv([lambda: envs.Scripted(1), lambda: envs.Scripted(9)]))
    assert play(plan, 2).returns == {0: 1, 1: 9}


def test_an_endless_episode_is_cut_and_counted():
    wave = play(plan_for(envs.Scripted, env_kwargs={"truncate": False}, eval_max_steps=40), 2)
    assert (wave.returns, wave.capped) == ({0: 40, 1: 40}, 2)


@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1"])  # single envs, and a vector env
def test_an_episode_is_the_same_whoever_plays_it_and_whatever_came_before(env):
    plan = plan_for(env, envs_per_worker=2, eval_max_steps=40)
    first, second = Evaluator(plan), Evaluator(plan)
    state = first.policy.get_state()
    whole = first.play(state, 3, range(19)).returns
    parts = second.play(state, 3, range(11, 19)).returns | second.play(state, 3, range(11)).returns
    assert parts == whole
    assert len(set(whole.values())) > 1
    assert first.play(state, 4, range(19)).returns != whole
