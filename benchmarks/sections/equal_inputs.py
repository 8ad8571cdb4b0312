"""Updates a second beside Stable-Baselines3 on equal work, for each kind of large observation, on a CPU."""

from argparse import Namespace

import torch

from envs import BY_NAME
from learners import filled, make_plan, update_rate
from machine import cores
from suite import Section, noted
from tables import figure, table, versus
from work import CAMERA, CHOICES, FRAMES, Work

SECONDS = 3
WORK = {
    "Discrete(60000), 64x64, batch 256": Work("dqn", CHOICES, [64, 64], 256, capacity=2000),
    "Image, 84x84, 4 frames, batch 32": Work("dqn", FRAMES, [512], 32, capacity=2000),
    "Dict with a 64x64 colour image, batch 32": Work("dqn", CAMERA, [512], 32, capacity=2000),
}


def ours(work: Work, threads: int, seconds: float) -> float:
    torch.set_num_threads(threads)
    plan = make_plan(BY_NAME[work.env], **work.settings(), mixed_precision=False, workers=0)
    return update_rate(filled(plan, 512), seconds)


def measure(options: Namespace) -> dict:
    results, seconds = {}, SECONDS * options.scale
    for label, work in WORK.items():
        own = max(ours(work, threads, seconds) for threads in {1, len(cores())})
        theirs = options.peers.fastest("sb3", "updates", work=work._asdict(), device="cpu", seconds=seconds)
        results[label] = noted(label, {"rollcast": own, "sb3": theirs["rate"]})
    return results


def show(results: dict) -> str:
    rows = [[label, figure(each["rollcast"]), versus(each["rollcast"], each["sb3"])] for label, each in results.items()]
    return table(["Updates/s, float32", "rollcast", "SB3 (our lead)"], rows)


EQUAL_INPUTS = Section("equal-inputs", measure, show)
