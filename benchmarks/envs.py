"""Envs for the benchmarks."""

import fcntl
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

    def __init__(self, step_seconds=0.01, env_index=0):
        self.step_seconds, self.env_index, self.episodes = step_seconds, env_index, itertools.count()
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


class Noise(gym.Env):
    """Observations of noise, in episodes of one length. A few are drawn ahead, so that a step costs almost nothing."""

    LENGTH = 200

    def __init__(self, observation_space, actions=4):
        self.observation_space, self.action_space = observation_space, gym.spaces.Discrete(actions)
        self.observations = itertools.cycle([observation_space.sample() for _ in range(7)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return next(self.observations), {}

    def step(self, action):
        self.t += 1
        return next(self.observations), 1.0, False, self.t == self.LENGTH, {}


class Frames(Noise):
    def __init__(self, shape=(84, 84)):
        super().__init__(gym.spaces.Box(0, 255, tuple(shape), np.uint8))


class Wide(Noise):
    def __init__(self):
        super().__init__(gym.spaces.Box(-1, 1, (512,)), actions=18)


class Mixed(Noise):
    """A Dict of two vectors and a choice, and of a picture too if that has a `side`."""

    def __init__(self, side=0):
        parts = {name: gym.spaces.Box(-1, 1, (size,)) for name, size in (("joints", 12), ("goal", 3))}
        picture = {"camera": gym.spaces.Box(0, 255, (side, side, 3), np.uint8)} if side else {}
        super().__init__(gym.spaces.Dict(parts | picture | {"mode": gym.spaces.Discrete(5)}))


BY_NAME = {  # as in work.py
    "Frames": lambda: Frames((4, 84, 84)),
    "Camera": lambda: Mixed(side=64),
    "Choices": lambda: Noise(gym.spaces.Discrete(60_000)),
}


class Fragile(gym.Wrapper):
    """Raises, or pays NaN, when a file named `raise-PID` or `nan-PID` appears in `folder`.

    Around an env with an `env_index` it also keeps books there: `instance-INDEX` names the process that last began to
    step under that number, and `journal` has a line for each opening, closing, and clash of two over one number.
    """

    def __init__(self, env, folder):
        super().__init__(env)
        self.folder, self.pid, self.stepped = Path(folder), os.getpid(), False
        self.index = getattr(env.unwrapped, "env_index", None)
        self.triggers = [self.folder / f"{fault}-{self.pid}" for fault in ("raise", "nan")]
        if self.index is not None:
            self.port = (self.folder / f"port-{self.index}").open("w")
            try:
                fcntl.flock(self.port, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self.note("clash")
            self.note("open")

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        if self.index is not None and not self.stepped:
            self.stepped = True
            (self.folder / f"instance-{self.index}").write_text(str(self.pid))
        for trigger in filter(Path.exists, self.triggers):
            trigger.unlink()
            if trigger.name.startswith("raise"):
                raise RuntimeError("an injected fault")
            reward = np.nan
        return obs, reward, *rest

    def close(self):
        if self.index is not None:
            self.note("close")
            self.port.close()
        super().close()

    def note(self, what):
        with (self.folder / "journal").open("a") as file:
            file.write(f"{what} {self.pid}\n")
