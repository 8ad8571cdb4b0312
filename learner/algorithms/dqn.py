"""Q-learning, with double, dueling, distributional and ensemble parts."""

from typing import Any

from torch import Tensor

from rollcast.learner.algorithms.rule import Outcome
from rollcast.learner.algorithms.td import Examples, bootstrap, n_step, td_loss
from rollcast.learner.optimizer import Adam, Target
from rollcast.policies.distributions import BestAction
from rollcast.policies.models import QModel
from rollcast.settings import Settings
from rollcast.windows import Windows


def pick(q: Tensor, action: Tensor) -> Tensor:
    """[B, K, A, Z], [B, K] -> [B, K, Z]."""
    return q.gather(2, action[:, :, None, None].expand(-1, -1, 1, q.shape[3])).squeeze(2)


class DQN:
    every_obs = False

    def __init__(self, model: QModel, settings: Settings) -> None:
        self.model, self.settings = model, settings
        self.windows_per_update = settings.batch_size
        self.optimizer = Adam(model.parameters(), settings.learning_rate)
        self.target = Target(model, self.optimizer, settings.target_update_rate)
        self.parts: dict[str, Adam | Target[Any]] = {"optimizer": self.optimizer, "target": self.target}

    def prepare(self, windows: Windows) -> Examples:
        batch, returns = n_step(windows, self.settings.gamma), self.model.returns
        next_q, _ = self.target.module.q(batch.next_obs)
        chooser = self.model.q(batch.next_obs)[0] if self.settings.double_q else next_q
        legal_values = BestAction(returns.mean(chooser), self.model.mask(batch.next_obs)).members
        following = pick(next_q, legal_values.argmax(dim=2))
        return bootstrap(batch._replace(action=self.model.selector(batch.action)), following, returns)

    def update(self, examples: Examples, index: int) -> Outcome:
        estimate = self.model.q_of(examples.obs, examples.action)
        loss, errors = td_loss(estimate, examples, self.settings.huber_delta)
        self.optimizer.minimize(loss)
        return Outcome(errors, {"loss": loss.detach(), "q": self.model.returns.mean(estimate.detach())})
