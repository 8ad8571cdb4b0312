"""Envs for the benchmarks."""

import itertools
import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np


class Numbered(gym.Env):
    """Every step in a run is different: the observation is (who, episode, step), and the reward follows from it."""

    LENGTH = 23
    observation_space = gym.spaces.Box(0, np.inf, (3,), np.float64)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, step_seconds=0.01):
        self.step_seconds, self.episodes = step_seconds, itertools.count()
        self.who = int.from_bytes(os.urandom(6))

    def reset(self, *, seed=None, options=None):
        self.episode, self.t = next(self.episodes), 0
        return self.observe(), {}

    def step(self, action):
        time.sleep(self.step_seconds)
        self.t += 1
        return self.observe(), float(self.episode % 7 + self.t), self.t == self.LENGTH, False, {}

    def observe(self):
        return np.array([self.who, self.episode, self.t], np.float64)


class Frames(gym.Env):
    """Pictures of noise, in an episode that never ends."""

    action_space = gym.spaces.Discrete(4)

    def __init__(self, shape=(84, 84)):
        self.observation_space = gym.spaces.Box(0, 255, tuple(shape), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return self.np_random.integers(256, size=self.observation_space.shape, dtype=np.uint8), 1.0, False, False, {}


class Waits(gym.Wrapper):
    """A simulator whose time goes on waiting."""

    def __init__(self, env, seconds=0.01):
        super().__init__(env)
        self.seconds = seconds

    def step(self, action):
        time.sleep(self.seconds)
        return self.env.step(action)


class Fragile(gym.Wrapper):
    """Raises when a file named after its process appears in `folder`."""

    def __init__(self, env, folder):
        super().__init__(env)
        self.trigger = Path(folder, f"raise-{os.getpid()}")

    def step(self, action):
        if self.trigger.exists():
            raise RuntimeError("an injected fault")
        return self.env.step(action)
