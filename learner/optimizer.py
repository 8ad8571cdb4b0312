"""Adam over a flat buffer: one kernel for a step, however many layers there are."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

MAX_GRADIENT_NORM = 10.0
CUDA_PIECES = 32  # the kernel gives a tensor one block of threads for every 65,536 numbers, and takes 36 tensors


def flatten(parameters: list[nn.Parameter]) -> Tensor:
    """Moves the parameters into one buffer, which is returned."""
    flat = nn.utils.parameters_to_vector(parameters).detach()
    nn.utils.vector_to_parameters(flat, parameters)
    return flat


def trainable(parameters: Iterable[nn.Parameter]) -> list[nn.Parameter]:
    return [parameter for parameter in parameters if parameter.requires_grad]


class Adam:
    """Capturable, and quick to build: `torch.optim` would import the compiler, which takes seconds."""

    def __init__(self, parameters: Iterable[nn.Parameter], learning_rate: Tensor) -> None:
        self.parameters = trainable(parameters)
        self.learning_rate = learning_rate
        self.weights = flatten(self.parameters)
        self.momentum = torch.zeros_like(self.weights)
        self.variance = torch.zeros_like(self.weights)
        self.steps = torch.zeros((), device=self.weights.device)
        self._piece = 4 * math.ceil(len(self.weights) / 4 / (CUDA_PIECES if self.weights.is_cuda else 1))
        self.calls = 0  # from Python; a recorded step adds to `steps` alone

    def state(self) -> dict[str, Tensor]:
        return {"weights": self.weights, "momentum": self.momentum, "variance": self.variance, "steps": self.steps}

    def minimize(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        gradient = torch.cat([part.reshape(-1) for part in gradients])
        excess = (gradient.norm() / MAX_GRADIENT_NORM).clamp(min=1)
        self.steps += 1
        self.calls += 1
        flats = (self.weights, gradient, self.momentum, self.variance)
        weights, gradients, momentum, variance = (flat.split(self._piece) for flat in flats)
        torch._fused_adam_(
            weights,
            gradients,
            momentum,
            variance,
            [],
            [self.steps] * len(weights),
            lr=self.learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
            grad_scale=excess,
        )
