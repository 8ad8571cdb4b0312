"""Keeps the policy's observation and reward scales in line with the data from all workers."""

import numpy as np

from rollcast.learner.upload import upload
from rollcast.policies.models import PEAK_RETURN
from rollcast.policies.policy import Policy
from rollcast.trajectory import Trajectory

WARM_START_STEPS = 10_000  # how many steps a saved policy's statistics count for


class Scales:
    COUNTERS = ("count", "peak_return")

    def __init__(self, policy: Policy, hoped_return: float = 0.0) -> None:
        self.policy = policy
        self.parts = {index: part for index, part in enumerate(policy.normalizer.parts) if part.standardised}
        self.count = 0
        # For each leaf: the mean, and the summed squares of the deviations from it.
        self.moments = {index: np.zeros((2, *part.leaf.shape)) for index, part in self.parts.items()}
        self.peak_return = 0.0
        self._see_return(hoped_return)

    def adopt(self) -> None:
        """Goes on from the scales that the policy has."""
        self.count, self.peak_return = WARM_START_STEPS, self.policy.reward_scale.item() * PEAK_RETURN
        for index, part in self.parts.items():
            mean, inverse_std = (buffer.double().numpy(force=True) for buffer in (part.mean, part.inverse_std))
            self.moments[index][...] = mean, self.count / inverse_std**2

    def observe(self, trajectory: Trajectory) -> None:
        """Changes the policy's buffers in place, so that a captured graph sees the new values."""
        self._see_return(trajectory.peak_return)
        if trajectory.steps:
            leaves = self.policy.obs_spec.split(trajectory.obs)
            for index in self.parts:
                self._see_leaf(index, leaves[index][trajectory.valid])
            self.count += trajectory.steps

    def _see_return(self, size: float) -> None:
        if size > self.peak_return:
            self.peak_return = size
            self.policy.reward_scale.fill_(max(size / PEAK_RETURN, 1e-30))

    def _see_leaf(self, index: int, values: np.ndarray) -> None:
        moments, count = self.moments[index], self.count + len(values)
        if not self.count:  # so that a constant has a variance of exactly 0
            moments[0] = values[0]
        deviation = values - moments[0]
        shift = deviation.sum(axis=0) / count
        moments[1] += np.einsum("i...,i...->...", deviation, deviation) - count * shift**2
        moments[0] += shift
        std = np.sqrt(np.maximum(moments[1], 0) / count)
        part = self.parts[index]
        for buffer, value in ((part.mean, moments[0]), (part.inverse_std, 1 / np.where(std > 1e-20, std, 1))):
            buffer.copy_(upload(np.asarray(value), buffer.device))
