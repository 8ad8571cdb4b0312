"""Tells rewards that recur, however large, from a lone absurd one."""

import numpy as np

RECURS = 3  # a size of reward is real once it has been seen this many times
FENCE = 10.0  # how far beyond the recurring rewards a lone one may lie, in widths of their range
LARGEST = 1e30  # of a fence, so that sums of rewards stay within float32


class RewardRange:
    """Remembers the run's few lowest and highest rewards."""

    COUNTERS = ("lowest", "highest")

    def __init__(self) -> None:
        self.lowest: list[float] = []  # both run from the most extreme inwards
        self.highest: list[float] = []

    def observe(self, rewards: np.ndarray) -> bool:
        """Returns whether any of them was among the extremes."""
        low, high = self.recurring
        if not len(rewards) or (len(self.lowest) == RECURS and low <= rewards.min() and rewards.max() <= high):
            return False
        ordered = np.sort(rewards)
        self.lowest = sorted(self.lowest + ordered[:RECURS].tolist())[:RECURS]
        self.highest = sorted(self.highest + ordered[-RECURS:].tolist(), reverse=True)[:RECURS]
        return True

    @property
    def recurring(self) -> tuple[float, float]:
        """The range that is left without the most extreme rewards on each side."""
        low, high = sorted(self.lowest[-1:] + self.highest[-1:]) or (0.0, 0.0)
        return low, high

    @property
    def width(self) -> float:
        """Of the recurring range. While all that recurs is one number, the smallest reward besides 0 stands in."""
        low, high = self.recurring
        return high - low or min(filter(None, map(abs, self.lowest + self.highest)), default=0.0)

    @property
    def fences(self) -> tuple[float, float]:
        """A reward outside them is an outlier."""
        low, high = self.recurring
        return max(low - FENCE * self.width, -LARGEST), min(high + FENCE * self.width, LARGEST)

    @property
    def offset(self) -> float:
        """What all the recurring rewards have in common: the end of their range that is nearer 0, if 0 is outside."""
        low, high = self.recurring
        return min(max(0.0, low), high) if 0 < high - low < min(abs(low), abs(high)) else 0.0
