import pytest

import rollcast
from rollcast.actors.evaluation import Wave
from rollcast.job.recorder import Recorder, Watcher
from rollcast.job.results.run_folder import RunFolder
from rollcast.learner.learner import Learner
from tests import envs
from tests.builders import plan_for


@pytest.fixture
def judge(tmp_path):
    plan = plan_for(envs.Noise, stop_return=100, eval_episodes=4)
    return Recorder(RunFolder(plan, tmp_path), Watcher(), lambda: None, 0).judge


def score(judge, number, *waves):
    """Scores a snapshot that is marked with `number`. Evaluation is abandoned when the waves run out."""
    learner, waves = Learner(plan_for(envs.Noise)), list(waves)
    learner.updates = number
    learner.agent.policy.reward_scale.fill_(number)
    judge.score(learner.snapshot(), lambda *_: Wave(waves.pop(0), 1, 0), lambda: not waves)


def saved():
    return rollcast.load_policy(".").reward_scale.item()


def test_a_lucky_pass_is_not_confirmed(judge):
    score(judge, 1, [900] * 4, [99] * 4)
    assert not judge.solved


def test_a_narrow_pass_needs_more_episodes(judge):
    score(judge, 1, [101] * 4, *[[90, 130]] * 10)
    assert judge.solved
    assert judge.best.episodes == 4 + 20


def test_the_confirmed_policy_is_the_one_saved(judge):
    score(judge, 1, [900] * 4, [99] * 4)
    score(judge, 2, [101] * 4, [101] * 4)
    assert (judge.solved, judge.best.mean, saved()) == (True, 101, 2)


def test_the_best_is_kept_and_a_cut_off_score_is_a_last_resort(judge):
    score(judge, 1, [90])
    assert saved() == 1
    score(judge, 2, [50] * 4)
    score(judge, 3, [40] * 4)
    score(judge, 4, [99])
    assert (judge.best.mean, saved()) == (50, 2)
