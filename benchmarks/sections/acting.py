"""The time of `policy.act` on one observation, against Stable-Baselines3's `predict` on a network of the same size."""

from argparse import Namespace

import numpy as np
import torch

import rollcast

from runs import scratch_run
from suite import Section, noted
from tables import figure, table, times
from timing import microseconds
from work import Work

SECONDS = 1
WORK = [Work("dqn", "CartPole-v1", [64, 64], 1), Work("ddpg", "Pendulum-v1", [64, 64], 1)]


def measure_work(work: Work, options: Namespace) -> dict:
    with scratch_run() as run:
        rollcast.train(work.env, workers=0, steps=100, hidden_sizes=work.hidden, out=run)
        policy = rollcast.load_policy(run)
    torch.set_num_threads(1)
    obs, seconds = np.zeros(policy.obs_spec.shape, np.float32), SECONDS * options.scale
    theirs = options.peers.run("sb3", "predict", 1, work=work._asdict(), seconds=seconds)
    return {"rollcast": microseconds(lambda: policy.act(obs), seconds), "sb3": theirs["microseconds"]}


def measure(options: Namespace) -> dict:
    return {f"{work.algo.upper()}, {work.env}": noted(work.env, measure_work(work, options)) for work in WORK}


def show(results: dict) -> str:
    rows = [
        [label, figure(each["rollcast"]), figure(each["sb3"]), times(each["sb3"] / each["rollcast"])]
        for label, each in results.items()
    ]
    return table(["Policy", "`policy.act`, µs", "SB3's `predict`, µs", "Our lead"], rows)


ACTING = Section("acting", measure, show)
