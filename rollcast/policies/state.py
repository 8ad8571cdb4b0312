"""State as plain data: `name -> (dtype, shape, bytes)`. It pickles with no globals, so loading it runs no code."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

State = dict[str, tuple[str, tuple[int, ...], bytes]]


def to_state(values: Mapping[str, np.ndarray | Tensor]) -> State:
    arrays = {name: value.numpy(force=True) if isinstance(value, Tensor) else value for name, value in values.items()}
    return {name: (array.dtype.name, array.shape, array.tobytes()) for name, array in arrays.items()}


def to_arrays(state: State) -> dict[str, np.ndarray]:
    """Read-only views of the state's bytes."""
    return {name: np.frombuffer(data, dtype).reshape(shape) for name, (dtype, shape, data) in state.items()}


def load_module(module: nn.Module, arrays: Mapping[str, np.ndarray]) -> None:
    """Copies into the module's tensors in place. All are checked first, so a misfit changes nothing."""
    tensors = module.state_dict(keep_vars=True)
    shapes = {(name, array.shape) for name, array in arrays.items()}
    if misfits := shapes ^ {(name, tuple(tensor.shape)) for name, tensor in tensors.items()}:
        raise ValueError(f"The state is of another model: they differ at {min(misfits)[0]}.")
    with torch.no_grad():
        for name, tensor in tensors.items():
            tensor.copy_(torch.from_numpy(arrays[name].copy()))
