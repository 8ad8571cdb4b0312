"""Runs a small network on one observation through NumPy, whose calls cost a fraction of torch's.

The torch code stays the only description of the model: its calls are recorded once, and each is swapped for the
NumPy call that does the same. The weights are shared, not copied, so changes to them in place are seen.
"""

import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


def _linear(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    return x.dot(weight.T) + bias


def _layer_norm(
    x: np.ndarray, shape: tuple[int], weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> np.ndarray:
    row = x.ravel()
    row = row - float(np.add.reduce(row)) / len(row)
    row *= (float(row.dot(row)) / len(row) + eps) ** -0.5
    return (row if weight is None else row * weight + bias)[None]


def _softmax(x: np.ndarray, dim: int) -> np.ndarray:
    powers = np.exp(x - x.max(dim, keepdims=True))
    return powers / powers.sum(dim, keepdims=True)


_TWINS: dict[str, Callable[..., Any]] = {
    "add": lambda x, y, alpha=1: x + (y if alpha == 1 else alpha * y),
    "argmax": lambda x, dim: x.argmax(dim),
    "clamp": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "float": lambda x: x.astype(np.float32, copy=False),
    "layer_norm": _layer_norm,
    "linear": _linear,
    "log_softmax": lambda x, dim: x - np.logaddexp.reduce(x, dim, keepdims=True),
    "matmul": np.matmul,
    "mean": lambda x, dim, keepdim=False: np.add.reduce(x, dim, keepdims=keepdim) / x.shape[dim],
    "mul": operator.mul,
    "mul_": operator.mul,  # the models use an in-place call's result, and never its argument again
    "relu": lambda x, inplace: np.maximum(x, 0),
    "reshape": np.ndarray.reshape,
    "sigmoid": lambda x: 0.5 + 0.5 * np.tanh(0.5 * x),
    "softmax": _softmax,
    "squeeze": np.ndarray.squeeze,
    "sub": operator.sub,
    "tanh": np.tanh,
    "view": np.ndarray.reshape,
    "__getitem__": operator.getitem,
}


class _NoTwin(Exception):
    pass


class _Recorder(TorchFunctionMode):
    def __init__(self, example: Tensor, constants: Iterable[Tensor]) -> None:
        super().__init__()
        self.constants = {id(tensor): tensor.detach().numpy() for tensor in constants}
        self.slots, self.held = {id(example): 0}, [example]  # held, so that no id is used twice
        self.values: list[Any] = [example.numpy().copy()]
        self.steps: list[tuple[Callable[..., Any], list[int], int]] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = function(*args, **(kwargs or {})), function.__name__
        if name in ("__get__", "__len__") and not isinstance(result, Tensor):
            return result  # a shape or a dtype, which will not change
        if name in ("to", "float") and result is args[0]:
            return result
        if name not in _TWINS:
            raise _NoTwin
        options = {key: self.values[self._slot(value)] for key, value in (kwargs or {}).items()}
        twin, sources = partial(_TWINS[name], **options) if options else _TWINS[name], list(map(self._slot, args))
        self.steps.append((twin, sources, len(self.values)))
        self.slots[id(result)] = len(self.values)
        self.values.append(self._try(twin, sources, result))
        self.held.append(result)
        return result

    def _try(self, twin: Callable[..., Any], sources: list[int], result: Tensor) -> Any:
        """A twin covers the ways in which our models make its call. Another way shows as an error, or another shape."""
        try:
            value = twin(*(self.values[source] for source in sources))
        except (TypeError, ValueError) as error:
            raise _NoTwin from error
        if value.shape != result.shape:
            raise _NoTwin
        return value

    def _slot(self, argument: Any) -> int:
        if isinstance(argument, Tensor) and id(argument) in self.slots:
            return self.slots[id(argument)]
        if isinstance(argument, Tensor) and id(argument) not in self.constants:
            raise _NoTwin
        self.values.append(self.constants[id(argument)] if isinstance(argument, Tensor) else argument)
        return len(self.values) - 1


def record(
    function: Callable[[Tensor], Tensor], example: Tensor, constants: Iterable[Tensor]
) -> Callable[[np.ndarray], np.ndarray] | None:
    """`function` in NumPy, for inputs like `example`. None if it makes a call that has no twin."""
    recorder = _Recorder(example, constants)
    try:
        with torch.no_grad(), recorder:
            result = function(example)
    except _NoTwin:
        return None
    steps, output = recorder.steps, recorder.slots[id(result)]

    def run(inputs: np.ndarray) -> np.ndarray:
        values = recorder.values.copy()
        values[0], read = inputs, values.__getitem__
        for twin, sources, target in steps:
            values[target] = twin(*map(read, sources))
        return values[output]

    return run
