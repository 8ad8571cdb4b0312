"""Your own exploration strategy: now and then, pick a random action and hold it for several steps.

rollcast train Acrobot-v1 --exploration examples/sticky_exploration.py:Sticky --set exploration_args.hold=8
"""

import numpy as np

import rollcast


class Sticky(rollcast.Exploration):
    action_kinds = ("Discrete",)

    def __init__(self, context, chance: float = 0.05, hold: int = 4):
        super().__init__(context)
        self.chance, self.hold = chance, hold
        self.held = np.zeros(self.num_envs, np.int64)  # one entry for each of this worker's envs
        self.steps_left = np.zeros(self.num_envs, np.int64)

    def on_episode_start(self, mask):
        self.steps_left[mask] = 0

    def get_exploration_action(self, distribution, timestep, explore=True):
        greedy = distribution.mode().numpy()
        if not explore:
            return greedy, None
        begins = (self.steps_left <= 0) & (self.rng.random(self.num_envs) < self.chance)
        self.held[begins] = self.rng.integers(self.spaces.action.size, size=begins.sum())
        self.steps_left[begins] = self.hold
        self.steps_left -= 1
        return np.where(self.steps_left >= 0, self.held, greedy), None  # no log-probabilities

    def level(self, timestep):
        return self.chance
