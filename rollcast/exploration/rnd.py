"""Random network distillation."""

from torch import Tensor

from rollcast.exploration.curiosity import Curiosity, small_network
from rollcast.exploration.levels import Amount
from rollcast.exploration.random_network import random_network
from rollcast.exploration.strategy import Context
from rollcast.windows import Windows

FEATURES = 16


class RND(Curiosity):
    """Pays for reaching observations on which a trained network fails to imitate a fixed random one."""

    def __init__(self, context: Context, bonus: Amount = 1.0) -> None:
        super().__init__(context, bonus)
        self.target = random_network(self.inputs, FEATURES)
        self.predictor = small_network(self.inputs, FEATURES)

    def exploration_loss(self, windows: Windows) -> Tensor:
        return (self._error(windows.obs[:, 1:2]).squeeze(1) * windows.weight).mean()

    def exploration_bonus(self, windows: Windows) -> Tensor:
        return self.bonus * self._error(windows.obs[:, 1:]).clamp(max=1)

    def _error(self, obs: Tensor) -> Tensor:
        """[B, T, ...] -> [B, T]."""
        flat = obs.reshape(*obs.shape[:2], -1)
        return (self.predictor(flat) - self.target(flat)).square().mean(dim=-1)
