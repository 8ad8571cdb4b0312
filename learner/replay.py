"""Replay: a ring of rows in order of arrival, where each step points to the row that it led to.

A row holds one observation, and the action and reward that followed. The steps of an env form a chain, so streams
can interleave, come and go. A row that points to itself ends a chain and is never drawn: a final observation, or an
env's newest step, whose outcome is still to arrive. A row is always older than the one it points to, and so is
overwritten first: no chain crosses the write head. With frame stacking a row holds one frame. Then, or with a
recurrent policy, it also points back.

Each row knows its place in its episode, and its episode's number: the serial number of its chain's first row.

The user's earlier experience lies before the ring, in rows that have no serial number and are never overwritten.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rollcast.config.settings import Settings
from rollcast.data.fragments import Fragments
from rollcast.data.schema import STATE, Column, Schema
from rollcast.data.sequences import SequenceBatch
from rollcast.data.trajectory import Trajectory
from rollcast.errors import BadData
from rollcast.learner.chains import NO_ROW, RETOLD, ChainEnds, link
from rollcast.learner.priorities import BLOCK_LENGTHS, Priorities, prior_fading
from rollcast.learner.upload import upload


def row_columns(schema: Schema) -> dict[str, Column]:
    """What a row holds, under the names that checkpoints use."""
    obs, pointer = schema.spaces.obs, Column("int64")
    return {
        "obs": Column("uint8", (obs.nbytes,)),  # as bytes: torch cannot index every dtype
        **schema.stored,
        "terminal": Column("bool"),
        "episode": Column("int64"),
        "episode_step": Column("int32"),
        "next": pointer,
        **({"previous": pointer} if obs.frames > 1 or STATE in schema.extras else {}),
    }


def row_bytes(schema: Schema) -> int:
    return sum(column.nbytes for column in row_columns(schema).values()) + 5  # a priority, and whether it is passable


def experience_rows(experience: Fragments | None) -> int:
    """That it takes up: whole blocks of priorities."""
    return -(-len(experience.obs) // BLOCK_LENGTHS[-1]) * BLOCK_LENGTHS[-1] if experience else 0


def replay_bytes(settings: Settings, schema: Schema, experience: Fragments | None) -> int:
    return row_bytes(schema) * (settings.capacity_steps + experience_rows(experience))


class Replay:
    COUNTERS = ("written",)

    def __init__(
        self, settings: Settings, schema: Schema, device: torch.device, experience: Fragments | None = None
    ) -> None:
        self.capacity, self.n_step = settings.capacity_steps, settings.n_step
        self.start = experience_rows(experience)  # the ring's first place
        self.obs_spec, self.device = schema.spaces.obs, device
        self.stored, self.extras = tuple(schema.stored), tuple(name for name in schema.extras if name != STATE)
        self.columns = {name: self._column(each.dtype, *each.shape) for name, each in row_columns(schema).items()}
        self.obs, self.reward = self.columns["obs"], self.columns["reward"]
        self.next, self.terminal = self.columns["next"], self.columns["terminal"]
        # 1 where a window may run on through the step, as judged when the row was last trained on
        self.passable = self._column("uint8") if settings.cuts_traces else None
        self._head = torch.zeros((), dtype=torch.int64, device=device)  # where the next row goes, for a graph to read
        self.priorities = Priorities(
            len(self.next), settings.priority_alpha, settings.priority_beta, device, self.start
        )
        self.written = 0  # rows ever written to the ring; they are numbered in that order
        self.ready = False  # whether there is a row to draw
        self._ends: dict[Hashable, ChainEnds] = {}  # for each stream
        if experience:
            self.next[: self.start] = torch.arange(self.start)
            self._put(experience, np.arange(len(experience.obs)))

    def place(self, serial: Any) -> Any:
        return self.start + serial % self.capacity

    def insert(self, stream: Hashable, trajectory: Trajectory) -> None:
        """Adds the next trajectory of a stream."""
        if trajectory.rows > self.capacity:
            raise BadData("the trajectory is larger than replay")
        if hindsight := trajectory.hindsight:
            self._put(hindsight, self.place(self.written + np.arange(len(hindsight.obs))))
            self.written += len(hindsight.obs)
        first, count = self.written, trajectory.steps + len(trajectory.final_obs)
        links, self._ends[stream] = link(trajectory, self._ends.get(stream), first, first + count - self.capacity)
        own = np.arange(first, first + count)
        inside, joins = (links.previous >= first) & (links.previous != own), links.previous < first
        following, joined = own.copy(), links.previous[joins]
        following[links.previous[inside] - first] = own[inside]
        columns = {"episode": links.episode, "episode_step": links.episode_step, "next": self.place(following)}
        if "previous" in self.columns:
            columns["previous"] = self.place(links.previous)
            self._head.fill_(self.place(first + count))
        self._append(trajectory, columns)
        self.set_pointers(joined, self.place(own[joins]))

        live = np.concatenate([np.ones(len(joined), bool), following != own])
        self.priorities.enter(self.place(np.concatenate([joined, own])), live)
        self.ready = self.ready or bool(live.any())

    def close(self, stream: Hashable) -> None:
        """Forgets a stream. Each env's newest step stays as an observation to bootstrap from."""
        self._ends.pop(stream, None)

    def sample(self, count: int, every_obs: bool = False) -> tuple[Tensor, SequenceBatch]:
        """The rows drawn, and the window of raw experience that starts at each."""
        rows, weight = self.priorities.draw(count)
        return rows, self.windows(rows, weight, every_obs)

    def windows(self, rows: Tensor, weight: Tensor, every_obs: bool) -> SequenceBatch:
        chain = [rows, self.next.index_select(0, rows)]
        for _ in range(self.n_step - 1):
            following = self.next.index_select(0, chain[-1])
            if self.passable is not None:
                following = following.where(self.passable.index_select(0, chain[-1]).bool(), chain[-1])
            chain.append(following)
        path = torch.stack(chain, dim=1)
        steps = path[:, :-1].contiguous()
        taken = (path[:, 1:] != steps).float()
        seen = path if every_obs else path[:, :: self.n_step]
        obs, weight = self.observations(seen, weight)
        stored = {name: gather(self.columns[name], steps) for name in self.stored if name != STATE}
        stored["reward"] = stored["reward"] * taken
        extras = {name: stored.pop(name) for name in self.extras}
        return SequenceBatch(
            obs=obs,
            taken=taken,
            terminated=gather(self.terminal, chain[-1]),
            weight=weight,
            extras=extras,
            **stored,
        )

    def observations(self, rows: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Those of rows that follow each other, [B, S], and `weight` with 0 where a frame has been overwritten."""
        if self.obs_spec.frames > 1:
            rows, whole = self._stacks(rows)
            weight = weight * whole
        obs = gather(self.obs, rows).view(getattr(torch, self.obs_spec.dtype))
        return obs.view(rows.shape + self.obs_spec.shape), weight

    def rows_after(self, rows: Tensor, count: int) -> Tensor:
        """Each row, and those that follow it. A chain's last row is repeated. [B] -> [B, 1 + count]."""
        return _follow(self.next, rows, count)

    def rows_before(self, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Each row and those that led to it, [B, 1 + count], and how many of the latter are real, [B, 1]."""
        chain = _follow(self.columns["previous"], rows, count)
        later, earlier = chain[:, :-1], chain[:, 1:]
        linked = (gather(self.next, earlier) == later) & (earlier != later)  # not so for a row that is overwritten
        return chain, linked.long().cumprod(dim=1).sum(dim=1, keepdim=True)

    def mark_passable(self, rows: Tensor, flags: Tensor) -> None:
        assert self.passable is not None
        self.passable.scatter_reduce_(0, rows, flags.to(self.passable), "amin", include_self=False)  # rows may repeat

    def is_step(self) -> Tensor:
        """For each place that has been written, whether it can be trained on."""
        return self.next[: self.held] != torch.arange(self.held, device=self.device)

    def spread_of_obs(self, count: int) -> np.ndarray:
        """The observations of up to `count` steps from all over replay, each of one frame. Experience fades."""
        rows = self.is_step().nonzero().squeeze(1)
        if self.start and (fading := prior_fading(self.start, self.held - self.start)) < 1:
            kept = self._tensor(np.random.default_rng(1).random(len(rows)) < fading)
            rows = rows[kept | (rows >= self.start)]
        if len(rows) > count:  # an even stride could keep to one env, or to one moment of an episode
            rows = rows[self._tensor(np.random.default_rng(0).choice(len(rows), count, replace=False))]
        obs = self.obs.index_select(0, rows).numpy(force=True)
        return obs.view(self.obs_spec.dtype).reshape(len(rows), *self.obs_spec.shape)

    @property
    def held(self) -> int:
        """The places that have been written."""
        return self.start + min(self.written, self.capacity)

    @property
    def oldest(self) -> int:
        """The serial number of the oldest row that is still held."""
        return max(0, self.written - self.capacity)

    def unfinished(self) -> np.ndarray:
        """The serial numbers of the steps whose outcome is still to arrive."""
        serials = np.concatenate([np.zeros(0, np.int64), *(ends.rows for ends in self._ends.values())])
        return serials[serials != NO_ROW]

    def pointers(self, serials: np.ndarray) -> np.ndarray:
        return self.next.index_select(0, self._tensor(self.place(serials))).numpy(force=True)

    def set_pointers(self, serials: np.ndarray, places: np.ndarray) -> None:
        self.next.index_copy_(0, self._tensor(self.place(serials)), self._tensor(places.copy()))

    def read_rows(self, first: int, count: int) -> dict[str, np.ndarray]:
        """A copy of each column, from the serial number `first` on."""
        places = self._tensor(self.place(np.arange(first, first + count)))
        return {name: column.index_select(0, places).numpy(force=True) for name, column in self.columns.items()}

    def write_rows(self, first: int, columns: Mapping[str, np.ndarray]) -> None:
        for name, values in columns.items():
            self._write(self.columns[name], first, values)

    def reopen(self, priorities: np.ndarray | None) -> None:
        """Makes rows that were loaded drawable. Without their priorities, all steps are equally likely."""
        live = self.is_step()
        self.priorities.load(live.float() if priorities is None else self._tensor(priorities[: len(live)].copy()))
        self.ready = bool(live.any())
        self._head.fill_(self.place(self.written))

    def _stacks(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The rows of each frame, [B, S] -> [B, S, frames], and whether none has been overwritten, [B]."""
        chain = [rows]
        for _ in range(self.obs_spec.frames - 1):
            chain.insert(0, gather(self.columns["previous"], chain[0]))
        stacks = torch.stack(chain, dim=-1)
        age = (stacks[:, 0] - self._head) % self.capacity  # a window's later frames are safe if its first are
        age = age * (stacks[:, 0] >= self.start) if self.start else age
        return stacks, (age[:, :-1] <= age[:, 1:]).all(dim=1)

    def _put(self, fragments: Fragments, places: np.ndarray) -> None:
        """Writes each of their observations as a row. What they do not say of a step is zero."""
        steps, along, own = fragments.is_step, fragments.places, np.arange(len(places))
        given = {
            "obs": (places, self._bytes(fragments.obs)),
            "action": (places[steps], fragments.action),
            "reward": (places[steps], fragments.reward),
            "terminal": (places[~steps], fragments.terminated),
            "episode": (places, np.full(len(places), RETOLD)),
            "episode_step": (places, along.astype(np.int32)),
            "next": (places, places[own + steps]),
            "previous": (places, places[own - (along > 0)]),
        }
        for name, column in (self.columns | ({} if self.passable is None else {"passable": self.passable})).items():
            column.index_fill_(0, self._tensor(places), 0)
            if name in given:
                column.index_copy_(0, *(self._tensor(np.require(each, requirements="W")) for each in given[name]))
        self.priorities.enter(places, steps)

    def _append(self, trajectory: Trajectory, links: dict[str, np.ndarray]) -> None:
        """Writes the steps, then the final observations."""
        steps, arrays = trajectory.steps, trajectory.arrays()
        columns = {name: trajectory.of_steps(arrays[name]) for name in self.stored}
        columns["terminal"] = np.concatenate([np.zeros(steps, bool), trajectory.terminated[trajectory.ended]])
        self.write_rows(self.written, columns | links | {"obs": self._bytes(trajectory.of_steps(trajectory.obs))})
        self._write(self.obs, self.written + steps, self._bytes(trajectory.final_obs))
        if self.passable is not None:
            self._write(self.passable, self.written, np.zeros(steps, np.uint8))
        self.written += steps + len(trajectory.final_obs)

    def _write(self, column: Tensor, first: int, values: np.ndarray) -> None:
        start = first % self.capacity
        room = self.capacity - start
        ring: Any = column if column.is_cuda else column.numpy()  # NumPy copies a few rows several times faster
        ring = ring[self.start :]
        source = self._tensor(np.require(values, requirements="W")) if column.is_cuda else values
        ring[start : start + len(values)] = source[:room]
        if len(values) > room:
            ring[: len(values) - room] = source[room:]

    def _bytes(self, obs: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(obs).reshape(-1).view(np.uint8).reshape(-1, self.obs.shape[1])

    def _column(self, dtype: str, *shape: int) -> Tensor:
        if self.device.type == "cpu":  # NumPy's zeros take memory only as they are written
            return torch.from_numpy(np.zeros((self.start + self.capacity, *shape), dtype))
        return torch.zeros(self.start + self.capacity, *shape, dtype=getattr(torch, dtype), device=self.device)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return upload(array, self.device)


def _follow(pointers: Tensor, rows: Tensor, count: int) -> Tensor:
    chain = [rows]
    for _ in range(count):
        chain.append(pointers.index_select(0, chain[-1]))
    return torch.stack(chain, dim=1)


def gather(column: Tensor, rows: Tensor) -> Tensor:
    """`column[rows]`, several times faster on CPU."""
    return column.index_select(0, rows.reshape(-1)).view(*rows.shape, *column.shape[1:])
