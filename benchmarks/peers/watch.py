"""Stops a peer at a target, and keeps the time of evaluation off its clock."""

import time
from collections.abc import Callable

import gymnasium as gym
import numpy as np

Act = Callable[[np.ndarray], np.ndarray]  # a batch of observations to greedy actions

EPISODES = 20
SCREEN = 4  # episodes played first; the others only if one of these reaches the target
LEAST_GAP = 256  # steps between evaluations,
GAP_SHARE = 0.05  # or this share of those since learning began


class Watch:
    def __init__(self, make: Callable[[], gym.Env], target: float, limit: float, seed: int) -> None:
        began = time.perf_counter()
        self.target, self.limit = target, limit
        self.envs = [make() for _ in range(EPISODES)]
        self.rng = np.random.default_rng(seed)
        self.due, self.solved = LEAST_GAP, False
        self.score: float | None = None
        self.started = time.perf_counter()
        self.eval_seconds = self.setup_seconds = self.started - began

    @property
    def train_seconds(self) -> float:
        return time.perf_counter() - self.started - (self.eval_seconds - self.setup_seconds)

    @property
    def goes_on(self) -> bool:
        return not self.solved and self.train_seconds < self.limit

    def result(self) -> dict:
        return {name: getattr(self, name) for name in ("solved", "train_seconds", "eval_seconds", "score")}

    def look(self, learned: int, act: Act) -> None:
        """`learned` counts the steps since learning began."""
        if learned < self.due:
            return
        began = time.perf_counter()
        self.due = learned + max(LEAST_GAP, GAP_SHARE * learned)
        returns = self._play(act, self.envs[:SCREEN])
        if returns.max() >= self.target:
            self.score = float(np.concatenate([returns, self._play(act, self.envs[SCREEN:])]).mean())
            self.solved = self.score >= self.target
        self.eval_seconds += time.perf_counter() - began

    def _play(self, act: Act, envs: list[gym.Env]) -> np.ndarray:
        obs = np.array([env.reset(seed=int(self.rng.integers(2**31)))[0] for env in envs])
        returns, live = np.zeros(len(envs)), set(range(len(envs)))
        while live:
            actions = act(obs)
            for index in list(live):
                obs[index], reward, over, cut, _ = envs[index].step(actions[index])
                returns[index] += reward
                if over or cut:
                    live.remove(index)
        return returns
