"""Chooses the settings that the user left out, from the spaces, the device and the env's step cost."""

import math
import secrets
from collections.abc import Mapping
from typing import Any

from rollcast.algorithm.registry import (
    DEFAULT_ALGORITHMS,
    defaults_of,
    family_defaults,
    family_of,
    find_algorithm,
    honours,
    takes_any_steps,
)
from rollcast.config.settings import LIMITS, OPTIONAL, Settings
from rollcast.data.schema import Column, Schema
from rollcast.exploration.registry import find_strategy
from rollcast.learner.replay import row_bytes
from rollcast.planning.examination import SLOW_STEP_SECONDS, EnvFacts
from rollcast.planning.hosting import hosting_defaults
from rollcast.policies.encoders import LARGE_SIDE
from rollcast.policies.spaces import Spaces
from rollcast.system.resources import machine_bytes

STEP_BUDGET = 1_000_000
LARGE_IMAGES = {
    "hidden_sizes": (512,),
    "learning_rate": 2.5e-4,
    "learning_rate_decay": 1e-5,
    "target_update_rate": 0.01,
}
SMALL_NETWORKS = {"learning_rate": 2e-3, "learning_rate_decay": 4e-4, "target_update_rate": 0.1}
WIDE_CONTROL = {
    "learning_rate": 3e-4,
    "learning_rate_decay": 1e-5,
    "target_update_rate": 0.02,
    "batch_size": 128,
    "samples_per_insert": (64, 256),
}
DEAR_STEPS = {"warmup_steps": 256}  # a small network has learned much by the time that the usual warm-up ends
WIDE_CONTROL_GAMMA = 0.99  # at first: looking further ahead, a robot that is paid to stay up learns to stand still
LONGEST_HORIZON = 10_000
REPLAY_BYTES = 8 * 10**9


def derive_defaults(
    given: Settings, facts: EnvFacts, device: str, on_cluster: bool, extras: Mapping[str, Column], earlier_steps: int
) -> dict[str, Any]:
    """`given` holds the user's settings, in its `model_fields_set`. Each source below overrides those before it."""
    frames = _stated(given, "frame_stack", facts.defaults.get("frame_stack", 1))
    spaces = facts.spaces.stacked(frames)
    algo = _stated(given, "algo", DEFAULT_ALGORITHMS[spaces.action.kind])
    algorithm = find_algorithm(algo)
    replay_bytes = REPLAY_BYTES if on_cluster else min(REPLAY_BYTES, machine_bytes() // 2)
    defaults = {
        **{name: getattr(given, name) for name in OPTIONAL},
        "algo": algo,
        "hindsight": facts.pays_for_goals and takes_any_steps(algorithm),
        "seed": secrets.randbelow(2**31),
        "hidden_sizes": _hidden_sizes(spaces),
        "capacity_steps": min(given.capacity_steps, replay_bytes // row_bytes(Schema(spaces, extras))),
        **hosting_defaults(given, facts, device, on_cluster),
    }
    if facts.time_limit:
        # Look ahead about a fifth of an episode at first, and five episodes at most.
        first = round(min(max(1 - 5 / facts.time_limit, 0.97), 0.995), 4)
        defaults["gamma"] = (first, max(first, round(1 - 1 / min(5 * facts.time_limit, LONGEST_HORIZON), 6)))
        defaults["eval_max_steps"] = facts.time_limit
    if all(getattr(given, limit) is None for limit in LIMITS):
        defaults |= {"stop_return": facts.reward_threshold, "steps": STEP_BUDGET}
    defaults |= family_defaults(algorithm, spaces.action.kind) | defaults_of(algorithm) | facts.defaults
    if any(leaf.kind == "image" and min(leaf.sides) >= LARGE_SIDE for leaf in spaces.obs.leaves):
        defaults |= LARGE_IMAGES | ({"batch_size": 64} if device == "cpu" else {})
    elif not (spaces.obs.has_images or given.encoder):
        defaults |= _dense_network(given, spaces, defaults, facts.step_seconds >= SLOW_STEP_SECONDS)
    for strategy in given.exploration:
        defaults |= find_strategy(strategy).defaults.get(family_of(algorithm, spaces.action.kind), {})
    defaults["warmup_steps"] = max(1, defaults.get("warmup_steps", given.warmup_steps) - earlier_steps)
    return {name: value for name, value in defaults.items() if honours(algorithm, name)}


def _stated(given: Settings, name: str, otherwise: Any) -> Any:
    return getattr(given, name) if name in given.model_fields_set else otherwise


def _hidden_sizes(spaces: Spaces) -> tuple[int, ...]:
    if spaces.obs.has_images:
        return (128,)  # after the convolutions
    size = sum(math.prod(leaf.shape) for leaf in spaces.obs.leaves) + spaces.action.size
    return (64 if size <= 6 else 128 if size <= 12 else 256,) * 2


def _dense_network(given: Settings, spaces: Spaces, so_far: dict[str, Any], slow: bool) -> dict[str, Any]:
    """Narrow layers bear large steps. A wide actor and critic do better with many small ones, unless it has atoms."""
    if max(_stated(given, "hidden_sizes", _hidden_sizes(spaces)), default=0) <= 128:
        return SMALL_NETWORKS | (DEAR_STEPS if slow else {})
    if spaces.action.kind != "Box" or _stated(given, "atoms", so_far.get("atoms", 1)) > 1:
        return {}
    first, last = so_far.get("gamma", given.gamma)
    return WIDE_CONTROL | {"gamma": (min(first, WIDE_CONTROL_GAMMA), last)}
