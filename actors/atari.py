"""Atari, through ale-py's own vector env."""

import importlib
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rollcast.actors.vector import NativeBatch
from rollcast.errors import missing_extra

NAMESPACE = "ALE/"
FRAMES = 4
MAX_STEPS = 27_000  # the emulator's own limit on an episode


def register() -> None:
    try:
        importlib.import_module("ale_py")
    except ImportError as error:
        raise missing_extra("Atari", "atari") from error


def is_atari(source: object) -> bool:
    return isinstance(source, EnvSpec) and str(source.vector_entry_point).startswith("ale_py.")


def make_atari(spec: EnvSpec, kwargs: dict[str, Any], count: int) -> NativeBatch:
    """True scores, and single frames: rollcast stacks them itself, so that each is sent and stored once."""
    options = {"reward_clipping": False, "num_threads": 1, **kwargs, "stack_num": 1}
    envs = gym.make_vec(spec, count, vectorization_mode="vector_entry_point", **options)
    frame = gym.spaces.Box(0, 255, (envs.single_observation_space.shape or ())[1:], np.uint8)
    return NativeBatch(envs, frame)
