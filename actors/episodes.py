"""Keeps the books of each env's episode, a trajectory at a time."""

import numpy as np


class Episodes:
    def __init__(self, count: int) -> None:
        self.total, self.length = np.zeros(count), np.zeros(count, np.int64)

    def add(self, reward: np.ndarray, ended: np.ndarray, valid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Three of [T, N] -> the returns and lengths of the episodes that ended, in time-major order."""
        return _sum_episodes(self.total, reward, ended), _sum_episodes(self.length, valid, ended)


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
