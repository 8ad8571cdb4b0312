"""Small envs with known answers."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
from gymnasium.spaces import Box, Discrete


class Scripted(gym.Env):
    """Counts steps and episodes. Subclasses say what is seen and paid."""

    observation_space = Box(-np.inf, np.inf, (2,), np.float32)
    action_space = Discrete(2)

    def __init__(self, length=5, terminate=False, truncate=True, step_seconds=0.0):
        self.length, self.terminate, self.truncate, self.step_seconds = length, terminate, truncate, step_seconds
        self.episode = -1
        self.actions = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode += 1
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        if self.step_seconds:
            time.sleep(self.step_seconds)
        self.actions.append(np.copy(action))
        self.t += 1
        over = self.t >= self.length
        return self.observe(), self.pay(action), over and self.terminate, over and self.truncate, {}

    def observe(self):
        return np.array([self.episode, self.t], np.float32)

    def pay(self, action):
        return 1.0


class ScriptedBox(Scripted):
    action_space = Box(-2, 2, (2,), np.float32)


class Constant(Scripted):
    def observe(self):
        return np.ones(2, np.float32)


class ConstantBox(Constant):
    action_space = ScriptedBox.action_space


class Noise(Scripted):
    def observe(self):
        return self.np_random.standard_normal(2).astype(np.float32)


class NoiseBox(Noise):
    action_space = ScriptedBox.action_space


class ReusesArrays(ScriptedBox):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.buffer = np.zeros(2, np.float32)

    def observe(self):
        self.buffer[:] = super().observe()
        return self.buffer

    def pay(self, action):
        action[:] = 0
        return 1.0


class Offsets(Scripted):
    observation_space = Discrete(3, start=10)
    action_space = Discrete(3, start=-1)

    def observe(self):
        return 10 + int(self.np_random.integers(3))

    def pay(self, action):
        return float(action == -1)


class Lopsided(Constant):
    action_space = Box(np.float32([300, -0.01]), np.float32([500, 0.03]))
    best, span = np.array([450, 0]), np.array([200, 0.04])

    def pay(self, action):
        return -float(np.square((action - self.best) / self.span).sum())


class Float64(Scripted):
    observation_space = Box(-np.inf, np.inf, (2,), np.float64)
    action_space = Box(0.1, 0.7, (1,), np.float64)

    def observe(self):
        return self.np_random.standard_normal(2)

    def step(self, action):
        obs, _, terminated, truncated, info = super().step(action)
        return obs, np.array(action[0]), np.bool_(terminated), np.array(truncated), info


class Large(Scripted):
    observation_space = Box(0, 255, (12_000,), np.uint8)

    def observe(self):
        return np.full(12_000, self.t, np.uint8)


class Raises(Scripted):
    def pay(self, action):
        if len(self.actions) > 60:
            raise ZeroDivisionError("the simulator broke")
        return 1.0


class PaysNaN(Scripted):
    def pay(self, action):
        return np.nan if len(self.actions) == 60 else 1.0


class FailsOnce(Scripted):
    """In turn, one process of each role raises, exits, hangs or pays NaN. Files in `folder` say which have happened."""

    def __init__(self, folder, faults, role):
        super().__init__(length=7, terminate=True, truncate=False, step_seconds=0.002)
        self.folder, self.faults = Path(folder), faults if role in psutil.Process().cmdline()[0] else []

    def pay(self, action):
        fault = next((each for each in self.faults if not (self.folder / each).exists()), None)
        if len(self.actions) == 50 and fault:
            (self.folder / fault).touch()
            if fault == "raise":
                raise ZeroDivisionError("the simulator broke")
            if fault == "exit":
                os._exit(3)
            if fault == "hang":
                time.sleep(3600)
            return np.nan
        return 1.0


class NeverBuilds(Scripted):
    def __init__(self, only_in=""):
        super().__init__()
        if only_in in psutil.Process().cmdline()[0]:
            raise FileNotFoundError("no licence for the simulator")


class SlowToBuild(Scripted):
    def __init__(self):
        super().__init__(length=1, step_seconds=0.5)
        time.sleep(3 * ("Worker" in psutil.Process().cmdline()[0]))
