"""Replay: a ring of rows in order of arrival, where each step points to the row that it led to.

A row holds one observation, and the action and reward that followed. The steps of an env form a chain, so streams
can interleave, come and go. A row that points to itself ends a chain and is never drawn: a final observation, or an
env's newest step, whose outcome is still to arrive. A row is always older than the one it points to, and so is
overwritten first: no chain crosses the write head.
"""

from collections.abc import Hashable

import numpy as np
import torch
from torch import Tensor

from rollcast.errors import BadData
from rollcast.learner.priorities import Priorities
from rollcast.policies.spaces import Spaces
from rollcast.settings import Settings
from rollcast.trajectory import Trajectory
from rollcast.windows import Windows

NO_ROW = -1


def row_bytes(spaces: Spaces) -> int:
    action = int(np.prod(spaces.action.model_shape)) * np.dtype(spaces.action.model_dtype).itemsize
    return spaces.obs.nbytes + action + 21  # log-probability, reward, pointer, priority and flag


class Replay:
    def __init__(self, settings: Settings, spaces: Spaces, device: torch.device) -> None:
        self.capacity, self.n_step = settings.capacity_steps, settings.n_step
        self.obs_spec, self.device = spaces.obs, device
        self.obs = self._column("uint8", spaces.obs.nbytes)  # as bytes: torch cannot index every dtype
        self.action = self._column(spaces.action.model_dtype, *spaces.action.model_shape)
        self.log_prob = self._column("float32")
        self.reward = self._column("float32")
        self.next = self._column("int64")
        self.terminal = self._column("bool")
        self.priorities = Priorities(self.capacity, settings.priority_alpha, settings.priority_beta, device)
        self.written = 0  # rows ever written; a row's serial number, modulo the capacity, is its place
        self.ready = False  # whether there is a row to draw
        self._newest: dict[Hashable, np.ndarray] = {}  # for each stream, the serial of each env's unfinished step

    def insert(self, stream: Hashable, trajectory: Trajectory) -> None:
        """Adds the next trajectory of a stream."""
        valid, ended, first = trajectory.valid, trajectory.ended, self.written
        steps, finals = trajectory.steps, len(trajectory.final_obs)
        waiting = self._newest.get(stream, np.full(valid.shape[1], NO_ROW))
        if steps + finals > self.capacity or len(waiting) != valid.shape[1]:
            raise BadData("the trajectory is larger than replay, or its number of envs has changed")
        serial = first - 1 + valid.cumsum().reshape(valid.shape)
        final_serials = first + steps + np.arange(finals)
        leads_to = np.concatenate([serial[1:], serial[-1:]])
        leads_to[ended] = final_serials
        self._append(trajectory, np.concatenate([leads_to[valid], final_serials]) % self.capacity)

        joins = valid[0] & (waiting >= max(self.written - self.capacity, 0))
        joined = self._tensor(waiting[joins] % self.capacity)
        self.next.index_copy_(0, joined, self._tensor(serial[0, joins] % self.capacity))
        self._newest[stream] = np.where(valid[-1] & ~ended[-1], serial[-1], NO_ROW)

        live = np.concatenate([np.ones(len(joined), bool), (leads_to != serial)[valid], np.zeros(finals, bool)])
        rows = torch.cat([joined, self._tensor(np.arange(first, self.written) % self.capacity)])
        self.priorities.enter(rows, self._tensor(live))
        self.ready = self.ready or bool(live.any())

    def close(self, stream: Hashable) -> None:
        """Forgets a stream. Each env's newest step stays as an observation to bootstrap from."""
        self._newest.pop(stream, None)

    def sample(self, count: int, every_obs: bool = False) -> tuple[Tensor, Windows]:
        """The rows drawn, and the window of raw experience that starts at each."""
        rows, weight = self.priorities.draw(count)
        return rows, self.windows(rows, weight, every_obs)

    def windows(self, rows: Tensor, weight: Tensor, every_obs: bool) -> Windows:
        chain = [rows]
        for _ in range(self.n_step):
            chain.append(self.next.index_select(0, chain[-1]))
        path = torch.stack(chain, dim=1)
        steps = path[:, :-1].contiguous()
        taken = (path[:, 1:] != steps).float()
        seen = path if every_obs else path[:, :: self.n_step]
        obs = _gather(self.obs, seen).view(getattr(torch, self.obs_spec.dtype))
        return Windows(
            obs=obs.view(*seen.shape, *self.obs_spec.shape),
            action=_gather(self.action, steps),
            log_prob=_gather(self.log_prob, steps),
            reward=_gather(self.reward, steps) * taken,
            taken=taken,
            terminated=_gather(self.terminal, chain[-1]),
            weight=weight,
        )

    def _append(self, trajectory: Trajectory, next_rows: np.ndarray) -> None:
        """Writes the steps, then the final observations."""
        valid, steps = trajectory.valid, trajectory.steps
        for offset, obs in ((0, trajectory.obs[valid]), (steps, trajectory.final_obs)):
            self._write(self.obs, offset, obs.reshape(-1).view(np.uint8).reshape(-1, self.obs.shape[1]))
        self._write(self.action, 0, trajectory.action[valid])
        self._write(self.log_prob, 0, trajectory.log_prob[valid])
        self._write(self.reward, 0, trajectory.reward[valid])
        self._write(self.terminal, 0, np.concatenate([np.zeros(steps, bool), trajectory.terminated[trajectory.ended]]))
        self._write(self.next, 0, next_rows)
        self.written += len(next_rows)

    def _write(self, column: Tensor, offset: int, values: np.ndarray) -> None:
        start = (self.written + offset) % self.capacity
        source, room = torch.from_numpy(np.require(values, requirements="W")), self.capacity - start
        column[start : start + len(values)] = source[:room]
        if len(values) > room:
            column[: len(values) - room] = source[room:]

    def _column(self, dtype: str, *shape: int) -> Tensor:
        if self.device.type == "cpu":  # NumPy's zeros take memory only as they are written
            return torch.from_numpy(np.zeros((self.capacity, *shape), dtype))
        return torch.zeros(self.capacity, *shape, dtype=getattr(torch, dtype), device=self.device)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)


def _gather(column: Tensor, rows: Tensor) -> Tensor:
    """`column[rows]`, several times faster on CPU."""
    return column.index_select(0, rows.reshape(-1)).view(*rows.shape, *column.shape[1:])
