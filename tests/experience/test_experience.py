"""Earlier runs, Minari datasets and episodes from Python, as `experience`."""

import itertools
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import rollcast
from rollcast.actors.rollout import Rollout
from rollcast.config.parsing import read_settings
from rollcast.experience import sources
from rollcast.learner.learner import Learner
from rollcast.learner.pacing import CATCH_UP, Pacer
from rollcast.learner.priorities import Priorities
from rollcast.planning import planner
from tests import envs
from tests.builders import SMALL, collect, live_windows

STORED = Path(__file__).parents[1] / "stored"
QUICK = SMALL | {"workers": 0, "eval_episodes": 2}


class Plant(envs.Scripted):
    """Each observation says where it is from, and the reward gives the action away."""

    observation_space = gym.spaces.Dict(
        at=gym.spaces.Box(-np.inf, np.inf, (2,), np.float64), modes=gym.spaces.Tuple([gym.spaces.Discrete(3, start=5)])
    )
    action_space = gym.spaces.Box(300, 500, (1,), np.float64)

    def observe(self):
        self.mark = self.np_random.random() if self.t == 0 else self.mark
        return {"at": np.array([self.mark, self.t]), "modes": (5 + self.t % 3,)}

    def pay(self, action):
        return float(action[0])


class Lock(envs.Constant):
    """One action in 500 pays."""

    action_space = gym.spaces.Discrete(500)

    def __init__(self):
        super().__init__(length=1, terminate=True)

    def pay(self, action):
        return float(action == 321)


def log_of(steps=4, **changes):
    """An episode of ScriptedBox."""
    episode = {
        "observations": np.stack([np.full(steps + 1, -7.0), np.arange(steps + 1)], axis=1),
        "actions": np.ones((steps, 2)),
        "rewards": np.full(steps, 9.0),
        "terminations": np.arange(steps) == steps - 1,
    }
    return episode | changes


def plan_with(env, experience, **settings):
    values = {"env": env, **SMALL, **settings}
    source, facts = planner.inspect_env(values)
    fragments = sources.gather_experience(sources.entries_of(experience), facts.spaces)
    return planner.make_plan(values, source, facts, 0, experience=fragments)


@pytest.mark.parametrize("capacity", [20_000, 64])
def test_episodes_are_what_the_env_gave_even_after_a_resume_or_a_full_replay(capacity):
    settings = QUICK | {"capacity_steps": capacity, "trajectory_steps": 12, "env_kwargs": {"terminate": True}}
    run = rollcast.train(Plant, steps=48, **settings)
    rollcast.resume(run, steps=96)
    episodes = list(rollcast.episodes(run))
    for each in episodes:
        (marks, times), steps = each["observations"]["at"].T, len(each["rewards"])
        assert (len(set(marks)), np.diff(times).tolist()) == (1, [1] * steps)
        assert each["observations"]["modes"][0].tolist() == (5 + times % 3).tolist()
        assert each["actions"][:, 0] == pytest.approx(each["rewards"], abs=1e-3)
        assert (each["terminations"][-1], each["truncations"][-1]) == (times[-1] == 5, times[-1] < 5)
    rows = sum(len(each["rewards"]) + 1 for each in episodes)
    assert rows == 96 + 16 if capacity > 96 else 56 <= rows <= 64


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_run_of_any_format_gives_its_episodes(version):
    assert sum(len(each["rewards"]) for each in rollcast.episodes(STORED / f"v{version}")) == 126


def test_a_stored_file_of_experience_opens():
    given = [log_of(), log_of(2, terminations=[0, 0])]
    stored, fresh = (plan_with(envs.ScriptedBox, each).experience for each in (STORED / "experience-v2.ckpt", given))
    assert all(map(np.array_equal, stored, fresh))


