"""Trains the critics of a Box action, for DDPG and SAC."""

from typing import Any

from torch import Tensor

from rollcast.learner.algorithms.rule import Outcome
from rollcast.learner.algorithms.td import Batch, lowest, td_loss
from rollcast.learner.optimizer import Adam, Target
from rollcast.policies.models import Critics
from rollcast.settings import Settings


class CriticTrainer:
    def __init__(self, critics: Critics, settings: Settings) -> None:
        self.critics, self.huber_delta = critics, settings.huber_delta
        self.optimizer = Adam(critics.parameters(), settings.learning_rate)
        self.target = Target(critics, self.optimizer, settings.target_update_rate)
        self.parts: dict[str, Adam | Target[Any]] = {"critic_optimizer": self.optimizer, "critic_target": self.target}

    def update(self, batch: Batch, next_action: Tensor) -> Outcome:
        returns = self.critics.returns
        following = lowest(self.target.module(batch.next_obs, next_action), returns)
        estimate = self.critics(batch.obs, batch.action)
        loss, errors = td_loss(estimate, following, batch, returns, self.huber_delta)
        self.optimizer.minimize(loss)
        self.target.follow()
        return Outcome(errors, {"loss": loss.detach(), "q": returns.mean(estimate.detach())})
