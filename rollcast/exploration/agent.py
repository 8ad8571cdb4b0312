"""Builds an algorithm's policy, together with the strategies that adapt it and explore with it."""

from typing import NamedTuple

import numpy as np
import torch

from rollcast.algorithm.interface import Algorithm
from rollcast.algorithm.registry import ALGORITHMS, build_algorithm, is_built_in, is_capturable
from rollcast.config import seeds
from rollcast.config.settings import Settings
from rollcast.errors import UsageError
from rollcast.exploration.registry import STRATEGIES, arguments, find_strategy
from rollcast.exploration.strategy import Context, Exploration
from rollcast.kernels.tape import is_ours
from rollcast.policies.latent import LatentSpacePolicy
from rollcast.policies.lookups import use_lookups
from rollcast.policies.memory import Memory, build_memory
from rollcast.policies.models import GaussianModel, Model
from rollcast.policies.policy import Policy
from rollcast.policies.spaces import Spaces


class Agent(NamedTuple):
    policy: Policy
    strategy: Exploration  # the one that acts
    bonuses: list[Exploration]  # a worker builds only those that adapt the model
    algorithm: Algorithm

    @property
    def strategies(self) -> list[Exploration]:
        return [self.strategy, *self.bonuses]


def build_agent(settings: Settings, spaces: Spaces, num_envs: int, rng: np.random.Generator) -> Agent:
    """Every process of a run starts from the same weights. `num_envs` is 0 on the learner."""
    context = Context(spaces, num_envs, rng, settings.gamma[0])
    kinds = [
        kind
        for kind in map(find_strategy, settings.exploration)
        if kind.acts or kind.defines("adapt_model") or not num_envs
    ]
    algorithm, strategies = _build(settings, context, kinds)
    return Agent(algorithm.policy, strategies[0], strategies[1:], algorithm)


def build_adapted_policy(settings: Settings, spaces: Spaces) -> Policy:
    """A greedy policy with the layers that its strategies gave it, to load weights into."""
    context = Context(spaces, 0, np.random.default_rng(0), settings.gamma[0])
    return _build(settings, context, list(map(find_strategy, settings.exploration)))[0].policy


def _build(settings: Settings, context: Context, kinds: list[type[Exploration]]) -> tuple[Algorithm, list[Exploration]]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seeds.draw_seed(seeds.generator(settings.seed, "weights")))
        if memory := build_memory(settings, context.spaces):  # it holds any encoder
            algorithm = build_algorithm(settings.model_copy(update={"encoder": None}), memory.model_spaces)
        else:
            algorithm = build_algorithm(settings, context.spaces)
        policy = _policy_of(algorithm, memory)
        strategies = [kind(context, **arguments(kind, settings.exploration_args)) for kind in kinds]
        for strategy in strategies:
            strategy.attach(policy)
    adapters = [each for each in strategies if _adapts(each)]
    trusted = is_built_in(algorithm.build_model) or is_capturable(algorithm)
    policy.built_by_us, policy.capture = trusted and not settings.encoder and is_ours(*adapters), settings.capture
    if not (memory or settings.encoder or context.spaces.obs.has_images) and _only_networks_read_inputs(settings):
        use_lookups(policy)
    algorithm.policy, algorithm.rng = policy.eval(), context.rng
    return algorithm, strategies


def _only_networks_read_inputs(settings: Settings) -> bool:
    """Bonuses, strategies that work on the layers, and a user's code take choices one-hot."""
    return settings.algo in ALGORITHMS and all(
        name in STRATEGIES and kind.acts and not _adapts(kind)
        for name, kind in ((each, find_strategy(each)) for each in settings.exploration)
    )


def _adapts(strategy: Exploration | type[Exploration]) -> bool:
    return strategy.defines("adapt_model") or strategy.defines("attach")


def _policy_of(algorithm: Algorithm, memory: Memory | None) -> Policy:
    model = algorithm.build_model()
    if not isinstance(model, Model):
        raise UsageError(f"{type(algorithm).__name__}.build_model must return a rollcast.Model, not {type(model)}.")
    if isinstance(model, GaussianModel):
        return LatentSpacePolicy(model, memory, algorithm.settings.smoothing_coefficient)
    return Policy(model, memory)
