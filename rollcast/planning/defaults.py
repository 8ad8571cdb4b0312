"""Chooses the settings that the user left out, from the spaces, the device and the env's step cost."""

import secrets
from collections.abc import Mapping
from typing import Any

from rollcast.algorithm.registry import (
    defaults_of,
    family_defaults,
    family_of,
    find_algorithm,
    honours,
    takes_any_steps,
)
from rollcast.config.references import resolve
from rollcast.config.settings import LIMITS, OPTIONAL, Settings
from rollcast.data.schema import Column, Schema
from rollcast.exploration.registry import find_strategy
from rollcast.learner.replay import row_bytes
from rollcast.planning.examination import SLOW_STEP_SECONDS, EnvFacts
from rollcast.planning.hosting import hosting_defaults
from rollcast.planning.recipes import default_algorithm, recipe_defaults
from rollcast.policies.encoders import is_recurrent
from rollcast.system.resources import machine_bytes

STEP_BUDGET = 1_000_000
LONGEST_HORIZON = 10_000
REPLAY_BYTES = 8 * 10**9
RECURRENT_RATIO = 32  # samples for each step, at least: those of one sequence are much alike
EXPERIENCED = {"action_gap": 0.8}  # for `dqn`. It skips the mistakes of a slow start, and would later drift into them.
HINDSIGHT = {"n_step": 1}  # the actions that followed were chosen for another goal


def derive_defaults(
    given: Settings, facts: EnvFacts, device: str, on_cluster: bool, extras: Mapping[str, Column], earlier_steps: int
) -> dict[str, Any]:
    """`given` holds the user's settings, in its `model_fields_set`. Each source below overrides those before it."""
    spaces = facts.spaces.stacked(given.stated("frame_stack", facts.defaults.get("frame_stack", 1)))
    recipe = given.stated("recipe", "frugal" if facts.step_seconds >= SLOW_STEP_SECONDS else "quick")
    algo = given.stated("algo", default_algorithm(given, spaces, recipe == "frugal"))
    algorithm = find_algorithm(algo)
    replay_bytes = REPLAY_BYTES if on_cluster else min(REPLAY_BYTES, machine_bytes() // 2)
    defaults = {
        **{name: getattr(given, name) for name in OPTIONAL},
        "recipe": recipe,
        "algo": algo,
        "hindsight": given.stated("hindsight", facts.pays_for_goals and takes_any_steps(algorithm)),
        "recurrent": given.stated("recurrent", bool(given.encoder and is_recurrent(resolve(given.encoder)))),
        "seed": secrets.randbelow(2**31),
        "capacity_steps": min(given.capacity_steps, replay_bytes // row_bytes(Schema(spaces, extras))),
        **hosting_defaults(given, facts, device, on_cluster),
    }
    if facts.time_limit:
        # Look ahead about a fifth of an episode at first, and five episodes at most.
        first = round(min(max(1 - 5 / facts.time_limit, 0.97), 0.995), 4)
        defaults["gamma"] = (first, max(first, round(1 - 1 / min(5 * facts.time_limit, LONGEST_HORIZON), 6)))
        defaults["eval_max_steps"] = facts.time_limit
    elif spaces.obs.has_images:  # they take many steps to learn from, and a longer horizon comes later
        defaults["gamma"] = (0.99, 1 - 1 / LONGEST_HORIZON)
    if all(getattr(given, limit) is None for limit in LIMITS):
        defaults |= {"stop_return": facts.reward_threshold, "steps": STEP_BUDGET}
    defaults |= family_defaults(algorithm, spaces.action.kind) | defaults_of(algorithm) | facts.defaults
    defaults |= recipe_defaults(given, spaces, device, defaults) | (HINDSIGHT if defaults["hindsight"] else {})
    if earlier_steps and algo == "dqn":
        defaults |= EXPERIENCED
    if defaults["recurrent"]:
        low, high = defaults.get("samples_per_insert", given.samples_per_insert)
        defaults["samples_per_insert"] = (max(low, RECURRENT_RATIO), max(high, RECURRENT_RATIO))
    for strategy in given.exploration:
        defaults |= find_strategy(strategy).defaults.get(family_of(algorithm, spaces.action.kind), {})
    if not given.controller:  # whose warm-up is for learning what it does
        defaults["warmup_steps"] = max(1, defaults.get("warmup_steps", given.warmup_steps) - earlier_steps)
    return {name: value for name, value in defaults.items() if honours(algorithm, name)}
