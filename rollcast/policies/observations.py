"""An observation space as a list of leaves.

Between env and model an observation is always one array, so that replay and the wire need not know its structure:
a lone Box or Discrete is itself, and anything else has its leaves packed into a row of bytes.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from rollcast.errors import UsageError
from rollcast.policies.leaves import Leaf, Path, leaves_of

MASK_KEY = "action_mask"


@dataclass(frozen=True)
class ObsSpec:
    """Describes one frame. With `frames` above 1, a policy sees that many, oldest first, along a new first axis."""

    leaves: tuple[Leaf, ...]
    frames: int = 1

    @classmethod
    def of(cls, space: gym.Space, mask_size: int = 0, info_mask: bool = False) -> "ObsSpec":
        """`mask_size` is the number of Discrete actions, if they can be masked."""
        leaves = list(leaves_of(space))
        masks = [leaf for leaf in leaves if mask_size and leaf.path == (MASK_KEY,)]
        if masks and masks[0].shape != (mask_size,):
            raise UsageError(
                f"{MASK_KEY} has shape {masks[0].shape}, but needs one entry for each of {mask_size} actions."
            )
        if masks:  # last, where models look for it
            leaves = [leaf for leaf in leaves if leaf not in masks] + [
                Leaf((MASK_KEY,), (mask_size,), masks[0].dtype, "mask")
            ]
        elif mask_size and info_mask:
            leaves.append(Leaf((MASK_KEY,), (mask_size,), "bool", "info_mask"))
        if not leaves:
            raise UsageError("The observation space is empty. Give the agent something to observe.")
        return cls(tuple(leaves))

    @cached_property
    def packed(self) -> bool:
        return len(self.leaves) > 1 or bool(self.leaves[0].path)

    @cached_property
    def record(self) -> np.dtype:
        """The layout of a packed row. Every leaf starts on an 8-byte boundary, so that torch can view it."""
        formats = [np.dtype((leaf.dtype, leaf.shape)) for leaf in self.leaves]
        *offsets, size = np.cumsum([0] + [8 * math.ceil(each.itemsize / 8) for each in formats]).tolist()
        names = [str(index) for index in range(len(formats))]
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return (self.record.itemsize,) if self.packed else self.leaves[0].shape

    @cached_property
    def dtype(self) -> str:
        return "uint8" if self.packed else self.leaves[0].dtype

    @cached_property
    def _dtype(self) -> np.dtype:
        return np.dtype(self.dtype)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self._dtype.itemsize

    @cached_property
    def input_shape(self) -> tuple[int, ...]:
        """A lone leaf keeps its shape. Several are flattened and joined in order."""
        shapes = [leaf.input_shape(self.frames) for leaf in self.leaves]
        return (sum(map(math.prod, shapes)),) if self.packed else shapes[0]

    @cached_property
    def has_images(self) -> bool:
        return any(leaf.kind == "image" for leaf in self.leaves)

    @cached_property
    def mask_size(self) -> int:
        return self.leaves[-1].shape[0] if self.leaves[-1].is_mask else 0

    def split(self, obs: np.ndarray) -> list[np.ndarray]:
        """Views of the leaves. [..., *shape] -> [..., *leaf.shape] for each."""
        if not self.packed:
            return [obs]
        records = obs.view(self.record)[..., 0]
        return [records[name] for name in self.record.names or ()]

    def pack(self, obs: Any, info: Mapping[str, Any], batch: tuple[int, ...] = ()) -> np.ndarray:
        """A new array, [*batch, *shape], from observations as Gymnasium gives them. A lossy cast is refused."""
        if not self.packed and isinstance(obs, np.ndarray) and obs.shape == batch + self.shape:
            return (obs if obs.dtype == self._dtype else self.leaves[0].cast(obs)).copy(order="C")
        rows = np.zeros((*batch, *self.shape), self.dtype)
        for leaf, view in zip(self.leaves, self.split(rows), strict=True):
            value = np.asarray(leaf.find(obs, info))
            if value.shape == batch and leaf.shape == (1,):  # a bare number
                value = value[..., None]
            if value.shape != view.shape:
                raise UsageError(f"The observation {leaf.name!r} has shape {value.shape}; expected {view.shape}.")
            view[...] = value if value.dtype == view.dtype else leaf.cast(value)
        return rows

    def unpack(self, obs: np.ndarray) -> Any:
        """A copy of one observation as Gymnasium gives it, or of several as a vector env does."""
        values = (each.copy() for each in self.split(np.asarray(obs)))
        pairs = [pair for pair in zip(self.leaves, values, strict=True) if pair[0].kind != "info_mask"]
        return _nested({leaf.path: each.item() if leaf.choices and not each.ndim else each for leaf, each in pairs})

    def __str__(self) -> str:
        kinds = [
            f"{leaf.dtype}{list(leaf.shape)}" + f" of {list(leaf.choices)} choices" * bool(leaf.choices)
            for leaf in self.leaves
        ]
        return ", ".join(f"{leaf.name}: {kind}" for leaf, kind in zip(self.leaves, kinds, strict=True))

    def mask(self, obs: np.ndarray) -> np.ndarray | None:
        """The legal actions, [..., A]. Where none is, as on many envs' last step, all are taken to be."""
        if not self.mask_size:
            return None
        mask = self.split(obs)[-1] != 0
        return mask | ~mask.any(axis=-1, keepdims=True)

    def to_plain(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "ObsSpec":
        return cls(tuple(Leaf(**as_tuples(leaf)) for leaf in plain["leaves"]), plain["frames"])


def _nested(values: Mapping[Path, Any]) -> Any:
    if () in values:
        return values[()]
    keys = list(dict.fromkeys(path[0] for path in values))
    parts = {key: _nested({path[1:]: each for path, each in values.items() if path[0] == key}) for key in keys}
    return tuple(parts.values()) if keys == list(range(len(keys))) else parts


def as_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
