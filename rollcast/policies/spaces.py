"""Gymnasium's spaces as the models see them.

Models work in their own units: a discrete action is an index from 0, and a Box action is flat and in [-1, 1].
"""

import math
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from rollcast.errors import UsageError


@dataclass(frozen=True)
class ObsSpec:
    shape: tuple[int, ...]
    dtype: str
    choices: int = 0  # of a Discrete space; 0 for a Box
    start: int = 0

    @property
    def input_shape(self) -> tuple[int, ...]:
        """What a model is fed: a Box as it is, a Discrete one-hot."""
        return (self.choices,) if self.choices else self.shape

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def holds(self, obs: np.ndarray) -> np.ndarray:
        """A Box's bounds are not enforced: many simulators declare them loosely, and nothing here relies on them."""
        return (obs >= self.start) & (obs < self.start + self.choices) if self.choices else np.isfinite(obs)


@dataclass(frozen=True)
class DiscreteActions:
    size: int
    start: int = 0
    dtype: str = "int64"

    kind = "Discrete"
    model_dtype = "int64"

    @property
    def model_shape(self) -> tuple[int, ...]:
        return ()

    def holds(self, action: np.ndarray) -> np.ndarray:
        return (action >= 0) & (action < self.size)

    def legal(self, action: np.ndarray) -> np.ndarray:
        return action

    def to_env_np(self, action: np.ndarray) -> np.ndarray:
        return (action + self.start).astype(self.dtype, copy=False)  # a new array: the env may overwrite it

    def to_env(self, action: Tensor) -> Tensor:
        return action + self.start

    def from_env(self, action: Tensor) -> Tensor:
        return action.long() - self.start

    def uniform(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Random actions and their log-probabilities."""
        return rng.integers(self.size, size=count), np.full(count, -math.log(self.size))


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

    def legal(self, action: np.ndarray) -> np.ndarray:
        return action.clip(-1, 1)

    def to_env_np(self, action: np.ndarray) -> np.ndarray:
        return _stretch(action, *self._frame).astype(self.dtype).reshape(len(action), *self.shape)

    def to_env(self, action: Tensor) -> Tensor:
        stretched = _stretch(action, *(torch.from_numpy(part).to(action.device) for part in self._frame))
        return stretched.to(getattr(torch, self.dtype)).reshape(len(action), *self.shape)

    def from_env(self, action: Tensor) -> Tensor:
        middle, half = (torch.from_numpy(part).to(action.device) for part in self._frame[:2])
        return ((action.reshape(len(action), -1) - middle) / half.where(half > 0, 1)).float()

    def uniform(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Random actions and their log-densities."""
        return rng.uniform(-1, 1, (count, self.size)), np.full(count, -self.size * math.log(2))


def _stretch(action: Any, middle: Any, half: Any, low: Any, high: Any) -> Any:
    return (middle + half * action).clip(low, high)  # rounding could pass a bound


ActionSpec = DiscreteActions | BoxActions


class Spaces(NamedTuple):
    obs: ObsSpec
    action: ActionSpec

    @classmethod
    def of(cls, observation_space: gym.Space, action_space: gym.Space) -> "Spaces":
        return cls(_obs_spec(observation_space), _action_spec(action_space))

    def to_plain(self) -> dict[str, Any]:
        return {"obs": asdict(self.obs), "action_kind": self.action.kind, "action": asdict(self.action)}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Spaces":
        def fields(part: str) -> dict[str, Any]:
            return {name: tuple(value) if isinstance(value, list) else value for name, value in plain[part].items()}

        action_type = DiscreteActions if plain["action_kind"] == "Discrete" else BoxActions
        return cls(ObsSpec(**fields("obs")), action_type(**fields("action")))


def _obs_spec(space: gym.Space) -> ObsSpec:
    if isinstance(space, gym.spaces.Discrete):
        return ObsSpec((), "int64", int(space.n), int(space.start))
    if isinstance(space, gym.spaces.Box):
        return ObsSpec(space.shape, np.dtype(space.dtype).name)
    raise UsageError(
        f"Observations must be Box or Discrete, not {space}. Wrap the env in gymnasium.wrappers.FlattenObservation."
    )


def _action_spec(space: gym.Space) -> ActionSpec:
    if isinstance(space, gym.spaces.Discrete):
        return DiscreteActions(int(space.n), int(space.start), np.dtype(space.dtype).name)
    if not isinstance(space, gym.spaces.Box) or np.dtype(space.dtype).kind != "f":
        raise UsageError(
            f"Actions must be Discrete or a Box of floats, not {space}. "
            "Map one of those onto it with gymnasium.wrappers.TransformAction."
        )
    low, high = (tuple(bound.ravel().tolist()) for bound in (space.low, space.high))
    if max(map(abs, low + high)) > 1e30:
        raise UsageError(
            f"The action space {space} is unbounded, and exploration is scaled to its range. "
            "Give it the lowest and highest actions that make sense."
        )
    return BoxActions(space.shape, np.dtype(space.dtype).name, low, high)
