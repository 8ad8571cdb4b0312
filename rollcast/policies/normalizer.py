"""Turns raw observations into a model's input."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rollcast.policies.leaves import Leaf
from rollcast.policies.observations import ObsSpec

CLIP = 10.0


class LeafNormalizer(nn.Module):
    """[..., (frames,) *leaf.shape] of the leaf's dtype -> [..., *leaf.input_shape] float32."""

    mean: Tensor  # these two are kept up to date by the learner
    inverse_std: Tensor
    offsets: Tensor
    one_hot = True  # or a choice is given as its place in the code, for a `Lookup`

    def __init__(self, leaf: Leaf, frames: int) -> None:
        super().__init__()
        self.leaf, self.frames = leaf, frames
        self.rank = len(leaf.shape) + (frames > 1)
        self.standardised = leaf.standardised
        if leaf.standardised:
            # Wide values are centred before they are narrowed, or a large offset would swallow what varies.
            precision = torch.float64 if leaf.dtype in ("float64", "int64", "uint64") else torch.float32
            self.register_buffer("mean", torch.zeros(leaf.shape, dtype=precision))
            self.register_buffer("inverse_std", torch.ones(leaf.shape, dtype=precision))
        if leaf.kind == "choices":
            places = list(itertools.accumulate(leaf.choices * frames, initial=0))[:-1]
            self.register_buffer("offsets", torch.tensor(places) - torch.tensor(leaf.starts * frames), persistent=False)

    @property
    def width(self) -> int:
        """The numbers that it gives for one observation."""
        return math.prod(self.leaf.input_shape(self.frames)) if self.one_hot else len(self.offsets)

    def forward(self, values: Tensor) -> Tensor:
        leaf = self.leaf
        if self.standardised:
            values = (values.to(self.mean.dtype) - self.mean).mul_(self.inverse_std).float().clamp(-CLIP, CLIP)
            if leaf.kind == "numbers":
                return values
        batch = values.shape[: values.ndim - self.rank]
        if leaf.kind == "choices":
            places = values.long().reshape(*batch, -1) + self.offsets
            if not self.one_hot:
                return places.float()
            return torch.zeros(*batch, self.width, device=values.device).scatter_(-1, places, 1.0)
        if leaf.is_mask:
            legal = (values[..., -1, :] if self.frames > 1 else values) != 0
            return (legal | ~legal.any(dim=-1, keepdim=True)).float()
        image = (values.movedim(-1, -3) if leaf.channels_last else values).reshape(
            *batch, *leaf.input_shape(self.frames)
        )
        if not leaf.bounds:
            return image
        low, high = leaf.bounds
        return (image.float() - low if low else image.to(torch.float32, copy=True)).mul_(1 / (high - low))


class Normalizer(nn.Module):
    def __init__(self, spec: ObsSpec) -> None:
        super().__init__()
        self.spec = spec
        self.parts = tuple(LeafNormalizer(leaf, spec.frames) for leaf in spec.leaves)
        for index, part in enumerate(self.parts):
            self.add_module(str(index), part)

    def forward(self, obs: Tensor) -> Tensor:
        """[..., (frames,) *spec.shape] -> [..., *spec.input_shape]."""
        return self.join(self._unpack(obs)) if self.spec.packed else self.parts[0].forward(obs)

    def join(self, leaves: Sequence[Tensor]) -> Tensor:
        """The same, from one tensor for each leaf."""
        inputs = [part.forward(values) for part, values in zip(self.parts, leaves, strict=True)]
        if not self.spec.packed:
            return inputs[0]
        batch = leaves[0].shape[: leaves[0].ndim - self.parts[0].rank]
        return torch.cat([each.reshape(*batch, -1) for each in inputs], dim=-1)

    def readings(self) -> Tensor:
        """Which numbers of the flat input are standardised readings, and not one-hot choices, pixels or a mask."""
        sizes = [math.prod(leaf.input_shape(self.spec.frames)) for leaf in self.spec.leaves]
        return torch.tensor([part.standardised for part in self.parts]).repeat_interleave(torch.tensor(sizes))

    def _unpack(self, rows: Tensor) -> list[Tensor]:
        layout = (self.spec.record.fields or {}).values()
        return [
            rows[..., start : start + field.itemsize]
            .view(getattr(torch, leaf.dtype))
            .reshape(rows.shape[:-1] + leaf.shape)
            for leaf, (field, start, *_) in zip(self.spec.leaves, layout, strict=True)
        ]
