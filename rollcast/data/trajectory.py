"""What a worker sends to the learner, and what it gets back."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from rollcast.data.fragments import Fragments
from rollcast.data.schema import Column, Schema
from rollcast.errors import BadData
from rollcast.policies.state import State


class Trajectory(NamedTuple):
    """A grid of T times by N envs, in which only the `valid` cells are steps. N may change from one to the next.

    A step that ends its episode leads to a row of `final_obs`. Any other leads to its env's next step, in this
    trajectory or a later one, unless that step's `episode_step` is 0: then its episode was abandoned.
    """

    obs: np.ndarray  # [T, N, ...] raw, and packed if it has several leaves; of a stack, only the newest frame
    action: np.ndarray  # [T, N] index from 0, or [T, N, D] in [-1, 1]
    log_prob: np.ndarray  # [T, N] of the action, under the way it was chosen; 0 where that is not known
    reward: np.ndarray  # [T, N]
    terminated: np.ndarray  # [T, N] False where not valid
    truncated: np.ndarray  # [T, N] likewise
    valid: np.ndarray  # [T, N] False where the env made no step; the cell's other values mean nothing
    episode_step: np.ndarray  # [T, N] the step's place in its episode, from 0
    final_obs: np.ndarray  # [E, ...] one for each episode's end, in time-major order
    episode_returns: np.ndarray  # [R] of any episodes that are to be reported: the env's own rewards, summed
    episode_lengths: np.ndarray  # [R]
    extras: Mapping[str, np.ndarray] = {}  # [T, N, ...] each: what the algorithm records besides
    hindsight: Fragments | None = None  # earlier steps under other goals; they do not count as steps
    exploration_level: float = 0.0
    weights_version: int = 0
    waited_seconds: float = 0.0  # for credit, since the trajectory before
    steps_before: int = 0  # that this worker has collected

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray], **numbers: Any) -> "Trajectory":
        """From all its arrays by name. Those that are not fields are its extras."""
        extras = {name: array for name, array in arrays.items() if name not in ARRAYS}
        fields: dict[str, Any] = {name: arrays[name] for name in ARRAYS}
        return cls(**fields, **numbers, extras=extras)

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in ARRAYS} | dict(self.extras)

    def of_steps(self, array: np.ndarray) -> np.ndarray:
        """`array[self.valid]`, without a copy if every cell is a step. [T, N, ...] -> [steps, ...]."""
        return array.reshape(self.valid.size, *array.shape[2:]) if self.steps == self.valid.size else array[self.valid]

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated

    @property
    def steps(self) -> int:
        return int(np.count_nonzero(self.valid))

    @property
    def rows(self) -> int:
        """That it takes in replay."""
        return self.steps + len(self.final_obs) + (len(self.hindsight.obs) if self.hindsight else 0)


ARRAYS = tuple(name for name in Trajectory._fields if name not in Trajectory._field_defaults)
NUMBERS = tuple(name for name in Trajectory._field_defaults if name not in ("extras", "hindsight"))


class Weights(NamedTuple):
    """A broadcast: what `get_state` returned on the learner."""

    policy: State
    exploration: State


class Orders(NamedTuple):
    """How a worker is to collect its next trajectory."""

    env_steps: int = 0  # stored by the whole job
    worker_index: int = 0
    num_workers: int = 1
    trajectory_steps: int = 1
    trajectory_seconds: float = math.inf
    weights_version: int = 0
    weights: Weights | None = None  # None when the worker has the newest


def check_trajectory(trajectory: Trajectory, schema: Schema) -> None:
    """Raises BadData unless it is fit for replay."""
    _check_layout(trajectory, schema)
    valid, ended = trajectory.valid, trajectory.ended
    if (ended & ~valid).any():
        raise BadData("an episode ends where there is no step")
    for name, array, good in _values(trajectory, schema):
        if good.all():
            continue
        final = name.startswith("final_obs")
        places = np.argwhere(~good)
        for where in map(tuple, (places if final else places[valid[places[:, 0], places[:, 1]]])[:1]):
            t, env = np.argwhere(ended)[where[0]] if final else where[:2]
            step = trajectory.steps_before + np.count_nonzero(valid[:t]) + np.count_nonzero(valid[t, : env + 1])
            raise BadData(f"{name} is {array[where]} at step {step} (env {env}): not finite, or outside its space")
    if not math.isfinite(trajectory.exploration_level + trajectory.waited_seconds + trajectory.episode_returns.sum()):
        raise BadData("an episode's return, exploration_level or waited_seconds is not finite")
    if trajectory.hindsight:
        _check_hindsight(trajectory.hindsight, schema)


def _check_hindsight(fragments: Fragments, schema: Schema) -> None:
    (obs, action), columns, count = schema.spaces, schema.columns, fragments.lengths.size
    _expect("hindsight's lengths", fragments.lengths, (count,), Column("int64"))
    _expect("hindsight's terminated", fragments.terminated, (count,), Column("bool"))
    steps = sum(fragments.lengths.tolist())
    for name, rows in (("obs", steps + count), ("action", steps), ("reward", steps)):
        _expect(f"hindsight's {name}", getattr(fragments, name), (rows,), columns[name])
    leaves = (leaf.holds(values) for leaf, values in zip(obs.leaves, obs.split(fragments.obs), strict=True))
    if not all(
        map(np.all, (fragments.lengths > 0, np.isfinite(fragments.reward), action.holds(fragments.action), *leaves))
    ):
        raise BadData("a value in hindsight is not finite, or outside its space")


def _values(trajectory: Trajectory, schema: Schema) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each array's name, the array, and which of its values are acceptable."""
    spaces, arrays = schema.spaces, trajectory.arrays()
    for name in ("obs", "final_obs"):
        for leaf, values in zip(spaces.obs.leaves, spaces.obs.split(arrays[name]), strict=True):
            yield f"{name}[{leaf.name!r}]" if leaf.path else name, values, leaf.holds(values)
    for name in schema.stored:
        yield name, arrays[name], (spaces.action.holds if name == "action" else np.isfinite)(arrays[name])
    yield "episode_step", trajectory.episode_step, trajectory.episode_step >= 0


def _expect(name: str, array: np.ndarray, rows: tuple[int, ...], column: Column) -> None:
    if array.shape != (shape := rows + column.shape) or array.dtype != column.dtype:
        raise BadData(f"{name} is {array.dtype}{list(array.shape)}, not {column.dtype}{list(shape)}")


def _check_layout(trajectory: Trajectory, schema: Schema) -> None:
    arrays, columns, grid = trajectory.arrays(), schema.columns, trajectory.valid.shape

    def expect(name: str, rows: tuple[int, ...], column: Column) -> None:
        _expect(name, arrays[name], rows, column)

    if len(grid) != 2 or 0 in grid:
        raise BadData(f"valid has shape {list(grid)}, not [steps, envs]")
    if trajectory.extras.keys() != schema.extras.keys():
        raise BadData(f"the extras are {sorted(trajectory.extras)}, not {sorted(schema.extras)}")
    for name, column in columns.items():
        expect(name, grid, column)
    expect("final_obs", (int(np.count_nonzero(trajectory.ended)),), columns["obs"])
    expect("episode_returns", (trajectory.episode_returns.size,), Column("float64"))
    expect("episode_lengths", (trajectory.episode_returns.size,), Column("int64"))
