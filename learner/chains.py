"""Works out which step each row of replay follows, and so which episode it belongs to. Rows go by serial number."""

from typing import NamedTuple

import numpy as np

from rollcast.data.trajectory import Trajectory

NO_ROW = -1
RETOLD = -1  # in place of an episode's number, for rows that no env made in this run


class ChainEnds(NamedTuple):
    """Where each env of a stream has got to. Two of [N]."""

    rows: np.ndarray  # its step whose outcome is still to arrive, or NO_ROW
    episodes: np.ndarray


class Links(NamedTuple):
    """For a trajectory's rows: its steps in time-major order, then its final observations."""

    previous: np.ndarray  # the row that led to it; itself if none did
    episode: np.ndarray
    episode_step: np.ndarray


def link(trajectory: Trajectory, ends: ChainEnds | None, first: int, oldest: int) -> tuple[Links, ChainEnds]:
    """The new rows are numbered from `first`, and follow none that is older than `oldest`."""
    valid, ended, width = trajectory.valid, trajectory.ended, trajectory.valid.shape[1]
    rows, episodes = _widened(ends, width)
    serial = first - 1 + valid.cumsum().reshape(valid.shape)
    # An env's rows only rise, so a running maximum finds its latest. The low bit says that nothing may follow it.
    latest = _running_max(2 * rows[:width] + (rows[:width] == NO_ROW), np.where(valid, 2 * serial + ended, NO_ROW))
    before = latest[:-1]
    follows = (before & 1 == 0) & (before >= 2 * oldest) & (trajectory.episode_step != 0)
    episode = _running_max(episodes[:width], np.where(valid & ~follows, serial, NO_ROW))[1:]
    rows[:width], episodes[:width] = np.where(latest[-1] & 1, NO_ROW, latest[-1] >> 1), episode[-1]
    links = Links(
        np.concatenate([np.where(follows, before >> 1, serial)[valid], serial[ended]]),
        np.concatenate([episode[valid], episode[ended]]),
        np.concatenate([trajectory.episode_step[valid], trajectory.episode_step[ended] + 1]),
    )
    return links, ChainEnds(rows, episodes)


def trace_back(following: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the index that each row leads to: the index of its chain's first row, and how many steps back that is."""
    own = np.arange(len(following))
    start, steps = own.copy(), following != own
    start[following[steps]] = own[steps]
    distance = (start != own).astype(np.int32)
    while ((further := start[start]) != start).any():  # each pass doubles how far back a row has looked
        start, distance = further, distance + distance[start]
    return start, distance


def _widened(ends: ChainEnds | None, width: int) -> np.ndarray:
    """A copy, [2, at least `width`]."""
    known = len(ends.rows) if ends else 0
    both = np.full((2, max(width, known)), NO_ROW)
    if ends:
        both[:, :known] = ends
    return both


def _running_max(start: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """[N], [T, N] -> [T + 1, N]."""
    return np.maximum.accumulate(np.concatenate([start[None], grid]))
