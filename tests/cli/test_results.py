"""`check`, `evaluate --video`, `export` and `plot`."""

import imageio.v2 as imageio
import numpy as np
import pytest
from typer.testing import CliRunner

import rollcast
from rollcast.cli.app import app
from rollcast.cli.plots import curves, group_runs
from rollcast.job.planning.checking import check_env
from tests import envs
from tests.builders import SMALL


def invoke(*args):
    result = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def short_run(**settings):
    return rollcast.train("CartPole-v1", workers=0, steps=600, eval_episodes=2, **SMALL | settings).path


def test_check_shows_spaces_cost_memory_and_settings():
    output = invoke("check", "Pendulum-v1", "--algo", "td3")
    for words in ("no violation", "obs: float32[3]", "Box, 1 dimensions", "Step cost", "Memory", "critics: 2"):
        assert words in output


class OldStep(envs.Scripted):
    def step(self, action):
        return super().step(action)[:4]


class OldReset(envs.Scripted):
    def reset(self):
        return super().reset()[0]


class WrongShape(envs.Scripted):
    def observe(self):
        return np.zeros(3, np.float32)


class Unseeded(envs.Scripted):
    pass  # it shows its episode's number


@pytest.mark.parametrize(
    ("env", "fatal", "words"),
    [
        (OldStep, True, "terminated, truncated"),
        (OldReset, True, "seed=None"),
        (WrongShape, True, "shape (3,)"),
        (envs.PaysNaN, True, "finite number"),
        (Unseeded, False, "self.np_random"),
        (lambda: envs.Noise(truncate=False), False, "TimeLimit"),
    ],
)
def test_check_names_each_violation(env, fatal, words):
    assert [finding.fatal for finding in check_env({"env": env}).findings if words in finding.text] == [fatal]


def test_check_shows_the_model_that_a_warm_start_brings():
    first = rollcast.train("CartPole-v1", workers=0, steps=50, algo="rainbow", frame_stack=2, **SMALL)
    settings = check_env({"env": "CartPole-v1", "init_from": str(first.path)}).settings
    assert (settings.algo, settings.frame_stack) == ("rainbow", 2)


def test_a_run_is_filmed_exported_and_plotted(tmp_path):
    run = short_run()
    invoke("evaluate", run, "--episodes", 1, "--video", "film.mp4")
    frames = imageio.mimread("film.mp4", memtest=False)
    assert len(frames) > 5
    assert (frames[0] != frames[-1]).any()
    assert "obs: float32[batch, 4]" in invoke("export", run, "--out", "policy.onnx")
    invoke("plot", run, "--out", "plot.png")
    assert imageio.imread("plot.png").std() > 0


def test_runs_that_differ_only_in_seed_share_a_band():
    groups = group_runs([short_run(seed=1), short_run(seed=2), short_run(gamma=0.5)], "eval_return")
    assert {label: len(runs) for label, runs in groups.items()} == {
        "CartPole-v1 dqn gamma=0.99": 2,
        "CartPole-v1 dqn gamma=0.5": 1,
    }
    x, ys = curves([[{"x": 0, "y": 0}, {"x": 1, "y": 4}], [{"x": 0, "y": 2}, {"x": 2, "y": 6}]], "x", "y")
    assert (x[-1], ys[:, 0].tolist(), ys[:, -1].tolist()) == (2, [0, 2], [4, 6])


def test_filming_an_env_that_cannot_draw_says_what_it_needs():
    run = rollcast.train(envs.Noise, workers=0, steps=50, **SMALL)
    with pytest.raises(rollcast.UsageError, match="gave no picture"):
        invoke("evaluate", run.path, "--video", "film.mp4")
