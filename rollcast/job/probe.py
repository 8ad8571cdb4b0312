"""Builds the env once, to learn its spaces and what a step costs."""

import statistics
import time
from contextlib import closing
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rollcast.actors.envs import find_env, make_envs
from rollcast.errors import UsageError
from rollcast.plan import EnvSource
from rollcast.policies.spaces import Spaces

PROBE_STEPS = 50
PROBE_SECONDS = 0.1


class EnvFacts(NamedTuple):
    spaces: Spaces
    step_seconds: float
    reset_seconds: float
    build_seconds: float
    time_limit: int | None = None
    reward_threshold: float | None = None


def probe_env(source: EnvSource, kwargs: dict[str, Any]) -> EnvFacts:
    began = time.perf_counter()
    try:
        envs = make_envs(source, kwargs, 1)
    except gym.error.DependencyNotInstalled as error:
        raise UsageError(str(error)) from error
    with closing(envs):
        rng, action = np.random.default_rng(0), envs.spaces.action
        built = time.perf_counter()
        envs.reset(rng)
        reset_seconds = time.perf_counter() - built
        costs: list[float] = []
        while len(costs) < PROBE_STEPS and sum(costs) < PROBE_SECONDS:
            actions = action.to_env_np(action.uniform(rng, envs.count)[0])
            started = time.perf_counter()
            envs.step(actions)
            costs.append(time.perf_counter() - started)
        return EnvFacts(
            envs.spaces,
            statistics.median(costs) / envs.count,
            reset_seconds / envs.count,
            (built - began) / envs.count,
            kwargs.get("max_episode_steps") or getattr(envs.spec, "max_episode_steps", None),
            getattr(find_env(source), "reward_threshold", None) or getattr(envs.spec, "reward_threshold", None),
        )
