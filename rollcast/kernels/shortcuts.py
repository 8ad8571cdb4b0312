"""Quicker ways to run some of a tape's kernels. On small tensors, the way to torch's kernel takes longer than its work.

Each is given the kernel's result and then its arguments, and gives steps that fill that result, or None to decline.
Tensors keep their memory, so NumPy can work on it. It does only what it rounds as torch does; a zero may lose its sign.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rollcast.kernels.watcher import Kernel

Steps = list[Callable[[], Any]]
Shortcut = Callable[..., Steps | None]

SMALL = 2**15  # numbers in a tensor; on more, torch's own loops are the quicker


@cache
def find_shortcut(kernel: Kernel) -> Shortcut | None:
    if any(argument.is_out for argument in kernel._schema.arguments):
        return None
    return _SHORTCUTS.get(kernel._schema.name.removeprefix("aten::").rstrip("_"))


def _arrays(*values: Any) -> list[np.ndarray] | None:
    """If all are small tensors of float32, or Python numbers."""
    for each in values:
        if not (each.dtype == torch.float32 and each.numel() <= SMALL if isinstance(each, Tensor) else _is_real(each)):
            return None
    with np.errstate(over="ignore"):
        return [each.numpy() if isinstance(each, Tensor) else np.array(each, np.float32) for each in values]


def _is_real(value: Any) -> bool:
    return isinstance(value, int | float)


@cache
def _filled(shape: tuple[int, ...], value: float) -> np.ndarray:
    return np.full(shape, value, np.float32)


def _elementwise(function: np.ufunc) -> Shortcut:
    def shortcut(out: Tensor, *operands: Any, **options: Any) -> Steps | None:
        arrays = _arrays(*operands, out) if len(operands) == function.nin and not options else None
        return [partial(function, *arrays)] if arrays else None

    return shortcut


def _clamp(out: Tensor, tensor: Tensor, low: Any = None, high: Any = None) -> Steps | None:
    """Against a whole array, NumPy's maximum is several times quicker than against one number."""
    limits = [(function, limit) for function, limit in ((np.maximum, low), (np.minimum, high)) if limit is not None]
    if not (arrays := _arrays(out, tensor)) or not all(_is_real(limit) for _, limit in limits):
        return None
    return [
        partial(function, source, _filled(arrays[0].shape, limit), out=arrays[0])
        for (function, limit), source in zip(limits, arrays[::-1], strict=False)
    ]


def _copy(out: Tensor, source: Tensor, *_: Any, **options: Any) -> Steps | None:
    arrays = _arrays(out, source)
    return [partial(np.copyto, arrays[0], arrays[1])] if arrays else None


def _join(out: Tensor, parts: list[Tensor], dim: int = 0) -> Steps | None:
    arrays = _arrays(out, *parts) if all(each.ndim == out.ndim for each in parts) else None
    return [partial(np.concatenate, arrays[1:], dim, arrays[0])] if arrays else None


def _power(out: Tensor, base: Any, exponent: Any) -> Steps | None:
    return _elementwise(np.multiply)(out, base, base) if _is_real(exponent) and exponent == 2 else None


def _directly(function: Callable[..., Any]) -> Shortcut:
    """Torch's public functions read their arguments in half the time that `torch.ops` takes."""
    return lambda out, *args, **options: [partial(function, *args, **options, out=out)]


_SHORTCUTS: dict[str, Shortcut] = {
    "abs": _elementwise(np.absolute),
    "add": _elementwise(np.add),
    "div": _elementwise(np.divide),
    "mul": _elementwise(np.multiply),
    "neg": _elementwise(np.negative),
    "sub": _elementwise(np.subtract),
    "rsub": lambda out, *operands, **options: _SHORTCUTS["sub"](out, *operands[::-1], **options),
    "pow": _power,
    "clamp": _clamp,
    "relu": partial(_clamp, low=0),
    "clone": _copy,
    "_to_copy": _copy,
    "copy": lambda out, _, *source: _copy(out, *source),
    "cat": _join,
    "addmm": _directly(torch.addmm),
    "index_select": _directly(torch.index_select),
    "mm": _directly(torch.mm),
    "sum": lambda out, *args, **options: _directly(torch.sum)(out, *args, **options) if args[1:2] and args[1] else None,
    "tanh": _directly(torch.tanh),
}
