"""Trajectories to and from their messages."""

import math

import numpy as np

from rollcast.data.fragments import Fragments
from rollcast.data.trajectory import ARRAYS, NUMBERS, Trajectory
from rollcast.errors import BadData
from rollcast.protos import stream_pb2

DTYPES = frozenset(np.dtype(code).name for code in "?bhiqBHIQefd")
MAX_RANK = 16
HINDSIGHT = tuple(f"hindsight.{name}" for name in Fragments._fields)


def check_array(name: str, dtype: str, shape: tuple[int, ...], data: bytes) -> None:
    if dtype not in DTYPES:
        raise BadData(f"{name} has the unknown dtype {dtype[:20]!r}")
    plausible = len(shape) <= MAX_RANK and math.prod(filter(None, shape)) < 2**40
    if not plausible or math.prod(shape) * np.dtype(dtype).itemsize != len(data):
        raise BadData(f"{name} has {len(data)} bytes, which is not {dtype}{list(shape[:MAX_RANK])}")


def encode_trajectory(trajectory: Trajectory, sequence: int) -> stream_pb2.Trajectory:
    message = stream_pb2.Trajectory(sequence=sequence, **{name: getattr(trajectory, name) for name in NUMBERS})
    hindsight = dict(zip(HINDSIGHT, trajectory.hindsight, strict=True)) if trajectory.hindsight else {}
    for name, array in (trajectory.arrays() | hindsight).items():
        field = message.arrays[name]
        field.dtype, field.data = array.dtype.name, array.tobytes()
        field.shape.extend(array.shape)
    return message


def decode_trajectory(message: stream_pb2.Trajectory) -> Trajectory:
    """The arrays are read-only, and not yet checked against the schema."""
    arrays = {}
    for name, field in message.arrays.items():
        dtype, shape, data = field.dtype, tuple(field.shape), field.data  # each read of `data` copies it
        check_array(name[:40], dtype, shape, data)
        arrays[name] = np.frombuffer(data, dtype).reshape(shape)
    if missing := set(ARRAYS) - arrays.keys():
        raise BadData(f"the trajectory has no {min(missing)}")
    hindsight = Fragments._make(map(arrays.pop, HINDSIGHT)) if arrays.keys() >= set(HINDSIGHT) else None
    return Trajectory.of(arrays, hindsight=hindsight, **{name: getattr(message, name) for name in NUMBERS})
