"""Keeps the books of each env's episode, a trajectory at a time."""

import numpy as np


class Episodes:
    def __init__(self, count: int, gamma: float) -> None:
        self.gamma = gamma
        self.total, self.length = np.zeros(count), np.zeros(count, np.int64)
        # Not cleared at a time limit: values are bootstrapped past one, so they can outgrow any single episode.
        self.discounted = np.zeros(count)
        self.peak_return = 0.0

    def add(
        self, reward: np.ndarray, terminated: np.ndarray, truncated: np.ndarray, valid: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Four of [T, N] -> the returns and lengths of the episodes that ended, in time-major order."""
        self._discount(reward, terminated)
        ended = terminated | truncated
        return _sum_episodes(self.total, reward, ended), _sum_episodes(self.length, valid, ended)

    def _discount(self, reward: np.ndarray, terminated: np.ndarray) -> None:
        sums, decays = reward.copy(), self.gamma * ~terminated
        for row, decay in zip(sums, decays, strict=True):
            row += self.discounted
            self.discounted = row * decay
        self.peak_return = float(np.abs(sums).max(initial=self.peak_return))


def _sum_episodes(carried: np.ndarray, values: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """Adds [T, N] values up to each end, on from `carried`, [N], which is left with the sums of what has not ended."""
    grid = np.zeros((len(carried), len(values) + 1), carried.dtype)  # the spare column closes each env's last piece
    grid[:, :-1] = values.T
    grid[:, 0] += carried
    closes = np.ones(grid.shape, bool)
    closes[:, :-1] = ended.T
    ends = np.flatnonzero(closes)
    grid.reshape(-1)[ends] = np.add.reduceat(grid.reshape(-1), np.concatenate([[0], ends[:-1] + 1]))
    carried[:] = grid[:, -1]
    return grid[:, :-1].T[ended]
