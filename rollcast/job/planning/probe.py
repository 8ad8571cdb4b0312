"""Builds the env once, to learn its spaces and what a step costs."""

import statistics
import time
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from rollcast.actors import atari
from rollcast.actors.envs import find_env, make_envs
from rollcast.plan import EnvSource
from rollcast.policies.spaces import Spaces
from rollcast.settings import Settings

PROBE_STEPS = 50
PROBE_SECONDS = 0.1


class EnvFacts(NamedTuple):
    spaces: Spaces
    step_seconds: float
    reset_seconds: float
    build_seconds: float
    time_limit: int | None
    reward_threshold: float | None
    defaults: dict[str, Any]  # settings that go with the way this env is built


def probe_env(source: EnvSource, settings: Settings) -> EnvFacts:
    began = time.perf_counter()
    with closing(make_envs(source, settings, 1)) as envs:
        rng, built = np.random.default_rng(0), time.perf_counter()
        obs = envs.reset(rng)
        reset_seconds, (spec, action) = time.perf_counter() - built, envs.spaces
        costs: list[float] = []
        while len(costs) < PROBE_STEPS and sum(costs) < PROBE_SECONDS:
            actions = action.to_env_np(action.uniform(rng, envs.count, spec.mask(obs))[0])
            started = time.perf_counter()
            obs = envs.step(actions).obs
            costs.append(time.perf_counter() - started)
    is_atari = atari.is_atari(find_env(source))
    return EnvFacts(
        envs.spaces,
        statistics.median(costs) / envs.count,
        reset_seconds / envs.count,
        (built - began) / envs.count,
        envs.time_limit,
        getattr(find_env(source), "reward_threshold", None) or getattr(envs.spec, "reward_threshold", None),
        {"frame_stack": atari.FRAMES, "eval_max_steps": atari.MAX_STEPS} if is_atari else {},
    )
