"""A fixed random function, for strategies that measure novelty against one."""

import math

from torch import nn

WIDTH = 64


class RandomNetwork(nn.Sequential):
    """Its outputs have a variance near 1, whatever the size of the input."""

    def __init__(self, inputs: int, outputs: int) -> None:
        first, last = nn.Linear(inputs, WIDTH), nn.Linear(WIDTH, outputs, bias=False)
        nn.init.normal_(last.weight, std=math.sqrt(2 / WIDTH))
        super().__init__(first, nn.LayerNorm(WIDTH, elementwise_affine=False), nn.ReLU(), last)
        self.requires_grad_(False)

    @property
    def input_layer(self) -> nn.Module:
        return self[0]

    @property
    def head(self) -> nn.Module:
        return self[-1]
