"""Stable-Baselines3, and SBX, which has the same interface. The PEER variable says which."""

import importlib
import os
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.noise import NormalActionNoise

from envs import Frames
from peers.jobs import serve
from timing import rate
from work import FRAMES, GAMMA, LEARNING_RATE, Work

library = importlib.import_module("sbx" if os.environ.get("PEER") == "sbx" else "stable_baselines3")


def build(algo: str, env: Any, hidden: list[int], **settings: Any) -> Any:
    if algo == "ddpg":
        settings["action_noise"] = NormalActionNoise(np.zeros(1), np.full(1, 0.1))
    kind, policy = getattr(library, algo.upper()), "MlpPolicy"
    if env == FRAMES:  # its encoder ends in the dense layer of 512
        env, policy, hidden = Frames((4, 84, 84)), "CnnPolicy", hidden[1:]
    return kind(policy, env, policy_kwargs={"net_arch": hidden}, **{"device": "cpu"} | settings)


def build_for(work: Work, env: Any, **settings: Any) -> Any:
    same = {"batch_size": work.batch, "buffer_size": work.capacity, "gamma": GAMMA, "learning_rate": LEARNING_RATE}
    return build(work.algo, env, work.hidden, seed=0, **same, **settings)


def updates(work: dict, device: str, seconds: float) -> dict:
    job = Work(**work)
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.benchmark = True
    model = build_for(job, job.env, device=device, learning_starts=2 * job.capacity).learn(job.capacity)
    steps = 1 if job.env == FRAMES else 16

    def train() -> int:
        model.train(gradient_steps=steps, batch_size=job.batch)
        return steps

    return {"rate": rate(train, seconds, device)}


if __name__ == "__main__":
    serve(updates)
