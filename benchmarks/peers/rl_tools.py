"""RLtools' SAC, on its own defaults, which are for speed on Pendulum. It compiles C++ for a task, and keeps that."""

import gymnasium as gym
import numpy as np
from rltools import SAC

from peers.jobs import serve
from peers.watch import Watch

MOST_STEPS = 200_000  # its replay is made for them beforehand


def make(env: str) -> gym.Env:
    return gym.wrappers.RescaleAction(gym.make(env, disable_env_checker=True), -1, 1)


def compiled(env: str):
    name = "".join(filter(str.isalnum, env))
    return SAC(lambda: make(env), interface_name=name, enable_evaluation=False, STEP_LIMIT=MOST_STEPS)


def prepare(env: str) -> dict:
    compiled(env)
    return {}


def to_target(env: str, target: float, limit: float, seed: int) -> dict:
    state, watch, steps = compiled(env).State(seed), Watch(lambda: make(env), target, limit, seed), 0
    while watch.goes_on and not state.step():
        steps += 1
        watch.look(steps, lambda obs: np.array([state.action(each) for each in obs]))
    return watch.result() | {"env_steps": steps, "updates": steps}


if __name__ == "__main__":
    serve(prepare, to_target)
