"""Does on the CPU what a CUDA graph does on a GPU: records a function's kernels once, and from then on runs only those.

Small networks spend most of their time in Python, modules and autograd, and a tape leaves all three out. Every tensor
has a fixed place, so views and constants cost nothing, and kernels whose results nobody reads are dropped.
"""

from collections import defaultdict
from collections.abc import Callable, Set
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rollcast.kernels.guard import Guarded, Recording, Result
from rollcast.kernels.shortcuts import Steps, find_shortcut
from rollcast.kernels.trace import Trace, is_random
from rollcast.kernels.watcher import Kernel, places, reads_and_changes, tensors

_COPIES = ("aten::_to_copy", "aten::clone")


def is_ours(*modules: nn.Module) -> bool:
    """A user's layer may branch on what it sees, or keep state in Python, which a tape would miss."""
    kinds = {type(each) for module in modules for each in module.modules()}
    return all(kind.__module__.startswith(("rollcast.", "torch.nn.")) for kind in kinds)


class Tape(Guarded[Result]):
    """It is kept only if it gives the function's results to the last bit."""

    kind = "a tape"

    def first_trace(self) -> Trace:
        return _Recorder()

    def record(self, trace: "_Recorder", result: Result) -> Recording:
        calls, trace.calls = trace.calls, []
        steps = _compile(calls, places([result, trace.last_floats]))

        def run() -> None:
            with torch.inference_mode(), np.errstate(all="ignore"):
                for step in steps:
                    step()

        return Recording(run, result, trace.last_floats)


@torch.inference_mode(False)
def taped(function: Callable[[Tensor], Result], example: np.ndarray) -> Callable[[np.ndarray], Result]:
    """`function` for arrays that are like `example`."""
    place = example.copy()
    tape = Tape(torch.no_grad()(partial(function, torch.from_numpy(place))))

    def run(array: np.ndarray) -> Result:
        place[...] = array
        return tape()

    return run


class _Call(NamedTuple):
    kernel: Kernel
    args: list[Any]
    kwargs: dict[str, Any]
    results: list[Any]  # tensors, and None for those not asked for
    reads: set[int]  # places in memory
    changes: set[int]
    makes: set[int]
    unread: Set[int] = frozenset()  # among those that it makes


class _Recorder(Trace):
    """It holds every tensor that it sees, so that no place is used twice."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []

    def note_result(self, kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        super().note_result(kernel, args, kwargs, result)
        reads, changes = reads_and_changes(kernel, args, kwargs)
        results = _alias(result if isinstance(result, (tuple, list)) else [result])
        options = {name: _alias(value) for name, value in kwargs.items()}
        self.calls.append(_Call(kernel, _alias(args), options, results, reads, changes, places(results) - reads))


def _compile(calls: list[_Call], outputs: set[int]) -> list[Callable[[], Any]]:
    calls = _without_constants(_without_dead_ends(calls, outputs))
    steps = [_bind(call) for call in calls]
    written = [tensor for call in calls if call.makes for tensor in call.results if places(tensor) & call.makes]
    _share_memory(calls, outputs)
    # The trial may have the inputs that were recorded, and a step that did nothing would then leave the right values.
    for storage in {storage.data_ptr(): storage for storage in map(Tensor.untyped_storage, written)}.values():
        torch.empty(0, dtype=torch.uint8).set_(storage).fill_(255)
    return [each for call, step in zip(calls, steps, strict=True) for each in _shortcut(call) or [step]]


def _shortcut(call: _Call) -> Steps | None:
    shortcut = find_shortcut(call.kernel)
    return shortcut and shortcut(*call.results, *call.args, **call.kwargs)


def _without_dead_ends(calls: list[_Call], outputs: set[int]) -> list[_Call]:
    made = {place for call in calls for place in call.makes}
    needed, kept = set(outputs), []
    for call in reversed(calls):
        if is_random(call.kernel) or call.changes - made or (call.changes | call.makes) & needed:
            kept.append(call._replace(unread=call.makes - needed))
            needed |= call.reads
    return kept[::-1]


def _without_constants(calls: list[_Call]) -> list[_Call]:
    changed = {place for call in calls for place in call.changes}
    constants: set[int] = set()
    kept = []
    for call in calls:
        if is_random(call.kernel) or call.changes or call.makes & changed or call.reads - constants:
            kept.append(call)
        else:
            constants |= call.makes
    return kept


def _share_memory(calls: list[_Call], outputs: set[int]) -> None:
    """Gives each new tensor the memory of one that is done with, so that the whole stays in the cache."""
    last_use = {place: index for index, call in enumerate(calls) for place in call.reads | call.makes}
    homes: dict[int, torch.UntypedStorage] = {}
    free: defaultdict[int, list[torch.UntypedStorage]] = defaultdict(list)
    for index, call in enumerate(calls):
        for tensor in tensors([call.args, call.kwargs, call.results]):
            storage = tensor.untyped_storage()
            place = storage.data_ptr()
            if place in call.makes and place not in outputs and place not in homes:
                spare = free[storage.nbytes()]
                homes[place] = spare.pop() if spare else storage
            if place in homes:
                tensor.set_(homes[place], tensor.storage_offset(), tensor.shape, tensor.stride())
        for place in call.reads | call.makes:
            if place in homes and last_use[place] == index:
                free[homes[place].nbytes()].append(homes[place])


def _bind(call: _Call) -> Callable[[], Any]:
    """The call, writing to the places that it was recorded with."""
    kernel, args, kwargs, results = call[:4]
    if not call.makes:
        return partial(kernel._op, *args, **kwargs)
    if kernel._schema.name in _COPIES:
        return partial(results[0].copy_, args[0])
    if variant := _out_variant(kernel):
        writer, names = variant
        return partial(writer._op, *args, **kwargs, **dict(zip(names, results, strict=True)))

    run = partial(kernel._op, *args, **kwargs)
    wanted = [(index, place) for index, place in enumerate(results) if places(place) - call.unread]

    def run_and_copy() -> None:
        fresh = run()
        for index, place in wanted:
            place.copy_(fresh if isinstance(fresh, Tensor) else fresh[index])

    return run_and_copy


@cache
def _out_variant(kernel: Kernel) -> tuple[Kernel, list[str]] | None:
    """The same kernel with `out=` arguments, and their names. Those that torch generates only copy."""
    for name in kernel.overloadpacket.overloads():
        other = getattr(kernel.overloadpacket, name)
        outs = [argument.name for argument in other._schema.arguments if argument.is_out]
        if outs and torch.Tag.generated not in other.tags and _signature(other) == _signature(kernel):
            return other, outs
    return None


def _signature(kernel: Kernel) -> list[tuple[str, str]]:
    return [(argument.name, str(argument.type)) for argument in kernel._schema.arguments if not argument.is_out]


def _alias(value: Any) -> Any:
    """New tensors on the same memory, which can be moved without moving the caller's."""
    if isinstance(value, (tuple, list)):
        return [_alias(part) for part in value]
    return value.data if isinstance(value, Tensor) else value
