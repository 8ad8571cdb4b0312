"""Bit flipping, from Andrychowicz et al., 2017, "Hindsight experience replay". It imports nothing of rollcast."""

import gymnasium as gym
import numpy as np


class BitFlipping(gym.Env):
    """Each action flips one bit. Every step costs 1, until the bits are those of the goal."""

    def __init__(self, bits=30):
        self.observation_space = gym.spaces.Dict(
            achieved_goal=gym.spaces.MultiBinary(bits), desired_goal=gym.spaces.MultiBinary(bits)
        )
        self.action_space = gym.spaces.Discrete(bits)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.action_space.n), dtype=np.int8)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.bits[action] ^= 1
        self.steps += 1
        reward = self.compute_reward(self.bits, self.goal, {})
        return self.observe(), reward, reward == 0, self.steps == len(self.bits), {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -float((achieved_goal != desired_goal).any())

    def observe(self):
        return {"achieved_goal": self.bits, "desired_goal": self.goal}
