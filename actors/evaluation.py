"""Plays greedy episodes on frozen weights. Nothing that happens here reaches replay."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from rollcast import seeds
from rollcast.actors.envs import make_envs
from rollcast.actors.vector import EnvBatch
from rollcast.errors import RunFailed
from rollcast.exploration.agent import build_adapted_policy
from rollcast.plan import Plan
from rollcast.policies.frames import FrameStack
from rollcast.policies.policy import Policy
from rollcast.policies.state import State


class Wave(NamedTuple):
    """One episode from each of several envs. Taking the first few to end would favour short episodes."""

    returns: list[float]  # the env's own rewards, summed
    steps: int
    capped: int  # episodes that were cut at the step limit


def joined(waves: Iterable[Wave]) -> Wave:
    return Wave(*(functools.reduce(operator.add, field) for field in zip(Wave([], 0, 0), *waves, strict=True)))


def play_wave(
    policy: Policy,
    envs: EnvBatch,
    episodes: int,
    max_steps: int,
    rng: np.random.Generator,
) -> Iterator[Wave | None]:
    """Plays at most `episodes`, from fresh seeds. Yields None before each step, and at last the result."""
    obs, playing = envs.reset(rng), np.arange(envs.count) < episodes
    returns, steps = np.zeros(envs.count), 0
    policy.reset()
    frames = FrameStack(policy.obs_spec.frames)
    greedy = policy.for_batches_like(frames.peek(obs), lambda distribution: distribution.mode())
    for _ in range(max_steps):
        yield None
        step = envs.step(policy.action_spec.to_env_np(greedy(frames.push(obs)).numpy()), playing)
        np.add(returns, step.reward, out=returns, where=playing)
        steps += int(np.count_nonzero(playing))
        obs, playing = step.obs, playing & ~(step.terminated | step.truncated)
        if not playing.any():
            break
    if not np.isfinite(returns).all():
        raise RunFailed("The env gave a reward that is not finite during evaluation.")
    yield Wave(returns[:episodes].tolist(), steps, int(np.count_nonzero(playing)))


class Evaluator:
    def __init__(self, plan: Plan, serial: int = 0) -> None:
        settings = plan.settings
        self.max_steps = settings.eval_max_steps
        self.rng = seeds.generator(settings.seed, "evaluation", serial, plan.epoch)
        quota = math.ceil(settings.eval_episodes / (1 if settings.workers == 0 else settings.evaluators))
        self.envs = make_envs(plan.env, settings, min(quota, settings.envs_per_worker))
        self.policy = build_adapted_policy(settings, plan.spaces)

    def begin(self, state: State, episodes: int) -> None:
        self.policy.set_state(state)
        self._steps = play_wave(self.policy, self.envs, episodes, self.max_steps, self.rng)

    def advance(self, pause: Callable[[], bool]) -> Wave | None:
        """Plays on until the wave is over, or `pause` says to."""
        while (wave := next(self._steps)) is None and not pause():
            pass
        return wave

    def play(self, state: State, episodes: int, abandon: Callable[[], bool] = lambda: False) -> Wave:
        self.begin(state, episodes)
        return self.advance(abandon) or joined([])

    def close(self) -> None:
        self.envs.close()
