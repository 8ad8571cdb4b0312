"""Turns raw observations into a model's input."""

import torch
from torch import Tensor, nn

from rollcast.policies.spaces import ObsSpec

CLIP = 10.0


class Normalizer(nn.Module):
    """Standardises a Box, with statistics that the learner keeps up to date, and one-hot encodes a Discrete."""

    mean: Tensor
    inverse_std: Tensor
    choices: Tensor

    def __init__(self, spec: ObsSpec) -> None:
        super().__init__()
        self.spec = spec
        # Wide values are centred before they are narrowed, or a large offset would swallow what varies.
        precision = torch.float64 if spec.dtype in ("float64", "int64", "uint64") else torch.float32
        self.register_buffer("mean", torch.zeros(spec.shape, dtype=precision))
        self.register_buffer("inverse_std", torch.ones(spec.shape, dtype=precision))
        self.register_buffer("choices", torch.arange(spec.choices) + spec.start, persistent=False)

    def forward(self, obs: Tensor) -> Tensor:
        """[..., *shape] of any dtype -> [..., *input_shape] float32."""
        if self.spec.choices:
            return (obs.unsqueeze(-1) == self.choices).float()
        mean = self.mean
        return ((obs.to(mean.dtype) - mean) * self.inverse_std).float().clamp(-CLIP, CLIP)
