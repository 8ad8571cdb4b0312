"""Stable-Baselines3, and SBX, which has the same interface. The PEER variable says which."""

import importlib
import os
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv

from envs import BY_NAME
from peers.curves import off_policy_curve, recurrent_curve
from peers.jobs import serve
from peers.watch import Watch
from peers.zoo import ZOO
from questions import find
from timing import microseconds, rate
from work import CAMERA, ENVS, EPSILON, FRAMES, GAMMA, LEARNING_RATE, MINATAR, NOISE, Work

BUDGET = 10**8  # steps; a limit on time comes first
library = importlib.import_module("sbx" if os.environ.get("PEER") == "sbx" else "stable_baselines3")


class OneConvolution(BaseFeaturesExtractor):
    def __init__(self, space: gym.spaces.Box) -> None:
        height, width, channels = space.shape
        super().__init__(space, 16 * (height - 2) * (width - 2))
        self.convolution = torch.nn.Conv2d(channels, 16, 3)

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        return self.convolution(obs.movedim(-1, 1)).relu().flatten(1)


class Watched(BaseCallback):
    def __init__(self, watch: Watch) -> None:
        super().__init__()
        self.watch = watch

    def _on_step(self) -> bool:
        return self.watch.goes_on

    def _on_rollout_start(self) -> None:
        """A rollout starts just after the updates, so the policy is at its newest."""
        model = self.model
        self.watch.look(
            model.num_timesteps - model.learning_starts, lambda obs: model.predict(obs, deterministic=True)[0]
        )


def build(algo: str, env: Any, hidden: list[int], encoder: type | None = None, **settings: Any) -> Any:
    if algo == "ddpg":
        ou = settings.pop("ou_noise", None)
        noise = OrnsteinUhlenbeckActionNoise if ou else NormalActionNoise
        settings["action_noise"] = noise(np.zeros(1), np.full(1, ou or NOISE))
    kind, policy = (
        getattr(library, algo.upper()),
        {FRAMES: "CnnPolicy", CAMERA: "MultiInputPolicy"}.get(env, "MlpPolicy"),
    )
    network = {"net_arch": hidden} | ({"features_extractor_class": encoder} if encoder else {})
    if policy != "MlpPolicy":  # its encoder ends in the first dense layer
        width = "features_dim" if env == FRAMES else "cnn_output_dim"
        network = {"net_arch": hidden[1:], "features_extractor_kwargs": {width: hidden[0]}}
    model = kind(
        policy, BY_NAME[env]() if env in BY_NAME else env, policy_kwargs=network, **{"device": "cpu"} | settings
    )
    model.set_logger(Logger(None, []))  # or each call of `learn` makes a folder
    return model


def build_for(work: Work, env: Any, **settings: Any) -> Any:
    same = {"batch_size": work.batch, "buffer_size": work.capacity, "gamma": GAMMA, "learning_rate": LEARNING_RATE}
    return build(
        work.algo, env, work.hidden, OneConvolution if work.env == MINATAR else None, seed=0, **same, **settings
    )


def updates(work: dict, device: str, seconds: float) -> dict:
    job = Work(**work)
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.benchmark = True
    model = build_for(job, job.env, device=device, learning_starts=2 * job.capacity).learn(job.capacity)
    count = 1 if job.env in BY_NAME else 16

    def train() -> int:
        model.train(gradient_steps=count, batch_size=job.batch)
        return count

    return {"rate": rate(train, seconds, device)}


def steps(work: dict, seconds: float) -> dict:
    job = Work(**work)
    if job.env == MINATAR:
        importlib.import_module("minatar.gym").register_envs()
    env = DummyVecEnv([lambda: gym.make(job.env, disable_env_checker=True)] * ENVS)
    own = {"exploration_initial_eps": EPSILON, "exploration_final_eps": EPSILON} if job.algo == "dqn" else {}
    model = build_for(job, env, learning_starts=job.warmup, train_freq=1, gradient_steps=job.round_updates, **own)
    model.learn(job.warmup + ENVS)
    steps_before, updates_before = model.num_timesteps, model._n_updates

    def one_round() -> int:
        model.learn(ENVS, reset_num_timesteps=False)
        return ENVS

    measured = rate(one_round, seconds)
    ratio = (model.num_timesteps - steps_before) / (model._n_updates - updates_before)
    return {"rate": measured, "steps_per_update": ratio}


def to_target(env: str, target: float, limit: float, seed: int) -> dict:
    settings = dict(ZOO[env])
    if "exploration_steps" in settings:
        settings["exploration_fraction"] = settings.pop("exploration_steps") / BUDGET
    model = build(env=env, seed=seed, **settings)
    watch = Watch(lambda: gym.make(env, disable_env_checker=True), target, limit, seed)
    model.learn(BUDGET, Watched(watch))
    return watch.result() | {"env_steps": model.num_timesteps, "updates": model._n_updates}


def answer(name: str | int, seed: int) -> dict:
    """RL Zoo's settings, but with as many samples for each step as rollcast's defaults train on."""
    question = find(name)
    env = question.make()
    if isinstance(env.action_space, gym.spaces.Discrete):
        settings = ZOO["LunarLander-v3"] | {"train_freq": 16, "gradient_steps": 1}
        settings["exploration_fraction"] = settings.pop("exploration_steps") / question.steps
    else:
        settings = ZOO["Pendulum-v1"] | {"train_freq": 8, "learning_starts": 1000}
    model = build(env=env, seed=seed, **settings).learn(question.steps)
    discrete = settings["algo"] == "dqn"
    return {
        "answer": question.read(lambda obs: (int if discrete else np.array)(model.predict(obs, deterministic=True)[0]))
    }


def predict(work: dict, seconds: float) -> dict:
    model = build_for(Work(**work), work["env"])
    obs = np.zeros(model.observation_space.shape, np.float32)
    return {"microseconds": microseconds(lambda: model.predict(obs, deterministic=True), seconds)}


if __name__ == "__main__":
    serve(updates, steps, to_target, answer, predict, off_policy_curve, recurrent_curve)
