"""The encoder that observations with images get, unless the user brings one."""

import math

import torch
from torch import Tensor, nn

from rollcast.policies.observations import ObsSpec

LARGE_SIDE = 36  # the least that the layers of Mnih et al. (2015) can take


def convolutions(channels: int, height: int, width: int) -> nn.Module:
    side = min(height, width)
    if side >= LARGE_SIDE:
        shapes = [(32, 8, 4), (64, 4, 2), (64, 3, 1)] + [(64, 3, 2)] * int(math.log2(max(1, side / 96)) + 0.999)
    else:
        shapes = [(16, 3, 1)] + [(32, 3, 2)] * (side >= 16)
    layers: list[nn.Module] = []
    for filters, kernel, stride in shapes:
        layers += [nn.Conv2d(channels, filters, kernel, stride), nn.ReLU(inplace=True)]
        channels = filters
    return nn.Sequential(*layers, nn.Flatten())


class ImageEncoder(nn.Module):
    """Convolves each image, and passes the other leaves through."""

    def __init__(self, spec: ObsSpec) -> None:
        super().__init__()
        self.shapes = [leaf.input_shape(spec.frames) for leaf in spec.leaves]
        self.parts = nn.ModuleList(
            convolutions(*shape) if leaf.kind == "image" else nn.Identity()
            for leaf, shape in zip(spec.leaves, self.shapes, strict=True)
        )

    def forward(self, inputs: Tensor) -> Tensor:
        if len(self.shapes) == 1:
            return self.parts[0](inputs.reshape(-1, *self.shapes[0]))
        pieces = inputs.split([math.prod(shape) for shape in self.shapes], dim=1)
        features = [
            piece if isinstance(part, nn.Identity) else part(piece.reshape(-1, *shape))
            for part, piece, shape in zip(self.parts, pieces, self.shapes, strict=True)
        ]
        return torch.cat(features, dim=1)
