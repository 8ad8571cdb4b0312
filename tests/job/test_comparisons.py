"""Numbers from `info`, evaluation on other conditions, and the present controller beside the policy."""

import json

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

import rollcast
from rollcast.cli.app import app
from rollcast.display import plots
from rollcast.evaluation.baseline import paired_difference
from rollcast.results.metrics_log import read_evaluations
from tests.builders import SMALL
from tests.commands import metrics

PLANT = """
import os
import gymnasium as gym
import numpy as np

class Plant(gym.Env):
    "Each episode has its own luck, which swamps all else unless the seeds are paired."
    observation_space = gym.spaces.Dict(demand=gym.spaces.Box(0, 1, (1,)))
    action_space = gym.spaces.Box(0, 1, (1,))

    def __init__(self, price=2, chatty=False):
        self.price, self.chatty = price, chatty

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.luck = 0, 1000 * self.np_random.random()
        return {"demand": np.float32([0.5])}, {}

    def step(self, action):
        if self.chatty:
            os.write(1, b"solver converged\\n")
        self.t += 1
        info = {"cost": self.price, "power": action[0]} | ({"is_success": True} if self.t == 4 else {})
        return {"demand": np.float32([0.5])}, self.luck + action[0], self.t == 4, False, info

def follow(obs):
    return 10 * obs["demand"]

class Ramp:
    level = 0
    def __call__(self, obs):
        self.level += 0.1
        return self.level
"""


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    file = tmp_path_factory.mktemp("plant") / "plant.py"
    file.write_text(PLANT)
    settings = SMALL | {"workers": 0, "steps": 64, "eval_episodes": 2, "eval_env_kwargs": {"price": 3}}
    return file, rollcast.train(f"{file}:Plant", out=file.parent / "run", **settings)


def test_numbers_in_info_reach_the_metrics_tensorboard_the_summary_and_the_plot(plant, monkeypatch, tmp_path):
    _, run = plant
    assert metrics(run.path)[-1]["info"]["cost"] == {"sum": 8, "last": 2}
    for held_out in (read_evaluations(run.path)[-1]["info"], run.summary["eval_info"]):
        assert (held_out["cost"], held_out["is_success"]) == ({"sum": 12, "last": 3}, {"sum": 1, "last": 1})
    tags = EventAccumulator(str(run.path / "tensorboard")).Reload().Tags()["scalars"]
    assert {"info/cost/sum", "eval/info/is_success/last"} <= set(tags)
    drawn = []
    monkeypatch.setattr(plots.Figure, "savefig", lambda figure, *_, **__: drawn.extend(figure.axes))
    plots.plot_runs([run.path], tmp_path / "plot.png", "eval_return")
    (cost,) = [each for each in drawn if "cost, summed" in each.get_title(loc="left")]
    assert {y for line in cost.lines for y in line.get_ydata()} == {8, 12}


@pytest.mark.parametrize("pooled", [False, True])
def test_a_baseline_meets_the_policy_on_the_same_seeds(plant, pooled):
    file, run = plant
    result = rollcast.evaluate(run.path, 6, baseline=f"{file}:follow", env_processes=pooled, max_envs=6)
    assert result["baseline"]["info"]["power"] == {"sum": 4, "last": 1}  # clipped to the bounds
    lead = result["info"]["power"]["sum"] - 4
    assert result["std_return"] > 100
    assert result["difference"]["interval"] == pytest.approx([lead, lead], abs=0.01)
    assert result["difference"]["episodes_ahead"] == 0


def test_a_controller_with_state_begins_each_episode_afresh(plant):
    file, run = plant
    result = rollcast.evaluate(run.path, 70, baseline=f"{file}:Ramp")
    assert result["baseline"]["info"]["power"] == pytest.approx({"sum": 1, "last": 0.4})


def test_the_interval_is_students():
    difference = paired_difference([1, 2, 3, 4])
    reach = 3.182 * (5 / 3) ** 0.5 / 2  # from a table, for 3 degrees of freedom
    assert difference["interval"] == pytest.approx([2.5 - reach, 2.5 + reach], abs=0.02)
    assert paired_difference([1])["interval"] is None


def test_evaluate_takes_other_conditions_and_prints_only_its_json(plant, capfd):
    arguments = ["evaluate", str(plant[1].path), "--set=env_kwargs.price=5", "--set=env_kwargs.chatty=true", "--json"]
    assert json.loads(CliRunner().invoke(app, arguments).stdout)["info"]["cost"]["sum"] == 20
    assert "solver" not in capfd.readouterr().out
    with pytest.raises(rollcast.UsageError, match="Unknown setting for an evaluation"):
        rollcast.evaluate(plant[1].path, learning_rate=1)
