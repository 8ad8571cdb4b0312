"""A target network over a flat buffer: one kernel moves it, however many layers there are."""

import copy
from typing import Generic, TypeVar

from torch import Tensor, nn

from rollcast.learner.optimizer import Adam, flatten, trainable

Module = TypeVar("Module", bound=nn.Module)


class Target(Generic[Module]):
    """A slowly following copy of a module, all of whose trainable parameters are `optimizer`'s."""

    def __init__(self, module: Module, optimizer: Adam, rate: float) -> None:
        self.module = copy.deepcopy(module).eval()
        self.weights = flatten(trainable(self.module.parameters()))
        self.module.requires_grad_(False)
        self.twins: dict[Tensor, Tensor] = dict(zip(module.parameters(), self.module.parameters(), strict=True))
        self.optimizer, self.rate = optimizer, rate
        self._followed = optimizer.calls
        stored = module.state_dict().keys()  # such as a user's batch norm statistics
        self.buffers = [(self.module.get_buffer(name), own) for name, own in module.named_buffers() if name in stored]

    def state(self) -> dict[str, Tensor]:
        return self.module.state_dict()

    def follow(self) -> None:
        """Moves by `rate` for each of the optimiser's steps since the last call."""
        steps, self._followed = self.optimizer.calls - self._followed, self.optimizer.calls
        self.weights.lerp_(self.optimizer.weights, 1 - (1 - self.rate) ** steps)
        for buffer, own in self.buffers:
            buffer.copy_(own)
