"""Tells rewards that recur, however large, from a lone absurd one."""

import numpy as np

RECURS = 3  # a size of reward is real once it has been seen on this many occasions
OCCASION_STEPS = 64  # of one env; a solver that blows up is absurd for several steps together
FENCE = 10.0  # how far beyond the recurring rewards a lone one may lie, in widths of their range
LARGEST = 1e30  # of a fence, so that sums of rewards stay within float32


class RewardRange:
    """Remembers the run's few lowest and highest rewards, each from another occasion."""

    COUNTERS = ("lowest", "highest")

    def __init__(self) -> None:
        self.lowest: dict[str, float] = {}  # by occasion
        self.highest: dict[str, float] = {}

    def observe(self, rewards: np.ndarray, valid: np.ndarray, stream: object, first_step: int) -> bool:
        """Takes [T, N] of a stream, each of whose envs has made `first_step` steps. Returns whether any was extreme."""
        seen, (low, high) = rewards[valid], self.recurring
        if not len(seen) or (len(self.lowest) == RECURS and low <= seen.min() and seen.max() <= high):
            return False
        spans, starts = np.unique((first_step + np.arange(len(rewards))) // OCCASION_STEPS, return_index=True)
        for sign, kept in ((1, self.lowest), (-1, self.highest)):
            least = np.minimum.reduceat(np.where(valid, sign * rewards, np.inf), starts)
            for span, env in zip(*np.unravel_index(least.argsort(axis=None)[:RECURS], least.shape), strict=True):
                occasion = f"{stream}/{env}/{spans[span]}"
                if least[span, env] < sign * kept.get(occasion, sign * np.inf):
                    kept[occasion] = sign * float(least[span, env])
            for occasion in sorted(kept, key=kept.__getitem__, reverse=sign < 0)[RECURS:]:
                del kept[occasion]
        return True

    @property
    def extremes(self) -> set[float]:
        return {*self.lowest.values(), *self.highest.values()}

    @property
    def recurring(self) -> tuple[float, float]:
        """The range that is left without the most extreme occasions on each side."""
        low, high = sorted([max(self.lowest.values(), default=0.0), min(self.highest.values(), default=0.0)])
        return low, high

    @property
    def width(self) -> float:
        """Of the recurring range. While all that recurs is one number, the smallest reward besides 0 stands in."""
        low, high = self.recurring
        return high - low or min(filter(None, map(abs, self.extremes)), default=0.0)

    @property
    def fences(self) -> tuple[float, float]:
        """A reward outside them is an outlier."""
        low, high = self.recurring
        return max(low - FENCE * self.width, -LARGEST), min(high + FENCE * self.width, LARGEST)

    @property
    def offset(self) -> float:
        """The end of the recurring range that is nearer 0, if the range is further from 0 than it is wide."""
        low, high = self.recurring
        return min(max(0.0, low), high) if 0 < high - low < min(abs(low), abs(high)) else 0.0
