"""An env's two spaces."""

from dataclasses import asdict, replace
from typing import Any, NamedTuple

import gymnasium as gym

from rollcast.policies.actions import ActionSpec, BoxActions, DiscreteActions, action_spec
from rollcast.policies.observations import ObsSpec, as_tuples


class Spaces(NamedTuple):
    obs: ObsSpec
    action: ActionSpec

    @classmethod
    def of(cls, observation_space: gym.Space, action_space: gym.Space, info_mask: bool = False) -> "Spaces":
        """`info_mask` says that the env's `info` holds an action mask."""
        action = action_spec(action_space)
        return cls(ObsSpec.of(observation_space, action.size if action.kind == "Discrete" else 0, info_mask), action)

    def stacked(self, frames: int) -> "Spaces":
        return self._replace(obs=replace(self.obs, frames=frames))

    def to_plain(self) -> dict[str, Any]:
        return {"obs": self.obs.to_plain(), "action_kind": self.action.kind, "action": asdict(self.action)}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Spaces":
        action_type = DiscreteActions if plain["action_kind"] == "Discrete" else BoxActions
        return cls(ObsSpec.from_plain(plain["obs"]), action_type(**as_tuples(plain["action"])))
