"""Builds a user's env: one instance, or a batch."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from rollcast.actors.envs import atari
from rollcast.actors.envs.batch import EnvBatch
from rollcast.actors.envs.lookup import (
    EnvSource,
    check_arguments,
    constructor,
    find_env,
    find_wrapper,
    unknown_arguments,
)
from rollcast.actors.envs.restarts import RestartPolicy
from rollcast.actors.envs.serial import SerialBatch
from rollcast.actors.envs.vector import NativeBatch
from rollcast.config.references import describe
from rollcast.errors import UsageError, missing_extra

if TYPE_CHECKING:
    from rollcast.config.settings import Settings

INDEX = "env_index"


class EnvRecipe(NamedTuple):
    """All that any process needs to build the env."""

    source: EnvSource
    kwargs: dict[str, Any]
    wrappers: tuple[Any, ...] = ()
    scoring: bool = False  # Atari is then played in whole games with true scores, whatever helps in training
    hindsight: bool = False

    @classmethod
    def for_training(cls, source: EnvSource, settings: "Settings") -> "EnvRecipe":
        return cls(source, settings.env_kwargs, settings.wrappers, hindsight=bool(settings.hindsight))

    @classmethod
    def for_evaluation(cls, source: EnvSource, settings: "Settings") -> "EnvRecipe":
        return cls(source, settings.env_kwargs | settings.eval_env_kwargs, settings.wrappers, scoring=True)

    @property
    def takes_index(self) -> bool:
        """Whether the constructor names `env_index`, and the user has left it to us."""
        with suppress(ValueError):  # one written in C may have no signature
            return (
                INDEX not in self.kwargs and INDEX in inspect.signature(constructor(find_env(self.source))).parameters
            )
        return False

    @property
    def has_vector_form(self) -> bool:
        """Whether a registered vector env can stand in for a batch of this one."""
        spec = find_env(self.source)
        if not isinstance(spec, EnvSpec) or not spec.vector_entry_point or spec.additional_wrappers or self.wrappers:
            return False
        if self.hindsight:
            return False
        if atari.is_atari(spec):
            return True
        if self.kwargs.get("max_episode_steps", 0) in (-1, None):  # only `gym.make` knows what these mean
            return False
        return not unknown_arguments(constructor(spec, vector=True), self.kwargs)

    @property
    def has_single_form(self) -> bool:
        """For an env whose batch is a vector env: whether single ones would be the same."""
        return self.has_vector_form and not atari.is_atari(find_env(self.source))

    def rendered(self) -> "EnvRecipe":
        """The same env, drawing pictures if it can be told to."""
        source, mode = find_env(self.source), {"render_mode": "rgb_array"}
        if atari.is_atari(source) and self.has_vector_form:  # its observations are its pictures
            return self
        told = isinstance(source, EnvSpec) or not unknown_arguments(constructor(source), mode)
        return self._replace(kwargs=self.kwargs | mode) if told else self

    def build(self, index: int = 0) -> Any:
        """One env in its wrappers, or the vector env that the user's factory gives."""
        with _naming_missing_extras():
            env = self._build_bare(self.kwargs | ({INDEX: index} if self.takes_index else {}))
        try:
            for entry in self.wrappers:
                ((reference, arguments),) = entry.items() if isinstance(entry, dict) else [(entry, None)]
                wrapper = find_wrapper(reference)
                check_arguments(reference, wrapper, arguments or {})
                env = wrapper(env, **arguments or {})
        except BaseException:
            env.close()
            raise
        if self.scoring:
            atari.play_whole_games(env)
        return env

    def build_batch(
        self, indices: Sequence[int], restarts: RestartPolicy | None = None, single: bool = False
    ) -> EnvBatch:
        """An env for each index, in this process. A factory that returns a vector env decides the number itself.

        A registered env's own vector form is used where it has one, unless `single` envs are asked for.
        """
        source = find_env(self.source)
        if isinstance(source, EnvSpec) and self.has_vector_form and (atari.is_atari(source) or not single):
            return self._build_vector(source, len(indices))
        first = self.build(indices[0])
        if isinstance(first, gym.vector.VectorEnv):
            return NativeBatch(first)
        return SerialBatch(first, [partial(self.build, index) for index in indices], indices, restarts, self.hindsight)

    def _build_vector(self, spec: EnvSpec, count: int) -> NativeBatch:
        if not atari.is_atari(spec):
            with _naming_missing_extras():
                return NativeBatch(gym.make_vec(spec, count, vectorization_mode="vector_entry_point", **self.kwargs))
        batch = atari.make_atari(spec, self.kwargs, count)
        if self.scoring:
            atari.play_whole_games(batch.envs)
        return batch

    def _build_bare(self, kwargs: dict[str, Any]) -> Any:
        source = find_env(self.source)
        maker = constructor(source)
        if isinstance(source, EnvSpec):
            check_arguments(source.id, maker, {name: kwargs[name] for name in kwargs.keys() - {"max_episode_steps"}})
            return gym.make(source, disable_env_checker=True, **kwargs)
        check_arguments(source, maker, kwargs)
        env = maker(**kwargs)
        if not isinstance(env, gym.Env | gym.vector.VectorEnv):
            raise UsageError(f"{describe(source)} must give a gymnasium.Env, but gave {type(env).__name__}.")
        return env


@contextmanager
def _naming_missing_extras() -> Iterator[None]:
    try:
        yield
    except gym.error.DependencyNotInstalled as error:
        extra = next((name for name in ("box2d", "mujoco") if name in str(error).lower()), None)
        raise (missing_extra("This env", extra) if extra else UsageError(str(error))) from error
