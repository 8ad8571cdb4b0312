"""A fixed random function, for strategies that measure novelty against one."""

import math

from torch import nn

WIDTH = 64


def random_network(inputs: int, outputs: int) -> nn.Module:
    """Its outputs have a variance near 1, whatever the size of the input."""
    first, last = nn.Linear(inputs, WIDTH), nn.Linear(WIDTH, outputs, bias=False)
    nn.init.normal_(last.weight, std=math.sqrt(2 / WIDTH))
    network = nn.Sequential(first, nn.LayerNorm(WIDTH, elementwise_affine=False), nn.ReLU(), last)
    return network.requires_grad_(False)
