"""The tasks with a known answer, and how a policy's answer is read. It imports no library that is under test."""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym

import known
from random_mdp import RandomMDP

Act = Callable[[Any], Any]

GAP = 0.95  # of the way from random play to the best, that a policy must close on a random MDP
MDP_STEPS = 100_000


class Question(NamedTuple):
    make: Callable[[], gym.Env]
    steps: int
    read: Callable[[Act], float]  # a policy's answer
    right: tuple[float, float]  # the answers that count, lowest and highest
    wanted: str

    def is_right(self, answer: float) -> bool:
        return self.right[0] <= answer <= self.right[1]


def mean_return(make: Callable[[], gym.Env], episodes: int, act: Act) -> float:
    env, returns = gym.wrappers.TimeLimit(make(), 200), []
    for episode in range(episodes):
        (obs, _), total, over = env.reset(seed=episode), 0.0, False
        while not over:
            obs, reward, terminated, truncated, _ = env.step(act(obs))
            total, over = total + reward, terminated or truncated
        returns.append(total)
    return statistics.fmean(returns)


def _bet(bet: type[known.Bet], right: tuple[float, float], wanted: str) -> Question:
    """Its answer is the exact mean of the action chosen."""
    return Question(bet, 40_000, lambda act: bet().mean(act(known.BLANK)), right, wanted)


def _played(make: Callable[[], gym.Env], steps: int, episodes: int, least: float, wanted: str) -> Question:
    return Question(make, steps, partial(mean_return, make, episodes), (least, float("inf")), wanted)


def _dirty(fault: str) -> Question:
    clean = _played(partial(gym.make, "Pendulum-v1"), 12_000, 50, -200, "-200 when clean")
    return clean._replace(make=partial(known.DirtyPendulum, fault))


def mdp(number: int) -> Question:
    return Question(partial(RandomMDP, number), MDP_STEPS, RandomMDP(number).gap_closed, (GAP, 1.001), f"{GAP}")


QUESTIONS = {
    "A rare loss": _bet(known.Shortcut, (0, 0), "0, not -1.02"),
    "A rare prize": _bet(known.Jackpot, (5, 5), "5, not 2"),
    "A risky throttle": _bet(known.Throttle, (0.08, 0.125), "0.08 to 0.125, not -1"),
    "One reward of -1e6": _dirty("reward"),
    "One reading of 1e9": _dirty("reading"),
    "-1,000 on every reward": _dirty("offset"),
    "A late payment": _played(known.patience, 60_000, 1, 2.5, "2.5, not 1"),
    "Useless readings": _played(known.Sorter, 60_000, 200, 11.8, "11.8 of 12"),
    "CliffWalking-v1": _played(partial(gym.make, "CliffWalking-v1"), 60_000, 1, -13, "-13"),
}


def find(name: str | int) -> Question:
    return mdp(name) if isinstance(name, int) else QUESTIONS[name]


def make_env(name: str | int) -> gym.Env:
    return find(name).make()
