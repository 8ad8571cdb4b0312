"""Steps that no env makes in this run: the user's earlier experience, and episodes relabelled in hindsight."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np


class Fragments(NamedTuple):
    """E runs of consecutive steps, each from one episode, with S steps in all."""

    obs: np.ndarray  # [S + E, ...] as in a trajectory. Each fragment has one more than it has steps.
    action: np.ndarray  # [S] or [S, D], in the model's units
    reward: np.ndarray  # [S] float32
    lengths: np.ndarray  # [E] int64
    terminated: np.ndarray  # [E] whether its last observation ended the episode for good

    @classmethod
    def one(cls, obs: np.ndarray, action: np.ndarray, reward: np.ndarray, terminated: bool) -> "Fragments":
        return cls(obs, action, reward.astype(np.float32), np.array([len(reward)], np.int64), np.array([terminated]))

    @classmethod
    def join(cls, parts: Sequence["Fragments"]) -> "Fragments":
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    @property
    def steps(self) -> int:
        return len(self.reward)

    @property
    def places(self) -> np.ndarray:
        """Each observation's place in its fragment, from 0. [S + E]."""
        sizes = self.lengths + 1
        return np.arange(len(self.obs)) - np.repeat(sizes.cumsum() - sizes, sizes)

    @property
    def is_step(self) -> np.ndarray:
        """For each observation, whether an action followed it. [S + E]."""
        return self.places < np.repeat(self.lengths, self.lengths + 1)

    def head(self, rows: int) -> "Fragments":
        """The first ones, as far as they have no more than that many observations."""
        count = int(np.searchsorted((self.lengths + 1).cumsum(), rows, side="right"))
        steps = int(self.lengths[:count].sum())
        return Fragments(
            self.obs[: steps + count],
            self.action[:steps],
            self.reward[:steps],
            self.lengths[:count],
            self.terminated[:count],
        )

    def each(self) -> Iterator["Fragments"]:
        stops = self.lengths.cumsum().tolist()
        for index, (start, stop) in enumerate(zip([0, *stops], stops, strict=False)):
            obs = self.obs[start + index : stop + index + 1]
            yield Fragments.one(obs, self.action[start:stop], self.reward[start:stop], bool(self.terminated[index]))
