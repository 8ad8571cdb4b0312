"""Notices when a recording of a module has gone stale."""

from torch import nn


class Layout:
    """Where a module's tensors lie in memory, and which its submodules are. A tape is tied to both.

    New values in the same tensors leave it as it is. `to`, `load_state_dict(assign=True)` and assigning to a
    parameter's `data` do not.
    """

    def __init__(self, module: nn.Module) -> None:
        modules = list(module.modules())
        tables = [table for each in modules for table in (each._parameters, each._buffers)]
        self._tables = [table for table in tables if table]
        self._families = [each._modules for each in modules if each._modules]
        self._recorded = self._now()

    def changed(self) -> bool:
        return self._now() != self._recorded

    def _now(self) -> tuple[list[int], list[nn.Module | None]]:
        places = [tensor.data_ptr() for table in self._tables for tensor in table.values() if tensor is not None]
        return places, [child for family in self._families for child in family.values()]
