"""Finds the env that a user names, and builds batches of it."""

from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from rollcast.actors.vector import EnvBatch, NativeBatch, SerialBatch
from rollcast.errors import UsageError, unknown_name
from rollcast.plan import EnvSource
from rollcast.references import Reference, describe, import_source, resolve


def portable_env(reference: Reference) -> EnvSource:
    """A form of ENV that another process can build: only a bare id has to be looked up here."""
    found = find_env(reference)
    return reference if isinstance(reference, str) and ":" in reference else found


def find_env(reference: EnvSource) -> EnvSource:
    """The env's spec, or a reference to its class or factory."""
    if not isinstance(reference, str):
        return reference
    source, _, name = reference.rpartition(":")
    if name.endswith(".py"):
        raise UsageError(f"Name the env's class or factory after the file: {Path(name)}:Name")
    if source and callable(getattr(import_source(source), name, None)):
        return reference
    if name in gym.registry:
        return gym.registry[name]
    try:
        namespace, stem, version = parse_env_id(name)
        if version is None and (newest := find_highest_version(namespace, stem)) is not None:
            return gym.registry[get_env_id(namespace, stem, newest)]
    except gym.error.Error:
        pass  # not even shaped like an id
    if source.endswith(".py") or (source and name.isidentifier()):
        resolve(reference)  # raises, with the nearest name in the module
    raise unknown_name("env", name, gym.registry)


def make_envs(source: EnvSource, kwargs: dict[str, Any], count: int) -> EnvBatch:
    """`count` envs. A factory that returns a vector env decides the number itself."""
    source = find_env(source)
    if isinstance(source, EnvSpec) and source.vector_entry_point and not source.additional_wrappers:
        return NativeBatch(gym.make_vec(source, count, vectorization_mode="vector_entry_point", **kwargs))
    first = _make_one(source, kwargs)
    if isinstance(first, gym.vector.VectorEnv):
        return NativeBatch(first)
    return SerialBatch([first, *(_make_one(source, kwargs) for _ in range(count - 1))])


def _make_one(source: EnvSource, kwargs: dict[str, Any]) -> Any:
    if isinstance(source, EnvSpec):
        return gym.make(source, disable_env_checker=True, **kwargs)
    env = resolve(source)(**kwargs)
    if not isinstance(env, gym.Env | gym.vector.VectorEnv):
        raise UsageError(f"{describe(source)} must give a gymnasium.Env, but gave {type(env).__name__}.")
    return env
