"""A policy holds a model and speaks the env's units."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from rollcast.errors import UsageError
from rollcast.policies.distributions import Distribution
from rollcast.policies.models import Model
from rollcast.policies.normalizer import Normalizer
from rollcast.policies.spaces import DiscreteActions
from rollcast.policies.state import State, load_module, to_arrays, to_state


class Policy(nn.Module):
    """`act` and `value` take one raw observation. The other methods take a batch of them."""

    reward_scale: Tensor  # the env's reward for one unit of the model's values

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.normalizer = Normalizer(model.input_spec)
        self.register_buffer("reward_scale", torch.ones(()))
        self.obs_spec, self.action_spec = model.input_spec, model.action_spec
        self.deterministic = False
        self.recurrent_state: Tensor | None = None  # [B, ...] one row for each env

    def act(self, obs: ArrayLike) -> Any:
        """The greedy action, inside the env's action space."""
        with torch.inference_mode():
            greedy = self.distribution(self._batch_of_one(obs)).mode()
        action = self.action_spec.to_env_np(greedy.numpy(force=True))
        return action.item() if isinstance(self.action_spec, DiscreteActions) else action[0, ...]

    def value(self, obs: ArrayLike) -> float:
        """The critic's estimate of the discounted return, in the env's own rewards."""
        with torch.inference_mode():
            return self._values(self._batch_of_one(obs)).item()

    def distribution(self, obs: Tensor) -> Distribution:
        """Over actions in the model's units. Moves the recurrent state on by a step."""
        distribution, state = self.model(self.normalizer(obs), self.recurrent_state)
        if state is not None:
            self.recurrent_state = state.detach()
        return distribution

    def actions(self, obs: Tensor) -> Tensor:
        """Sampled, or greedy in deterministic mode. Box actions are differentiable."""
        distribution = self.distribution(obs)
        return self.action_spec.to_env(distribution.mode() if self.deterministic else distribution.sample())

    def log_pis(self, obs: Tensor, actions: Tensor) -> Tensor:
        """Log-probabilities of actions, or log-densities in the env's units. [B]."""
        distribution, _ = self.model(self.normalizer(obs), self.recurrent_state)
        return distribution.log_prob(self.action_spec.from_env(actions))

    def actions_np(self, obs: ArrayLike) -> np.ndarray:
        with torch.no_grad():
            return self.actions(self._batch(obs)).numpy(force=True)

    def log_pis_np(self, obs: ArrayLike, actions: ArrayLike) -> np.ndarray:
        with torch.no_grad():
            return self.log_pis(self._batch(obs), self._tensor(np.array(actions))).numpy(force=True)

    def reset(self, mask: np.ndarray | None = None) -> None:
        """Forgets the episode so far, for the envs in `mask` or for all."""
        if mask is None or self.recurrent_state is None:
            self.recurrent_state = None
        else:
            initial = self.model.initial_state(len(mask))
            assert initial is not None
            rows = self._tensor(mask).view(-1, *[1] * (initial.ndim - 1))
            self.recurrent_state = initial.detach().where(rows, self.recurrent_state)

    @contextmanager
    def set_deterministic(self, deterministic: bool = True) -> Iterator[None]:
        before, self.deterministic = self.deterministic, deterministic
        try:
            yield
        finally:
            self.deterministic = before

    def get_diagnostics(self, obs: ArrayLike) -> dict[str, float]:
        """Figures that describe the policy on a batch of observations."""
        with torch.no_grad():
            batch = self._batch(obs)
            distribution, _ = self.model(self.normalizer(batch))
            sample = distribution.sample()
            actions = self.action_spec.to_env(sample).double()
            figures = {
                "value_mean": self.model.value(self.normalizer(batch)).mean() * self.reward_scale,
                "entropy": -self.log_pis(batch, self.action_spec.to_env(sample)).mean(),
                "action_mean": actions.mean(),
                "action_std": actions.std(correction=0),
                "action_min": actions.min(),
                "action_max": actions.max(),
            }
        return {name: figure.item() for name, figure in figures.items()}

    def get_state(self) -> State:
        """A copy of the weights and the observation and reward scales, as plain data."""
        return to_state(self.state_dict(keep_vars=True))

    def set_state(self, state: State) -> None:
        load_module(self, to_arrays(state))

    def _values(self, obs: Tensor) -> Tensor:
        return self.model.value(self.normalizer(obs), self.recurrent_state) * self.reward_scale

    def _batch_of_one(self, obs: ArrayLike) -> Tensor:
        array = np.asarray(obs)
        if array.shape != self.obs_spec.shape:
            raise UsageError(
                f"Expected one observation of shape {self.obs_spec.shape}, not {array.shape}. "
                "For a batch, call actions_np."
            )
        return self._batch(array[None])

    def _batch(self, obs: ArrayLike) -> Tensor:
        array = np.array(obs, self.obs_spec.dtype)
        if array.ndim == 0 or array.shape[1:] != self.obs_spec.shape:
            raise UsageError(f"Expected a batch of observations of shape {self.obs_spec.shape}, not {array.shape}.")
        if not self.obs_spec.holds(array).all():
            raise UsageError("The observation is not finite, or is outside its Discrete space.")
        return self._tensor(array)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.reward_scale.device)
