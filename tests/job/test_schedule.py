"""When evaluation runs, and how few episodes it plays where steps are dear."""

from rollcast.actors.evaluation import Episode
from rollcast.config.settings import Settings
from rollcast.evaluation.schedule import EvaluationSchedule
from tests.job.simulated_runs import SimulatedRun, noisy


def schedule(by_seconds=False, **settings):
    return EvaluationSchedule(Settings(env="", **settings), by_seconds)


def episodes(*returns):
    return [Episode(each, 100) for each in returns for _ in range(8)]


def test_evaluation_gets_its_share_of_the_steps_or_the_seconds():
    steps, seconds = schedule(eval_share=0.25), schedule(by_seconds=True, eval_share=0.25)
    assert [steps.is_due(now, episodes(0), 20) for now in (5999, 6000)] == [False, True]
    steps.evaluated(6000, 8000, 2000)
    assert [steps.is_due(now, episodes(0), 20) for now in (13_999, 14_000)] == [False, True]
    assert seconds.is_due(0, [], 20)
    seconds.evaluated(10, 12, 10**6)
    assert [seconds.is_due(now, [], 20) for now in (17.9, 18)] == [False, True]


def test_a_pool_waits_until_training_comes_near_the_target_or_has_gone_on_long():
    pool = schedule(env_processes=True, stop_return=-200)
    assert not pool.is_due(1300, episodes(-1200), 8)
    assert not pool.is_due(2000, episodes(-1200, -600), 8)
    assert pool.is_due(2000, episodes(-1200, -600, -290), 8)
    pool.evaluated(2000, 2800, 800)
    assert [pool.is_due(now, episodes(-600), 8) for now in (7333, 7334)] == [False, True]


def test_on_a_pool_a_clear_answer_takes_one_wave_and_a_close_one_a_whole_round():
    run = SimulatedRun(width=8, env_processes=True).offer(noisy(0), noisy(100))
    assert [score.episodes for _, score in run.scores] == [8, 8]
    assert run.offer(noisy(100)).scores[-1][1].episodes == 20


def test_on_a_pool_an_older_policy_that_is_clearly_behind_plays_no_more_at_the_end():
    run = SimulatedRun(width=8, env_processes=True).offer(noisy(0, 0, 20)).end(noisy(5, 0, 20))
    assert (run.best, run.episodes) == (1, 8 + 20)


def test_on_a_pool_a_wide_pass_takes_two_waves_and_nothing_is_played_after_it():
    run = SimulatedRun(width=8, env_processes=True, stop_return=100).offer(noisy(400, 10)).end(noisy(400, 10))
    assert (run.tracker.solved, run.episodes, run.score.fresh) == (True, 16, False)
