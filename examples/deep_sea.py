"""Deep Sea, from "Behaviour Suite for Reinforcement Learning" (Osband et al., 2020): a test of deep exploration.

    rollcast train examples/deep_sea.py:DeepSea --exploration bootstrap --stop-return 0.9

The agent sinks one row a step through a size x size grid, from the top left. Moving right costs a little, and only
moving right on every step finds the treasure: random play needs about 2**size episodes. Which action means "right"
is shuffled from cell to cell.
"""

import gymnasium as gym
import numpy as np


class DeepSea(gym.Env):
    def __init__(self, size=30, layout=0):
        self.size = size
        self.right = np.random.default_rng(layout).integers(2, size=(size, size)).tolist()
        self.observation_space = gym.spaces.Discrete(size * size + 1)  # the cell, or the sea bed
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = self.column = 0
        return 0, {}

    def step(self, action):
        reward = 0.0
        if action == self.right[self.row][self.column]:
            reward = float(self.column == self.size - 1) - 0.01 / self.size
            self.column = min(self.column + 1, self.size - 1)
        else:
            self.column = max(self.column - 1, 0)
        self.row += 1
        ended = self.row == self.size
        return self.size**2 if ended else self.row * self.size + self.column, reward, ended, False, {}
