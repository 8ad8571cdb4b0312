"""Finds strategies by name, and checks that they and their arguments suit a run."""

from collections.abc import Mapping
from typing import Any

from rollcast.algorithm.interface import Algorithm
from rollcast.algorithm.registry import defaults_of, family_defaults, family_of, find_algorithm
from rollcast.config import parsing
from rollcast.config.references import Reference, describe, resolve
from rollcast.config.settings import Settings
from rollcast.errors import UsageError, unknown_name
from rollcast.exploration.boltzmann import Boltzmann
from rollcast.exploration.bootstrap import Bootstrap
from rollcast.exploration.epsilon import Epsilon
from rollcast.exploration.ez_greedy import EzGreedy
from rollcast.exploration.gaussian import Gaussian
from rollcast.exploration.icm import ICM
from rollcast.exploration.noisy import Noisy
from rollcast.exploration.ou import OrnsteinUhlenbeck
from rollcast.exploration.parameter_noise import ParameterNoise
from rollcast.exploration.pink import Pink
from rollcast.exploration.rnd import RND
from rollcast.exploration.stochastic import Stochastic
from rollcast.exploration.strategy import Exploration
from rollcast.exploration.uniform import Uniform

STRATEGIES: dict[str, type[Exploration]] = {
    "epsilon": Epsilon,
    "ez-greedy": EzGreedy,
    "boltzmann": Boltzmann,
    "gaussian": Gaussian,
    "ou": OrnsteinUhlenbeck,
    "pink": Pink,
    "stochastic": Stochastic,
    "random": Uniform,
    "noisy": Noisy,
    "parameter-noise": ParameterNoise,
    "bootstrap": Bootstrap,
    "rnd": RND,
    "icm": ICM,
}

_WORKER_HOOKS = ("on_episode_start", "before_compute_actions", "on_episode_end", "postprocess_trajectory")


def find_strategy(reference: Reference) -> type[Exploration]:
    if isinstance(reference, str) and ":" not in reference and not reference.endswith(".py"):
        if reference not in STRATEGIES:
            raise unknown_name("exploration strategy", reference, STRATEGIES)
        return STRATEGIES[reference]
    kind = resolve(reference)
    if not (isinstance(kind, type) and issubclass(kind, Exploration)):
        raise UsageError(f"{describe(reference)} must be a subclass of rollcast.Exploration.")
    if kind.acts and not kind.defines("get_exploration_action"):
        raise UsageError(f"{describe(reference)} must define get_exploration_action, or set `acts = False`.")
    for hook in filter(kind.defines, () if kind.acts else _WORKER_HOOKS):
        raise UsageError(
            f"{describe(reference)} is a bonus, which runs on the learner only: {hook} would not be called."
        )
    return kind


def suits(kind: type[Exploration], algorithm: type[Algorithm], action_kind: str) -> bool:
    return family_of(algorithm, action_kind) in kind.rules and action_kind in kind.action_kinds


def settle_exploration(settings: Settings, action_kind: str) -> dict[str, Any]:
    """The two exploration settings in full: the strategy that acts comes first, and every argument is stated."""
    algorithm = find_algorithm(settings.algo)
    for reference in settings.exploration:
        if not suits(find_strategy(reference), algorithm, action_kind):
            valid = ", ".join(name for name, kind in STRATEGIES.items() if suits(kind, algorithm, action_kind))
            raise UsageError(
                f"The strategy {describe(reference)} does not suit {settings.algo_name}. These do: {valid}."
            )
    acting = [reference for reference in settings.exploration if find_strategy(reference).acts]
    if len(acting) > 1:
        raise UsageError(f"Only one strategy can choose the actions: pick one of {', '.join(map(describe, acting))}.")
    bonuses = [reference for reference in settings.exploration if reference not in acting]
    references = [*(acting or [_usual_strategy(algorithm, action_kind)]), *bonuses]
    args: dict[str, Any] = {}
    for reference in references:
        own = arguments(find_strategy(reference), settings.exploration_args)
        if shared := own.keys() & args.keys():
            raise UsageError(f"Two of the strategies take the argument {min(shared)!r}, so they cannot be combined.")
        args |= own
    for name in settings.exploration_args.keys() - args.keys():
        raise unknown_name(f"argument for {'+'.join(map(describe, references))}:", name, args)
    return {"exploration": tuple(references), "exploration_args": args}


def arguments(kind: type[Exploration], given: Mapping[str, Any]) -> dict[str, Any]:
    """All of a strategy's keyword arguments, checked against its constructor's annotations."""
    return parsing.arguments(kind, given, "exploration_args", fixed=1)


def _usual_strategy(algorithm: type[Algorithm], action_kind: str) -> Reference:
    """The one that acts among the algorithm's defaults."""
    stated = Settings(env="", exploration=defaults_of(algorithm, users=True).get("exploration", ())).exploration
    usual = family_defaults(algorithm, action_kind)["exploration"]
    return next((each for each in stated if find_strategy(each).acts), usual)
