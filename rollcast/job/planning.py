"""Turns what the user asked for into a plan, or into one clear message, before any process is started."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import psutil
import torch

from rollcast.actors.envs import find_env
from rollcast.errors import UsageError
from rollcast.exploration.registry import build_agent, find_strategy, settle_exploration
from rollcast.job.defaults import derive_defaults
from rollcast.job.probe import EnvFacts, probe_env
from rollcast.learner.replay import row_bytes
from rollcast.plan import Plan
from rollcast.policies.spaces import Spaces
from rollcast.references import resolve
from rollcast.settings import ALGOS, Settings, parse_settings


def make_plan(values: Mapping[str, Any]) -> Plan:
    given = parse_settings(values)
    for reference in given.exploration:  # names first: building the env may take long
        find_strategy(reference)
    if given.encoder:
        resolve(given.encoder)
    source = find_env(given.env)
    device = _device(given.device)
    facts = probe_env(source, given.env_kwargs)
    return Plan(resolve_settings(values, facts, device), facts.spaces, source)


def resolve_settings(values: Mapping[str, Any], facts: EnvFacts, device: str) -> Settings:
    defaults = derive_defaults(parse_settings(values), facts, device)
    stated = {name: value for name, value in values.items() if value is not None or name not in defaults}
    settings = parse_settings(defaults | stated | {"device": device})
    _check_algorithm(settings, facts.spaces, values)
    _check_replay(settings, facts.spaces)
    settings = settings.model_copy(update=settle_exploration(settings))
    policy = build_agent(settings, facts.spaces, 0, np.random.default_rng(0)).policy
    if policy.model.initial_state(1) is not None:
        raise UsageError("A recurrent encoder can act, but cannot be trained. Stack past observations in the env.")
    return settings


def _device(asked: str) -> str:
    if asked == "cpu" or not torch.cuda.device_count():
        if asked == "cuda":
            raise UsageError("The device is set to cuda, but torch finds no GPU here. Use --device cpu.")
        return "cpu"
    return "cuda"


def _check_algorithm(settings: Settings, spaces: Spaces, values: Mapping[str, Any]) -> None:
    kind = spaces.action.kind
    if ALGOS[settings.algo].actions != kind:
        valid = ", ".join(name for name, algo in ALGOS.items() if algo.actions == kind)
        raise UsageError(f"{settings.algo} does not suit this env's {kind} actions. These do: {valid}.")
    for name in values:
        if not settings.reads(name):
            raise UsageError(f"{name} has no effect on {settings.algo}. Leave it out.")


def _check_replay(settings: Settings, spaces: Spaces) -> None:
    least = max(settings.warmup_steps, 8 * settings.envs_per_worker)
    if settings.capacity_steps < least:
        raise UsageError(
            f"capacity_steps is {settings.capacity_steps}, but must hold the warm-up and 8 steps of each of a worker's "
            f"envs. Raise it to {least}, or lower warmup_steps and envs_per_worker."
        )
    row, memory = row_bytes(spaces), psutil.virtual_memory().total
    if settings.device == "cpu" and row * settings.capacity_steps > memory:
        raise UsageError(
            f"Replay would take {row * settings.capacity_steps / 1e9:.1f} GB, and this machine has {memory / 1e9:.1f}. "
            f"Set capacity_steps to {memory // 2 // row} or less."
        )
