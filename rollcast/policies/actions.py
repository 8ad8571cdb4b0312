"""Action spaces, and the way between their units and a model's.

To a model, a discrete action is one index from 0, and a Box action is flat and in [-1, 1].
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np

from rollcast.errors import UsageError

if TYPE_CHECKING:  # a simulator's process imports this module, and must do without torch
    from torch import Tensor

MAX_COMBINATIONS = 4096
ROUNDING = 1e-3  # of half the range; a log may have rounded an action at its bound outwards


@dataclass(frozen=True)
class DiscreteActions:
    """Discrete, or every combination of a MultiDiscrete's or MultiBinary's parts. The last part changes fastest."""

    choices: tuple[int, ...]  # for each part, flat
    starts: tuple[int, ...]
    shape: tuple[int, ...] = ()
    dtype: str = "int64"

    kind = "Discrete"
    model_dtype = "int64"

    @cached_property
    def size(self) -> int:
        return math.prod(self.choices)

    @property
    def model_shape(self) -> tuple[int, ...]:
        return ()

    @cached_property
    def table(self) -> np.ndarray:
        """The env's action for each index. [A, *shape]."""
        parts = np.stack(np.unravel_index(np.arange(self.size), self.choices), axis=1) + self.starts
        return parts.astype(self.dtype).reshape(self.size, *self.shape)

    def holds(self, action: np.ndarray) -> np.ndarray:
        return (action >= 0) & (action < self.size)

    def to_env_np(self, action: np.ndarray) -> np.ndarray:
        return self.table[action]

    def to_env(self, action: "Tensor") -> "Tensor":
        return _beside(action, self.table)[action]

    def from_env(self, action: "Tensor") -> "Tensor":
        strides = [math.prod(self.choices[index + 1 :]) for index in range(len(self.choices))]
        parts = action.long().reshape(len(action), -1) - _beside(action, np.array(self.starts))
        return (parts * _beside(action, np.array(strides))).sum(dim=1)

    def from_env_np(self, action: np.ndarray, clip: bool = False) -> np.ndarray:
        """[N, *shape] -> [N]. What is not a choice is refused, since none is nearer than another."""
        parts = action.reshape(len(action), -1).astype(np.float64) - self.starts
        _refuse_strays(action, (parts >= 0) & (parts < self.choices) & (parts == parts.round()), self)
        return np.ravel_multi_index(tuple(parts.astype(np.int64).T), self.choices)

    def __str__(self) -> str:
        ranges = [f"{start} to {start + count - 1}" for start, count in zip(self.starts, self.choices, strict=True)]
        return f"whole numbers from {', '.join(ranges)}"

    def count_legal(self, mask: np.ndarray | None) -> int | np.ndarray:
        return self.size if mask is None else mask.sum(axis=1)

    def random(self, rng: np.random.Generator, count: int, mask: np.ndarray | None = None) -> np.ndarray:
        """Legal actions, all equally likely."""
        if mask is None:
            return (rng.random(count) * self.size).astype(np.int64)  # several times quicker than `integers`
        return np.where(mask, rng.random(mask.shape), -1).argmax(axis=1)

    def uniform(
        self, rng: np.random.Generator, count: int, mask: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Random legal actions and their log-probabilities."""
        return self.random(rng, count, mask), -np.log(np.broadcast_to(self.count_legal(mask), count))


@dataclass(frozen=True)
class BoxActions:
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]  # flat
    high: tuple[float, ...]

    kind = "Box"
    model_dtype = "float32"

    @property
    def size(self) -> int:
        return len(self.low)

    @property
    def model_shape(self) -> tuple[int, ...]:
        return (self.size,)

    @cached_property
    def _frame(self) -> tuple[np.ndarray, ...]:
        low, high = np.array(self.low), np.array(self.high)
        return (low + high) / 2, (high - low) / 2, low, high

    @property
    def log_stretch(self) -> float:
        """What a log-density loses on the way to the env's units."""
        half = self._frame[1]
        return float(np.log(half[half > 0]).sum())

    def holds(self, action: np.ndarray) -> np.ndarray:
        return np.abs(action) <= 1

    def to_env_np(self, action: np.ndarray) -> np.ndarray:
        middle, half, low, high = self._frame
        inside = np.minimum(np.maximum(middle + half * action, low), high)  # rounding could pass a bound
        return inside.astype(self.dtype).reshape(action.shape[0], *self.shape)

    def to_env(self, action: "Tensor") -> "Tensor":
        middle, half, low, high = (_beside(action, part) for part in self._frame)
        stretched = (middle + half * action).clamp(low, high)
        return stretched.to(_beside(action, np.zeros(0, self.dtype)).dtype).reshape(action.shape[0], *self.shape)

    def from_env(self, action: "Tensor") -> "Tensor":
        middle, half = (_beside(action, part) for part in self._frame[:2])
        return ((action.reshape(len(action), -1) - middle) / half.where(half > 0, 1)).float()

    def from_env_np(self, action: np.ndarray, clip: bool = False) -> np.ndarray:
        """[N, *shape] -> [N, D]. What lies beyond the bounds is refused, unless it is to be clipped."""
        middle, half = self._frame[:2]
        scaled = (action.reshape(len(action), -1).astype(np.float64) - middle) / np.where(half > 0, half, 1)
        _refuse_strays(action, np.abs(scaled) <= (np.inf if clip else 1 + ROUNDING), self)
        return scaled.clip(-1, 1).astype(np.float32)

    def __str__(self) -> str:
        low, high = (np.reshape(each, self.shape) for each in (self.low, self.high))
        return f"{self.dtype} from {low} to {high}"

    def uniform(
        self, rng: np.random.Generator, count: int, mask: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Random actions and their log-densities."""
        return rng.uniform(-1, 1, (count, self.size)), np.full(count, -self.size * math.log(2))


ActionSpec = DiscreteActions | BoxActions


def _refuse_strays(action: np.ndarray, good: np.ndarray, spec: ActionSpec) -> None:
    for step in np.flatnonzero(~good.all(axis=1))[:1]:
        which = f"That of step {step} is {action[step]}, and the" if len(action) > 1 else "The"
        raise UsageError(f"{which} env's actions are {spec}.")


def _beside(tensor: "Tensor", array: np.ndarray) -> "Tensor":
    import torch

    return torch.from_numpy(array).to(tensor.device)


def action_spec(space: gym.Space) -> ActionSpec:
    if isinstance(space, gym.spaces.Discrete):
        return DiscreteActions((int(space.n),), (int(space.start),), (), np.dtype(space.dtype).name)
    if isinstance(space, gym.spaces.MultiDiscrete):
        return _combinations(space, space.nvec, space.start)
    if isinstance(space, gym.spaces.MultiBinary):
        return _combinations(space, np.full(space.shape, 2), np.zeros(space.shape, int))
    if isinstance(space, gym.spaces.Box) and np.dtype(space.dtype).kind == "f":
        return _box(space)
    raise UsageError(
        f"Actions must be Discrete, MultiDiscrete, MultiBinary or a Box of floats, not {space}. "
        "Map one of those onto it with gymnasium.wrappers.TransformAction."
    )


def _combinations(space: gym.Space, choices: np.ndarray, starts: np.ndarray) -> DiscreteActions:
    shape, dtype = tuple(map(int, choices.shape)), np.dtype(space.dtype).name
    spec = DiscreteActions(tuple(choices.ravel().tolist()), tuple(starts.ravel().tolist()), shape, dtype)
    if spec.size > MAX_COMBINATIONS:
        raise UsageError(
            f"{space} has {spec.size:,} combinations, and the limit is {MAX_COMBINATIONS:,}. Offer the useful ones "
            "as a Discrete, or round a Box's values, with gymnasium.wrappers.TransformAction."
        )
    return spec


def _box(space: gym.spaces.Box) -> BoxActions:
    low, high = (tuple(bound.ravel().tolist()) for bound in (space.low, space.high))
    if max(map(abs, low + high)) > 1e30:
        raise UsageError(
            f"The action space {space} is unbounded, and exploration is scaled to its range. "
            "Give it the lowest and highest actions that make sense."
        )
    return BoxActions(tuple(map(int, space.shape)), np.dtype(space.dtype).name, low, high)
