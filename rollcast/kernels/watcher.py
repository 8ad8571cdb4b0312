"""Watches the kernels that torch runs, and tells which memory each one reads and changes."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

_READ_ONLY_THE_SHAPE = ("aten::ones_like", "aten::zeros_like", "aten::new_zeros")


class KernelWatcher(TorchDispatchMode):
    """While it is entered, every kernel goes through `run`. Views only give memory another shape, and do not."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes seconds

    def __torch_dispatch__(self, kernel: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return kernel(*args, **(kwargs or {})) if _is_view(kernel) else self.run(kernel, args, kwargs or {})

    def run(self, kernel: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


def reads_and_changes(kernel: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[set[int], set[int]]:
    """Places in memory. Those that are changed count as read too."""
    if kernel._schema.name in _READ_ONLY_THE_SHAPE:
        return set(), set()
    changed = [args[index] if index < len(args) else kwargs.get(name) for index, name in _changed_arguments(kernel)]
    return places([args, kwargs]), places(changed)


def tensors(value: Any) -> list[Tensor]:
    """All that are in a nest of containers and plain objects."""
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, tuple | list | dict):
        return [tensor for part in (value.values() if isinstance(value, dict) else value) for tensor in tensors(part)]
    return tensors(vars(value)) if hasattr(value, "__dict__") else []


def places(value: Any) -> set[int]:
    """The address of each block of memory that its tensors are views of."""
    return {tensor.untyped_storage().data_ptr() for tensor in tensors(value)}


@cache
def _is_view(kernel: OpOverload) -> bool:
    return kernel.is_view or torch.Tag.inplace_view in kernel.tags or kernel._schema.name == "aten::_unsafe_view"


@cache
def _changed_arguments(kernel: OpOverload) -> list[tuple[int, str]]:
    arguments = enumerate(kernel._schema.arguments)
    return [(index, each.name) for index, each in arguments if each.alias_info and each.alias_info.is_write]
