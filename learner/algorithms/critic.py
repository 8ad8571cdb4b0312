"""Trains the critics of a Box action, for DDPG and SAC."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor

from rollcast.algorithm.interface import Algorithm, Outcome
from rollcast.learner.algorithms.td import (
    TD_SETTINGS,
    Batch,
    Examples,
    bootstrap,
    cautious_shares,
    critic_metrics,
    lowest,
    td_loss,
)
from rollcast.learner.optimizer import Adam
from rollcast.learner.target import Target


class CriticAlgorithm(Algorithm):
    """A subclass adds the actor."""

    action_kinds = ("Box",)
    reads: ClassVar[tuple[str, ...]] = (*TD_SETTINGS, "critics", "pessimism", "actor_delay")
    defaults: ClassVar[Mapping[str, Any]] = {"n_step": 3, "samples_per_insert": (32, 256)}

    def setup(self) -> None:
        self.critic_optimizer = Adam(self.model.critics.parameters(), self.schedule.learning_rate)
        self.critic_target = Target(self.model.critics, self.settings.target_update_rate)

    @property
    def actor_is_due(self) -> bool:
        return (self.updates + 1) % self.settings.actor_delay == 0

    def critic_targets(self, batch: Batch, next_action: Tensor) -> Examples:
        """With several critics and full `pessimism`, only the lowest counts: clipped double Q-learning."""
        returns, estimates = self.model.returns, self.critic_target.module(batch.next_obs, next_action)
        if self.settings.pessimism == 1:
            return bootstrap(batch, lowest(estimates, returns), returns)
        return bootstrap(batch, estimates, returns, cautious_shares(returns.mean(estimates), self.settings.pessimism))

    def update_critics(self, examples: Examples) -> Outcome:
        estimate = self.model.critics(examples.obs, examples.action)
        loss, errors = td_loss(estimate, examples, self.settings.huber_delta)
        self.critic_optimizer.minimize(loss)
        return Outcome(critic_metrics(loss, estimate, examples, self.model.returns), errors)
