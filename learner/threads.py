"""Finds the number of threads that trains fastest just now.

More threads help a large network only while their cores are free: when one is taken, all the others wait for it.
"""

import itertools
import math
from collections.abc import Sequence

from rollcast.data.plan import Plan
from rollcast.system.resources import usable_cores

MAX_THREADS = 8
THREADED_WORK = 15_000_000  # multiplications in one forward pass of a batch
SETTLED_SECONDS = 3.0  # of training between two trials, at least
TRIAL_SHARE = 0.03  # of the time, at most, that trials may lose
TRIAL_SECONDS = 0.15
HOPELESS_SECONDS = 0.5  # lost in one trial


def thread_choices(plan: Plan) -> list[int]:
    """The numbers worth trying, fewest first. Small matrices are fastest on one thread."""
    settings = plan.settings
    widths = [math.prod(plan.spaces.obs.input_shape), *settings.hidden_sizes]
    work = settings.batch_size * sum(a * b for a, b in itertools.pairwise(widths))
    if settings.device == "cuda" or (work < THREADED_WORK and not settings.encoder):
        return [1]
    cores = usable_cores()
    return sorted({min(max(1, count), MAX_THREADS) for count in (1, cores - (settings.workers or 0), cores)})


class ThreadTuner:
    def __init__(self, choices: Sequence[int]) -> None:
        self.best = self.threads = choices[0]
        self._challengers = itertools.cycle(choices)
        self._has_choice = len(set(choices)) > 1
        self._best_rate = self._seconds = self._lost = self._age = 0.0
        self._updates = 0
        self._begin(self.best, TRIAL_SECONDS)

    def observe(self, updates: int, seconds: float) -> int:
        """Takes a round that ran on `threads`, and returns the number for the next."""
        self._age += seconds
        if self.threads != self.best:
            self._lost += seconds - updates / self._best_rate
        if self._rounds >= 2:  # the first are recorded, or prepare their kernels afresh
            self._updates, self._seconds = self._updates + updates, self._seconds + seconds
        self._rounds += 1
        if self.threads == self.best:
            if self._has_choice and self._seconds >= self._span:
                self._best_rate, self._lost = self._updates / self._seconds, 0.0
                self._begin(next(each for each in self._challengers if each != self.best), TRIAL_SECONDS)
        elif self._seconds >= self._span or self._lost > HOPELESS_SECONDS:
            if self._updates > self._best_rate * self._seconds:
                self.best = self.threads
            # A young run tries again sooner: the other roles may only have been starting.
            self._begin(self.best, max(SETTLED_SECONDS, min(self._lost / TRIAL_SHARE, self._age)))
        return self.threads

    def _begin(self, threads: int, span: float) -> None:
        self.threads, self._span = threads, span
        self._rounds, self._updates, self._seconds = 0, 0, 0.0
