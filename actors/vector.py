"""Steps many envs as one batch, the same way whatever the autoreset mode. Nothing returned is the env's own array."""

from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from rollcast.policies.spaces import Spaces
from rollcast.seeds import draw_seed


class Step(NamedTuple):
    obs: np.ndarray  # [N, ...] what each env acts on next
    reward: np.ndarray  # [N] float64
    terminated: np.ndarray  # [N]
    truncated: np.ndarray  # [N]
    valid: np.ndarray  # [N] False where the env spent the step on a reset
    fresh: np.ndarray  # [N] True where `obs` begins an episode
    final_obs: np.ndarray  # [E, ...] of the envs that ended, in order


class EnvBatch(Protocol):
    count: int
    spaces: Spaces
    spec: Any  # Gymnasium's record of the env, if it has one

    def reset(self, rng: np.random.Generator) -> np.ndarray: ...

    def step(self, actions: np.ndarray, wanted: np.ndarray | None = None) -> Step:
        """Takes actions in the env's units. Envs outside `wanted` may be left as they are."""

    def close(self) -> None: ...


class SerialBatch:
    """Single envs, stepped in turn, and reset as soon as they end."""

    def __init__(self, envs: list[gym.Env]) -> None:
        self.envs, self.count, self.spec = envs, len(envs), envs[0].spec
        self.spaces = Spaces.of(envs[0].observation_space, envs[0].action_space)
        self._obs = np.zeros((self.count, *self.spaces.obs.shape), self.spaces.obs.dtype)
        self._all = np.ones(self.count, bool)

    def reset(self, rng: np.random.Generator) -> np.ndarray:
        for index, env in enumerate(self.envs):
            self._obs[index] = self._checked(env.reset(seed=draw_seed(rng))[0])
        return self._obs.copy()

    def step(self, actions: np.ndarray, wanted: np.ndarray | None = None) -> Step:
        obs, reward = self._obs, np.zeros(self.count)
        terminated, truncated = np.zeros(self.count, bool), np.zeros(self.count, bool)
        chosen: Any = actions.tolist() if actions.dtype == np.int64 else actions
        finals = []
        for index in range(self.count) if wanted is None else np.flatnonzero(wanted).tolist():
            env = self.envs[index]
            obs[index], reward[index], over, cut, _ = env.step(chosen[index])
            if over or cut:
                terminated[index], truncated[index] = over, cut
                finals.append(obs[index].copy())
                obs[index] = env.reset()[0]
        final_obs = np.array(finals) if finals else obs[:0]
        return Step(obs.copy(), reward, terminated, truncated, self._all, terminated | truncated, final_obs)

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _checked(self, obs: Any) -> Any:
        if np.shape(obs) != self.spaces.obs.shape:
            raise ValueError(
                f"reset gave an observation of shape {np.shape(obs)}; its space has {self.spaces.obs.shape}"
            )
        return obs


class NativeBatch:
    """A Gymnasium vector env."""

    def __init__(self, envs: gym.vector.VectorEnv) -> None:
        self.envs, self.count, self.spec = envs, envs.num_envs, envs.spec
        self.spaces = Spaces.of(envs.single_observation_space, envs.single_action_space)
        # Gymnasium's own vector envs share one metadata dict among instances, so the attribute is surer.
        declared = envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(envs.unwrapped, "autoreset_mode", declared))
        self._resetting = np.zeros(self.count, bool)

    def reset(self, rng: np.random.Generator) -> np.ndarray:
        self._resetting = np.zeros(self.count, bool)
        return self._copy(self.envs.reset(seed=draw_seed(rng))[0])

    def step(self, actions: np.ndarray, wanted: np.ndarray | None = None) -> Step:
        obs, reward, over, cut, info = self.envs.step(actions)
        obs, valid = self._copy(obs), ~self._resetting
        reward = np.where(valid, np.asarray(reward, np.float64), 0)
        terminated, truncated = np.logical_and(over, valid), np.logical_and(cut, valid)
        fresh = ended = terminated | truncated
        final_obs = obs[ended]
        if self.mode is AutoresetMode.NEXT_STEP:
            fresh, self._resetting = self._resetting, ended
        elif len(final_obs) and self.mode is AutoresetMode.SAME_STEP:
            final_obs = self._copy(list(info["final_obs"][ended]))
        elif len(final_obs):
            obs[ended] = self.envs.reset(options={"reset_mask": ended.copy()})[0][ended]
        return Step(obs, reward, terminated, truncated, valid, fresh, final_obs)

    def close(self) -> None:
        self.envs.close()

    def _copy(self, obs: Any) -> np.ndarray:
        return np.array(obs, self.spaces.obs.dtype)
