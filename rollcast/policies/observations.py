"""An observation space as a list of leaves.

Between env and model an observation is always one array, so that replay and the wire need not know its structure:
a lone Box or Discrete is itself, and anything else has its leaves packed into a row of bytes.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from rollcast.errors import UsageError

MASK_KEY = "action_mask"
MAX_ONE_HOT = 2**16
MIN_IMAGE_SIDE = 8

Path = tuple[str | int, ...]


@dataclass(frozen=True)
class Leaf:
    path: Path  # the keys and indices that lead to it
    shape: tuple[int, ...]
    dtype: str
    kind: Literal["numbers", "choices", "image", "mask", "info_mask"] = "numbers"
    choices: tuple[int, ...] = ()  # for each element, flat
    starts: tuple[int, ...] = ()
    bounds: tuple[float, ...] = ()  # of an image's pixels, if it has them

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path)) or "obs"

    @property
    def is_mask(self) -> bool:
        return self.kind in ("mask", "info_mask")

    @property
    def standardised(self) -> bool:
        """Whether it is scaled by running statistics."""
        return self.kind == "numbers" or (self.kind == "image" and not self.bounds)

    @property
    def channels_last(self) -> bool:
        return len(self.shape) > 2 and self.shape[-1] < min(self.shape[-3:-1]) and self.shape[-1] <= 16

    def input_shape(self, frames: int) -> tuple[int, ...]:
        """What a model is fed: an image as [C, H, W], choices one-hot, and a mask's newest frame only."""
        if self.kind == "image":
            sides = self.shape[-3:-1] if self.channels_last else self.shape[-2:]
            return (frames * math.prod(self.shape) // math.prod(sides), *sides)
        if self.kind == "choices":
            return (frames * sum(self.choices),)
        return self.shape if frames == 1 or self.is_mask else (frames, *self.shape)

    def holds(self, values: np.ndarray) -> np.ndarray:
        """A Box's bounds are not enforced: many simulators declare them loosely."""
        if self.kind == "choices":
            starts = np.reshape(self.starts, self.shape)
            return (values >= starts) & (values < starts + np.reshape(self.choices, self.shape))
        return np.isfinite(values) if values.dtype.kind == "f" else np.array(True)

    def find(self, obs: Any, info: Mapping[str, Any]) -> Any:
        value: Any = info if self.kind == "info_mask" else obs
        try:
            for key in self.path:
                value = value[key]
        except (KeyError, IndexError, TypeError):
            where = "info" if self.kind == "info_mask" else "observation"
            raise UsageError(
                f"The {where} has no {self.name!r}, which the env's first one had or its space declares."
            ) from None
        return value


@dataclass(frozen=True)
class ObsSpec:
    """Describes one frame. With `frames` above 1, a policy sees that many, oldest first, along a new first axis."""

    leaves: tuple[Leaf, ...]
    frames: int = 1

    @classmethod
    def of(cls, space: gym.Space, mask_size: int = 0, info_mask: bool = False) -> "ObsSpec":
        """`mask_size` is the number of Discrete actions, if they can be masked."""
        leaves = list(_leaves(space, ()))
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

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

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
        """A new array, [*batch, *shape], from observations as Gymnasium gives them."""
        if not self.packed and isinstance(obs, np.ndarray) and obs.shape == batch + self.shape:
            return obs.astype(self.dtype, order="C")
        rows = np.zeros((*batch, *self.shape), self.dtype)
        for leaf, view in zip(self.leaves, self.split(rows), strict=True):
            value = np.asarray(leaf.find(obs, info))
            if value.shape != view.shape:
                raise UsageError(f"The observation {leaf.name!r} has shape {value.shape}; expected {view.shape}.")
            view[...] = value
        return rows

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


def as_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}


def _leaves(space: gym.Space, path: Path) -> Iterator[Leaf]:
    spaces = gym.spaces
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from _leaves(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space.spaces):
            yield from _leaves(part, (*path, index))
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        if sum(counts) > MAX_ONE_HOT:
            raise UsageError(f"{space} has over {MAX_ONE_HOT} values to encode one-hot. Describe the state with a Box.")
        starts = tuple(np.ravel(space.start).tolist())
        yield Leaf(path, tuple(space.shape or ()), "int64", "choices", tuple(counts), starts)
    elif isinstance(space, spaces.Box | spaces.MultiBinary):
        yield _box_leaf(space, path)
    else:
        raise UsageError(
            f"Observations must be made of Box, Discrete, MultiDiscrete, MultiBinary, Dict and Tuple, not {space}. "
            "Encode it in one of those, of a fixed size, with gymnasium.wrappers.TransformObservation."
        )


def _box_leaf(space: gym.spaces.Box | gym.spaces.MultiBinary, path: Path) -> Leaf:
    leaf = Leaf(path, tuple(map(int, space.shape)), np.dtype(space.dtype).name)
    sides = leaf.shape[-3:-1] if leaf.channels_last else leaf.shape[-2:]
    # A matrix of floats is as likely to be a table as a picture.
    pictorial = len(leaf.shape) > 2 or (len(leaf.shape) == 2 and leaf.dtype == "uint8")
    if not pictorial or min(sides) < MIN_IMAGE_SIDE:
        return leaf
    low, high = (float(space.low.min()), float(space.high.max())) if isinstance(space, gym.spaces.Box) else (0.0, 1.0)
    return Leaf(path, leaf.shape, leaf.dtype, "image", bounds=(low, high) if 0 < high - low <= 2**16 else ())
