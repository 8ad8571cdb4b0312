"""What every process of a job is told."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gymnasium.envs.registration import EnvSpec

from rollcast.policies.spaces import Spaces
from rollcast.settings import Settings

EnvSource = EnvSpec | str | Callable[..., Any]


class Plan(NamedTuple):
    settings: Settings  # with every default resolved
    spaces: Spaces
    env: EnvSource  # a registered env travels as its spec, because registration holds in one process only