def test_it_is_learned_from_but_not_counted_and_outlives_its_source():
    tries = [
        {"observations": np.ones((2, 2)), "actions": [action], "rewards": [action == 321], "terminations": [True]}
        for action in [*range(500), *[321] * 50]
    ]
    first = rollcast.train(Lock, experience=iter(tries), steps=4, **QUICK)
    second = rollcast.train(Lock, experience=first, steps=40, **QUICK)
    shutil.rmtree(first.path)
    second = rollcast.resume(second, steps=160, samples_per_insert=64)
    assert (second.summary["env_steps"], second.summary["eval_return"]) == (160, 1)
    assert len(list(rollcast.episodes(second))) == 550 + 4 + 160
    assert read_settings(second.path / "config.yaml")["experience"] == [str(second.path / "experience.ckpt")]
    with pytest.raises(rollcast.UsageError, match="keeps the experience that it began with"):
        rollcast.resume(second, experience=[])


@pytest.mark.parametrize("settings", [{}, {"priority_alpha": 0.5}, {"frame_stack": 3}])
def test_it_is_never_overwritten_and_makes_up_at_most_half_of_the_samples(settings):
    plan = plan_with(envs.ScriptedBox, [log_of()] * 300, capacity_steps=200, cut_traces=False, **settings)
    learner, rollout = Learner(plan), Rollout(plan, 0)
    for _ in range(20):
        learner.insert(0, collect(rollout, 10))
    windows = live_windows(learner.replay)
    given = windows.reward[:, 0] == 9
    assert given.sum() == 1200
    assert windows.weight[given].all()
    assert (windows.obs[given][..., 0] == -7).all()
    assert windows.action[given].unique().tolist()[-1] == 0.5
    assert windows.terminated[given].sum() == 900  # windows of three steps
    _, drawn = learner.replay.sample(20_000)
    assert (drawn.reward[:, 0] == 9).float().mean() == pytest.approx(0.5, abs=0.03)


def test_it_gets_the_training_that_as_many_new_steps_would():
    pacer = Pacer((2, 2), 1, 1, earlier_steps=1000)
    pacer.stored(10)
    assert pacer.batches_owed == 2 * 10 * (1 + CATCH_UP)
    for _ in range(99):
        pacer.stored(10)
    assert (pacer.steps, pacer.batches_owed) == (1000, 2 * 2000)


def test_lists_of_observations_and_changed_rewards_are_taken():
    run = rollcast.train(Plant, steps=40, **QUICK)
    episodes = list(rollcast.episodes(run))
    listed = [
        each
        | {"rewards": (-each["rewards"]).tolist(), "actions": each["actions"][:, 0]}
        | {"observations": [{"at": at, "modes": (5 + int(at[1]) % 3,)} for at in each["observations"]["at"]]}
        for each in episodes
    ]
    ours, theirs = (plan_with(Plant, each).experience for each in (run.path, listed))
    assert np.array_equal(ours.obs, theirs.obs)
    assert (theirs.reward.tolist(), theirs.action) == ((-ours.reward).tolist(), pytest.approx(ours.action))


def test_masks_in_info_come_back_and_go_with_either_form_of_observations():
    episodes = list(rollcast.episodes(rollcast.train("Taxi", steps=40, eval_max_steps=5, **QUICK)))
    listed = [each | {"observations": each["observations"].tolist()} for each in episodes]
    assert np.array_equal(*(plan_with("Taxi", each).experience.obs for each in (episodes, listed)))
    with pytest.raises(rollcast.UsageError, match=r"Episode 0 .* no 'action_mask'"):
        plan_with("Taxi", [episodes[0] | {"infos": {}}])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": np.zeros((4, 2))}, r"observations.*\(4, 2\).*has 5 observations"),
        ({"observations": np.where(np.eye(5, 2, -3), np.nan, 0)}, "observations. At step 3.*nan"),
        ({"actions": np.ones((4, 3))}, r"actions.*\(4, 3\).*\(4, 2\)"),
        ({"actions": [[0, 0], [0, 0], [0, 40], [0, 0]]}, r"actions. That of step 2.*from \[-2"),
        ({"actions": np.full((4, 2), np.nan)}, "actions. That of step 0"),
        ({"rewards": [0, np.nan, 0, 0]}, "rewards. That of step 1 is nan"),
        ({"rewards": [0, "a", 0, 0]}, "rewards"),
        ({"terminations": [0, 1, 0, 0]}, "terminations. It ends at step 1"),
        ({"terminations": None}, "no terminations"),
    ],
)
def test_a_bad_episode_is_refused_with_its_number_and_field(changes, message):
    with pytest.raises(rollcast.UsageError, match=f"Episode 1 of the experience has .*{message}"):
        rollcast.train(envs.ScriptedBox, experience=[log_of(), log_of(**changes)], **QUICK)
    assert not Path("runs").exists()


