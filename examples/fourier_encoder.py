"""Your own encoder: learned Fourier features ahead of the dense layers.

rollcast train Pendulum-v1 --set encoder=examples/fourier_encoder.py:Fourier --stop-return -200
"""

import math

import torch
from torch import nn


class Fourier(nn.Module):
    def __init__(self, input_shape):
        super().__init__()
        self.phases = nn.Linear(math.prod(input_shape), 16)

    def forward(self, obs):
        """Normalised observations, [batch, *input_shape] -> [batch, features]."""
        flat = obs.flatten(1)
        phases = self.phases(flat)
        return torch.cat([flat, phases.sin(), phases.cos()], dim=1)
