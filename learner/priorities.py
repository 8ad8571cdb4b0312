"""Draws rows in proportion to their priority, with two searches in place of a tree walk."""

import math

import numpy as np
import torch
from torch import Tensor

from rollcast.learner.pacing import CATCH_UP
from rollcast.learner.upload import upload

FLOOR = 1e-6  # added to every error, so that no row is starved for good
MEAN_SHARE = 0.1  # of the mean error is added too, so that no importance weight is huge
BLOCK_LENGTHS = (32, 128)
UNIFORM_TRIES = 4  # even if every episode has one step, only 1 sample in 16 then misses
FADES_FROM = 10_000  # other rows, at least; and not before pacing has caught up with the prior ones
FAINTEST = 0.02


def prior_fading(prior: int, others: int) -> float:
    """The most that the prior rows count for, together, beside all the others.

    It falls, since a value that must fit a worse policy's steps too is less exact where this policy goes.
    """
    return min(1.0, max(FAINTEST, (max(prior / CATCH_UP, FADES_FROM) / max(1, others)) ** 4))


class Priorities:
    """The rows are cut into blocks of one length: a draw picks a block by its sum, then a row in it.

    A row with priority 0 is not a step that can be trained on, and is never drawn with any weight.
    The first `prior` rows, which fill whole blocks, are thinned.
    """

    def __init__(self, rows: int, alpha: float, beta: float, device: torch.device, prior: int = 0) -> None:
        self.rows, self.alpha, self.prior = rows, alpha, prior
        self.beta = torch.tensor(beta, device=device)  # a recorded draw follows it
        self.block_length = BLOCK_LENGTHS[rows > 2**21]
        self.blocks = torch.zeros(math.ceil(rows / self.block_length), self.block_length, device=device)
        self.values = self.blocks.view(-1)  # already raised to alpha
        self.sums = torch.zeros(len(self.blocks), dtype=torch.float64, device=device)
        self.highest = torch.ones((), device=device)
        self._extent, self._filled = 0, torch.zeros((), dtype=torch.float64, device=device)  # the rows ever entered
        self._thinning = torch.ones_like(self.sums if prior else self._filled)  # of each block

    def enter(self, rows: np.ndarray, live: np.ndarray) -> None:
        """Gives the highest priority so far to the rows that are `live`, and 0 to the others."""
        device = self.values.device
        self._extend(int(rows.max(initial=-1)) + 1)
        self.values.index_copy_(0, upload(rows, device), upload(live, device) * self.highest)
        self._refresh(upload(np.unique(rows // self.block_length), device))

    def load(self, values: Tensor) -> None:
        """Sets the priorities of the first rows."""
        self._extend(len(values))
        self.values[: len(values)] = values
        self.sums.copy_(self.blocks.sum(1))

    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        """Rows and their importance weights, whose mean is 1. [B], [B]."""
        if not self.alpha:
            return self._draw_uniformly(count)
        running = (self.sums * self._thinning if self.prior else self.sums).cumsum(0)
        target = torch.rand(count, dtype=torch.float64, device=running.device) * running[-1]
        block = torch.searchsorted(running, target, right=True).clamp(max=len(running) - 1)
        within = self.blocks.index_select(0, block).cumsum(1)
        target = torch.rand(count, 1, device=running.device) * within[:, -1:]
        offset = torch.searchsorted(within, target, right=True).squeeze(1).clamp(max=self.block_length - 1)
        rows = (block * self.block_length + offset).clamp(max=self.rows - 1)  # the last block is padded
        priority = self.values.index_select(0, rows)
        # A GPU's parallel cumsum can leave a sliver of mass on a dead row; such a draw gets no weight.
        weight = torch.where(priority > 0, priority.pow(-self.beta), 0)
        return rows, weight / weight.mean().clamp(min=1e-30)

    def update(self, rows: Tensor, errors: Tensor) -> None:
        if not self.alpha:
            return
        priority = (errors + (MEAN_SHARE * errors.mean() + FLOOR)).to(rows.device).pow(self.alpha) * (
            self.values.index_select(0, rows) > 0
        )
        self.values.scatter_reduce_(0, rows, priority, "amax", include_self=False)  # a row may be drawn twice
        self.highest.copy_(self.highest.maximum(priority.max()))
        self._refresh(rows // self.block_length)

    def _draw_uniformly(self, count: int) -> tuple[Tensor, Tensor]:
        """Quicker than the searches. Each sample takes the first step among a few places; a miss has no weight.

        Its places are one random point, moved by shifts that all the samples share, so each is uniform by itself.
        """
        points = torch.rand(count + UNIFORM_TRIES, dtype=torch.float64, device=self.values.device)
        places = self._spread((points[:count] + points[count:, None]).frac()).long()
        live = self.values.index_select(0, places.view(-1)).view_as(places).bool()
        rows = places[-1]
        for earlier in reversed(range(UNIFORM_TRIES - 1)):
            rows = places[earlier].where(live[earlier], rows)
        weight = self.values.index_select(0, rows).sign()
        return rows, weight / weight.mean().clamp(min=1e-30)

    def _spread(self, points: Tensor) -> Tensor:
        """From [0, 1) over the rows."""
        if not self.prior:
            return points * self._filled
        spared = self.prior * (1 - self._thinning[0])
        along = points * (self._filled - spared)
        return torch.minimum(along / self._thinning[0], along + spared)

    def _extend(self, rows: int) -> None:
        if rows > self._extent:
            self._extent = rows
            self._filled.fill_(rows)
            if rows > self.prior > 0:
                others = rows - self.prior
                thinning = prior_fading(self.prior, others) * others / self.prior
                self._thinning[: self.prior // self.block_length] = min(1.0, thinning)

    def _refresh(self, blocks: Tensor) -> None:
        # Summed afresh, not adjusted by a difference, so that rounding never builds up.
        self.sums.index_copy_(0, blocks, self.blocks.index_select(0, blocks).sum(1).double())
