"""Small envs whose best policy is known, and on which a careless learner finds another. The tests use them too."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

BLANK = np.zeros(1, np.float32)


class Bet(gym.Env):
    """One decision, with nothing to see. `odds` gives the usual payment, a rare one, and the rare one's chance."""

    observation_space = Box(-1, 1, (1,), np.float32)
    action_space = Discrete(2)

    def odds(self, action):
        raise NotImplementedError

    def mean(self, action):
        usual, rare, chance = self.odds(action)
        return float(usual + chance * (rare - usual))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return BLANK, {}

    def step(self, action):
        usual, rare, chance = self.odds(action)
        return BLANK, float(rare if self.np_random.random() < chance else usual), True, False, {}


class Shortcut(Bet):
    """The shortcut, action 1, nearly always gains 1 and is worth -1.02. The long way is worth 0."""

    def odds(self, action):
        return (1, -100, 0.02) if action else (0, 0, 0)


class Jackpot(Bet):
    """The lottery, action 1, nearly always pays nothing and is worth 5. The sure thing is worth 2."""

    def odds(self, action):
        return (0, 100, 0.05) if action else (2, 2, 0)


class Throttle(Bet):
    """Opening the throttle by u earns u, and risks a breakdown. It is worth u - 2u^2, which is highest at 0.25."""

    action_space = Box(0, 1, (1,), np.float32)

    def odds(self, action):
        return action[0], action[0] - 50, 0.04 * action[0] ** 2


class Ripening(gym.Env):
    """The first action picks the fruit for 1, or leaves it to ripen, which pays 2.5 on step `wait`."""

    observation_space = Box(-1, 1, (1,), np.float32)
    action_space = Discrete(2)

    def __init__(self, wait):
        self.wait = wait

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return BLANK, {}

    def step(self, action):
        self.age += 1
        reward = 2.5 if self.age == self.wait else float(self.age == 1 and action == 0)
        return np.float32([self.age / (self.wait + 1)]), reward, reward > 0, False, {}


def patience(wait=49):
    return gym.wrappers.TimeLimit(Ripening(wait), wait + 1)


class Sorter(gym.Env):
    """Twelve parts come by, and each shows which of six bins is its own. Ten more readings are noise. The best is 12.

    The episode terminates on a clock that is not shown.
    """

    BINS, NOISE, PARTS = 6, 10, 12
    observation_space = Box(0, 1, (BINS + NOISE,), np.float32)
    action_space = Discrete(BINS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.PARTS
        return self.next_part(), {}

    def next_part(self):
        obs = self.np_random.random(self.BINS + self.NOISE, np.float32)
        self.bin = int(obs[0] * self.BINS)
        obs[: self.BINS] = np.arange(self.BINS) == self.bin
        return obs

    def step(self, action):
        reward = float(action == self.bin)
        self.left -= 1
        return self.next_part(), reward, not self.left, False, {}


class DirtyPendulum(gym.Wrapper):
    """Pendulum-v1 with a `fault`: "offset" takes 1,000 from every reward. The others strike one step of a process.

    They are "reward" (-1e6), "prize" (1e6) and "reading" (1e9 on every sensor).
    """

    FAULTY_STEP = 500
    steps = 0

    def __init__(self, fault):
        super().__init__(gym.make("Pendulum-v1"))
        self.observation_space = Box(-np.inf, np.inf, (3,), np.float32)
        self.fault = fault

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        DirtyPendulum.steps += 1
        if self.fault == "offset":
            reward -= 1000
        elif DirtyPendulum.steps == self.FAULTY_STEP:
            reward = {"reward": -1e6, "prize": 1e6}.get(self.fault, reward)
            obs = np.full(3, 1e9, np.float32) if self.fault == "reading" else obs
        return obs, reward, terminated, truncated, info
