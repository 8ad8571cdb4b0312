"""A seeded family of small decision problems, each solved exactly by value iteration."""

from collections.abc import Callable

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

GAMBLES = 0.3  # the share of state-action pairs that have a rare loss or prize
LOOKS = 200  # at each state, with fresh distractors, to find how a policy acts there


class RandomMDP(gym.Env):
    """4 to 10 states, shown one-hot beside 2 to 10 readings of noise, and 2 to 4 actions with random transitions.

    Mean rewards are standard normal, times a unit of 0.01 to 100. Each reward has Student's t noise (3 degrees of
    freedom), and a gamble also has a loss or a prize of 10 to 30 units, 2 to 5 times in 100. Episodes last 30 to 100
    steps on a clock that is not shown, and end as terminated in half of the problems and as truncated in the others.
    """

    def __init__(self, number):
        rng = np.random.default_rng(number)
        self.states, actions, self.distractors = rng.integers([4, 2, 2], [11, 5, 11]).tolist()
        pairs = (self.states, actions)
        self.length, self.terminates = int(rng.integers(30, 101)), bool(rng.integers(2))
        self.transitions = rng.dirichlet(np.full(self.states, 0.3), pairs)
        self.unit = 10 ** rng.uniform(-2, 2)
        self.means = rng.standard_normal(pairs)
        self.chances = rng.uniform(0.02, 0.05, pairs) * (rng.random(pairs) < GAMBLES)
        self.stakes = rng.uniform(10, 30, pairs) * rng.choice([-1, 1], pairs)
        self._thresholds = self.transitions.cumsum(axis=2)[:, :, :-1]
        self.observation_space = Box(-np.inf, np.inf, (self.states + self.distractors,), np.float32)
        self.action_space = Discrete(actions)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = int(self.np_random.integers(self.states)), 0
        return self.show(self.state, self.np_random), {}

    def step(self, action):
        rng, pair = self.np_random, (self.state, action)
        gamble = self.stakes[pair] * ((rng.random() < self.chances[pair]) - self.chances[pair])
        reward = self.unit * float(self.means[pair] + gamble + 0.5 * rng.standard_t(3))
        self.state, self.steps = int(self._thresholds[pair].searchsorted(rng.random())), self.steps + 1
        over = self.steps == self.length
        return self.show(self.state, rng), reward, over and self.terminates, over and not self.terminates, {}

    def show(self, state, rng):
        obs = np.zeros(self.observation_space.shape, np.float32)
        obs[state], obs[self.states :] = 1, rng.standard_normal(self.distractors)
        return obs

    def gap_closed(self, act: Callable[[np.ndarray], int]) -> float:
        """Where a policy's exact expected return lies: 0 is random play's, and 1 the best, which may read the clock."""
        rng, actions = np.random.default_rng(0), self.action_space.n
        taken = [[act(self.show(state, rng)) for _ in range(LOOKS)] for state in range(self.states)]
        shares = np.array([np.bincount(each, minlength=actions) for each in taken]) / LOOKS
        own = self._expected_return(lambda q: (q * shares).sum(axis=1))
        random, best = (self._expected_return(lambda q, pick=pick: pick(q, axis=1)) for pick in (np.mean, np.max))
        return (own - random) / (best - random)

    def _expected_return(self, value_of: Callable[[np.ndarray], np.ndarray]) -> float:
        """Backward from the episode's end. `value_of` maps action values, [S, A], to state values, [S]."""
        values = np.zeros(self.states)
        for _ in range(self.length):
            values = value_of(self.means + self.transitions @ values)
        return float(values.mean())
