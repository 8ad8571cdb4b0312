"""NoisyNet: dense layers with learned amounts of weight noise."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rollcast.exploration.levels import Amount
from rollcast.exploration.strategy import Choice, Context, Exploration
from rollcast.policies.distributions import Distribution
from rollcast.policies.models import Model


class NoisyLinear(nn.Module):
    """Factorised noise around a dense layer's weights. It draws afresh in training; otherwise it uses `noise`."""

    def __init__(self, dense: nn.Linear, sigma: float) -> None:
        super().__init__()
        self.in_features, self.out_features = dense.in_features, dense.out_features
        self.weight, self.bias = dense.weight, dense.bias
        first = sigma / math.sqrt(dense.in_features)
        self.weight_sigma = nn.Parameter(torch.full_like(dense.weight, first))
        self.bias_sigma = None if dense.bias is None else nn.Parameter(torch.full_like(dense.bias, first))
        self.noise: Tensor | None = None  # [in + out] standard normal; None leaves the weights clean

    def forward(self, inputs: Tensor) -> Tensor:
        weight, bias, sizes = self.weight, self.bias, [self.in_features, self.out_features]
        noise = torch.randn(sum(sizes), device=weight.device) if self.training else self.noise
        if noise is None:
            return F.linear(inputs, weight, bias)
        incoming, outgoing = noise.abs().sqrt().copysign(noise).split(sizes)
        noisy_bias = None if self.bias_sigma is None else bias.addcmul(self.bias_sigma, outgoing)
        return F.linear(inputs, weight.addcmul(self.weight_sigma, outgoing.outer(incoming)), noisy_bias)


class Noisy(Exploration):
    """Swaps every dense layer of the network that acts. Its level is their mean noise scale, which is learned."""

    def __init__(self, context: Context, sigma: Amount = 0.5) -> None:
        super().__init__(context)
        self.sigma = sigma
        self._layers: list[NoisyLinear] = []

    def adapt_model(self, model: Model) -> None:
        swapped: dict[nn.Module, NoisyLinear] = {}  # a layer used in two places stays one layer
        for name, layer in list(model.network.named_modules(remove_duplicate=False)):
            if isinstance(layer, nn.Linear) and layer.weight.requires_grad:
                if layer not in swapped:
                    swapped[layer] = NoisyLinear(layer, self.sigma)
                model.network.set_submodule(name, swapped[layer])
        self._layers = list(swapped.values())

    def before_compute_actions(self, timestep: int, explore: bool = True) -> None:
        for layer in self._layers:
            size = layer.in_features + layer.out_features
            layer.noise = torch.from_numpy(self.rng.standard_normal(size, np.float32)) if explore else None

    def get_exploration_action(self, distribution: Distribution, timestep: int, explore: bool = True) -> Choice:
        for layer in self._layers:
            layer.noise = None  # so that the policy is clean for anyone else
        return distribution.sample(self.rng) if explore else distribution.mode(), None

    def level(self, timestep: int) -> float:
        return float(np.mean([layer.weight_sigma.detach().abs().mean().item() for layer in self._layers]))
