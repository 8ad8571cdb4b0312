"""Turns raw observations into a model's input."""

import torch
from torch import Tensor, nn

from rollcast.policies.spaces import ObsSpec

CLIP = 10.0


class Normalizer(nn.Module):
    """Standardises a Box, with statistics that the learner keeps up to date, and one-hot encodes a Discrete."""

    mean: Tensor
    inverse_std: Tensor

    def __init__(self, spec: ObsSpec) -> None:
        super().__init__()
        self.spec = spec
        # Wide values are centred before they are narrowed, or a large offset would swallow what varies.
        precision = torch.float64 if spec.dtype in ("float64", "int64", "uint64") else torch.float32
        self.register_buffer("mean", torch.zeros(spec.shape, dtype=precision))
        self.register_buffer("inverse_std", torch.ones(spec.shape, dtype=precision))

    def forward(self, obs: Tensor) -> Tensor:
        """[..., *shape] of any dtype -> [..., *input_shape] float32."""
        if self.spec.choices:
            index = obs.long().unsqueeze(-1) - self.spec.start
            return torch.zeros(*obs.shape, self.spec.choices, device=obs.device).scatter_(-1, index, 1.0)
        mean = self.mean
        return ((obs.to(mean.dtype) - mean) * self.inverse_std).float().clamp(-CLIP, CLIP)