def test_what_cannot_be_used_is_refused(monkeypatch):
    run = rollcast.train(envs.Scripted, steps=20, **QUICK)
    for env, settings, message in [
        (envs.ScriptedBox, {"experience": run}, "from another env: its actions are whole numbers from 0 to 1"),
        (envs.Scripted, {"experience": run, "algo": "vtrace"}, "vtrace cannot use experience"),
        (envs.Scripted, {"experience": "no/such-v0"}, "not a run folder, nor a Minari dataset"),
        (envs.Scripted, {"experience": iter(())}, "no steps"),
        (envs.Scripted, {"experience": run.path / "config.yaml"}, "not a file of experience"),
    ]:
        with pytest.raises(rollcast.UsageError, match=message):
            rollcast.train(env, **QUICK | settings)
    monkeypatch.setattr(sources, "machine_bytes", lambda: 10**6)
    with pytest.raises(rollcast.UsageError, match="an eighth of this machine's memory"):
        rollcast.train(envs.ScriptedBox, experience=itertools.repeat(log_of()), **QUICK)


@pytest.mark.filterwarnings("ignore:.*is set to None", "ignore:.*env_spec")
def test_a_minari_dataset_is_read_by_id_by_folder_and_after_packing_for_a_cluster(tmp_path, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    env, log = envs.ScriptedBox(), log_of(truncations=np.zeros(4, bool))
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    dataset = minari.create_dataset_from_buffers("plant/logs-v0", [EpisodeBuffer(**log)] * 3, **spaces)
    expected = plan_with(envs.ScriptedBox, [log] * 3).experience
    with sources.packed_for_cluster(["plant/logs-v0", "a-job"]) as (names, files):
        assert names == [files[0].name, "a-job"]
        for source in ("plant/logs-v0", tmp_path / "minari/plant/logs-v0", dataset, files[0]):
            assert all(map(np.array_equal, plan_with(envs.ScriptedBox, source).experience, expected))
    with pytest.raises(rollcast.UsageError, match="from another env"):
        plan_with(envs.Scripted, "plant/logs-v0")


def test_a_recorded_update_draws_from_it_as_an_eager_one_does(nothing_falls_back):
    weights = []
    for capture in (True, False):
        plan = plan_with(envs.ScriptedBox, [log_of()] * 100, capture=capture)
        learner, rollout = Learner(plan), Rollout(plan, 0)
        for _ in range(4):
            learner.insert(0, collect(rollout, 10))
            assert learner.train()
        weights.append(torch.nn.utils.parameters_to_vector(learner.agent.policy.parameters()))
    assert torch.equal(*weights)


@pytest.mark.parametrize("alpha", [0, 0.5])
@pytest.mark.parametrize(
    ("prior", "own", "share"),
    [(128_000, 15_000, 0.5), (128_000, 36_571, 1 / 17), (128_000, 100_000, 1 / 51), (1280, 10_000, 0.113)],
)
def test_a_large_experience_fades_once_the_run_has_steps_of_its_own(prior, own, share, alpha):
    priorities = Priorities(prior + own, alpha, 1.0, torch.device("cpu"), prior)
    priorities.load(torch.ones(prior + own))
    rows, _ = priorities.draw(100_000)
    assert (rows < prior).float().mean() == pytest.approx(share, rel=0.1)


def test_dqn_widens_its_action_gaps_with_it():
    log = log_of() | {"actions": np.zeros(4, np.int64)}
    assert plan_with(envs.Scripted, [log]).settings.action_gap == 0.8
    assert plan_with(envs.Scripted, []).settings.action_gap == 0
