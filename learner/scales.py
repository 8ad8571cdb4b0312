"""Keeps the policy's observation and reward scales in line with the data from all workers."""

import numpy as np
import torch

from rollcast.policies.models import PEAK_RETURN
from rollcast.policies.policy import Policy
from rollcast.trajectory import Trajectory

WARM_START_STEPS = 10_000  # how many steps a saved policy's statistics count for


class Scales:
    COUNTERS = ("count", "peak_return")

    def __init__(self, policy: Policy, hoped_return: float = 0.0) -> None:
        self.policy = policy
        self.count = 0
        self.mean = np.zeros(policy.obs_spec.shape)
        self.squares = np.zeros(policy.obs_spec.shape)  # summed squared deviations
        self.peak_return = 0.0
        self._see_return(hoped_return)

    def adopt(self) -> None:
        """Goes on from the scales that the policy has."""
        normalizer, self.count = self.policy.normalizer, WARM_START_STEPS
        self.mean[...] = normalizer.mean.numpy(force=True)
        self.squares[...] = self.count / normalizer.inverse_std.double().numpy(force=True) ** 2
        self.peak_return = self.policy.reward_scale.item() * PEAK_RETURN

    def observe(self, trajectory: Trajectory) -> None:
        """Changes the policy's buffers in place, so that a captured graph sees the new values."""
        self._see_return(trajectory.peak_return)
        if trajectory.steps and not self.policy.obs_spec.choices:
            self._see_obs(trajectory.obs[trajectory.valid])

    def _see_return(self, size: float) -> None:
        if size > self.peak_return:
            self.peak_return = size
            self.policy.reward_scale.fill_(max(size / PEAK_RETURN, 1e-30))

    def _see_obs(self, obs: np.ndarray) -> None:
        # Relative to the first observation, so that a constant has a variance of exactly 0.
        if not self.count:
            self.mean[...] = obs[0]
        deviation = obs - self.mean
        self.count += len(obs)
        shift = deviation.sum(axis=0) / self.count
        self.squares += np.einsum("i...,i...->...", deviation, deviation) - self.count * shift**2
        self.mean += shift
        std = np.sqrt(np.maximum(self.squares, 0) / self.count)
        normalizer = self.policy.normalizer
        normalizer.mean.copy_(torch.as_tensor(self.mean))
        normalizer.inverse_std.copy_(torch.as_tensor(1 / np.where(std > 1e-20, std, 1)))
